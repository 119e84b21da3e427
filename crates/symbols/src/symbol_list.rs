//! Gathers the symbols of a module's functions from all its symbol tables, and chooses one name for each address.

use object::LittleEndian;
use object::elf::{
    SHF_EXECINSTR, SHN_LORESERVE, SHT_DYNSYM, SHT_SYMTAB, STB_LOCAL, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE,
    Sym64,
};
use object::read::elf::{SectionHeader, Sym};

use crate::debug_file;
use crate::elf::{Header, addresses_of};
use crate::file::ModuleFile;
use crate::section::Bytes;

/// A linker that merges equal functions can give one address thousands of names.
const MAX_ALIASES: usize = 64;
const SYMBOL_BYTES: usize = size_of::<Sym64<LittleEndian>>();

#[derive(Clone, Copy)]
pub(crate) struct Symbol {
    pub start: u64,
    pub end: u64,
    /// Hand-written code often has labels with no size. One reaches as far as its section, at most.
    pub has_size: bool,
    pub is_local: bool,
    /// Which string table has the name, and where in it.
    pub string_table: u8,
    pub name_offset: u32,
}

pub(crate) enum StringTable {
    /// A name there can end in `@` and a version.
    Elf(Bytes),
    /// Its names count only where no ELF table has one.
    Other(Bytes),
}

/// Names are read only when they are asked for.
#[derive(Default)]
pub(crate) struct SymbolList {
    /// These are in order, and do not overlap.
    symbols: Vec<Symbol>,
    /// The other symbols that start where one of those does, in order.
    aliases: Vec<Symbol>,
    string_tables: Vec<StringTable>,
}

impl SymbolList {
    pub fn new(mut symbols: Vec<Symbol>, string_tables: Vec<StringTable>) -> Self {
        symbols.sort_unstable_by_key(|symbol| symbol.start << 1 | u64::from(!symbol.has_size));
        let mut aliases = Vec::new();
        symbols.dedup_by(|later, earlier| {
            if (later.start, later.has_size) == (earlier.start, earlier.has_size) {
                earlier.end = earlier.end.max(later.end);
                aliases.push(*later);
                return true;
            }
            let is_inner_label = earlier.has_size && !later.has_size && later.start < earlier.end;
            if !is_inner_label {
                earlier.end = earlier.end.min(later.start);
            }
            is_inner_label
        });
        Self { symbols, aliases, string_tables }
    }

    pub fn of_elf(file: &ModuleFile, debug_file: Option<&ModuleFile>) -> Self {
        let mut all = Self::default();
        let embedded = debug_file::embedded_symbols(file);
        for source in [Some(file), debug_file, embedded.as_ref()].into_iter().flatten() {
            let [full, dynamic] = [SHT_SYMTAB, SHT_DYNSYM].map(|kind| source.elf()?.section_of_type(kind));
            // The full table has the dynamic symbols too, unless some have been stripped from it.
            let dynamic =
                dynamic.filter(|dynamic| full.is_none_or(|full| global_count(full) < global_count(dynamic)));
            for table in [full, dynamic].into_iter().flatten() {
                all.add_elf_table(source, table);
            }
        }
        all.add_dart_table(file);
        Self::new(all.symbols, all.string_tables)
    }

    fn add_elf_table(&mut self, file: &ModuleFile, table: &Header) -> Option<()> {
        let sections = &file.elf()?.sections;
        let strings = Bytes::of_section(file, sections.get(table.sh_link(LittleEndian) as usize)?)?;
        let string_table = self.string_tables.len() as u8;
        self.string_tables.push(StringTable::Elf(strings.clone()));
        let function_of = |symbol: &Sym64<LittleEndian>| {
            let (start, size) = (symbol.st_value(LittleEndian), symbol.st_size(LittleEndian));
            let (index, name_offset) = (symbol.st_shndx(LittleEndian).0, symbol.st_name(LittleEndian));
            let section = sections.get(usize::from(index)).filter(|_| index < SHN_LORESERVE)?;
            let section_end = addresses_of(section).end;
            let is_in_code = section.sh_flags(LittleEndian).contains(SHF_EXECINSTR) && start < section_end;
            // `$x` and its kin mark kinds of bytes, not functions.
            let is_mark =
                || strings.c_string_at(name_offset as usize).is_none_or(|name| name.starts_with(b"$"));
            if ![STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE].contains(&symbol.st_type())
                || !is_in_code
                || name_offset == 0
                || (size == 0 && symbol.st_bind() == STB_LOCAL && is_mark())
            {
                return None;
            }
            let end = if size == 0 { section_end } else { start.saturating_add(size) };
            let is_local = symbol.st_bind() == STB_LOCAL;
            Some(Symbol { start, end, has_size: size > 0, is_local, string_table, name_offset })
        };
        self.symbols.reserve(table.sh_size(LittleEndian).min(file.length()) as usize / SYMBOL_BYTES);
        file.for_each_row(table, |symbol| self.symbols.extend(function_of(symbol)))
    }

    /// Dart's programs are stripped, and come with a table of their own: a count, that many starts, sizes and names, and text.
    fn add_dart_table(&mut self, file: &ModuleFile) -> Option<()> {
        let name = file.name();
        if !name.starts_with("dart") {
            return None;
        }
        let table = ModuleFile::open(&file.path.with_file_name(name + ".sym"))?;
        let count = u64::from(u32::from_le_bytes(*table.read_at(0, 4)?.first_chunk()?));
        let rows = table.read_at(4, 12 * count)?;
        let text_at = 4 + 12 * count;
        let strings = Bytes::in_file(&table, text_at, table.length().checked_sub(text_at)?)?;
        for row in rows.as_chunks::<4>().0.as_chunks::<3>().0 {
            let [start, size, name_offset] = row.map(u32::from_le_bytes);
            if size > 0 {
                self.symbols.push(Symbol {
                    start: start.into(),
                    end: u64::from(start) + u64::from(size),
                    has_size: true,
                    is_local: true,
                    string_table: self.string_tables.len() as u8,
                    name_offset,
                });
            }
        }
        self.string_tables.push(StringTable::Other(strings));
        Some(())
    }

    /// The last symbol that starts at or before `address`, and the first that starts after it.
    pub fn around(&self, address: u64) -> (Option<&Symbol>, Option<&Symbol>) {
        let next = self.symbols.partition_point(|symbol| symbol.start <= address);
        (self.symbols[..next].last(), self.symbols.get(next))
    }

    /// The best of the names that the symbol's address has.
    pub fn name_of(&self, symbol: &Symbol) -> Option<String> {
        let later = &self.aliases[self.aliases.partition_point(|alias| alias.start < symbol.start)..];
        let aliases = later.iter().take_while(|alias| alias.start == symbol.start).take(MAX_ALIASES);
        let ranked = |symbol: &Symbol| {
            let table = &self.string_tables[usize::from(symbol.string_table)];
            let (StringTable::Elf(strings) | StringTable::Other(strings)) = table;
            let mut name = strings.c_string_at(symbol.name_offset as usize)?;
            if let (StringTable::Elf(_), false, Some(end @ 1..)) =
                (table, symbol.is_local, memchr::memchr(b'@', &name))
            {
                name.truncate(end);
            }
            let is_other = matches!(table, StringTable::Other(_));
            let underscores = name.iter().take(3).take_while(|&&byte| byte == b'_').count();
            Some((
                (is_other, underscores, symbol.is_local, name.len(), symbol.string_table, symbol.name_offset),
                name,
            ))
        };
        let (_, name) = aliases.chain([symbol]).filter_map(ranked).min()?;
        Some(String::from_utf8_lossy(&name).into_owned())
    }
}

/// A table has its local symbols first, and its header says how many.
fn global_count(table: &Header) -> u64 {
    (table.sh_size(LittleEndian) / SYMBOL_BYTES as u64).saturating_sub(table.sh_info(LittleEndian).into())
}
