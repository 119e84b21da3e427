//! Gathers the symbols of a module's functions from all its symbol tables, and chooses one name for each address.

use std::ffi::CStr;
use std::sync::Arc;

use object::elf::{FileHeader64, SHF_EXECINSTR, STB_LOCAL, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE};
use object::read::elf::{SectionHeader, Sym, SymbolTable};
use object::{LittleEndian, ReadRef};

use crate::debug_file;
use crate::file::{Elf, ModuleFile};

pub(crate) struct Symbol {
    pub start: u64,
    pub end: u64,
    /// Hand-written code often has labels with no size. One reaches as far as its section, at most.
    pub has_size: bool,
    pub rank: Rank,
    /// Which string table has the name, and where in it.
    pub string_table: u8,
    pub name_offset: u32,
}

/// The lowest rank wins among several names for one address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    leading_underscores: u8,
    is_local: bool,
    name_length: u16,
}

impl Rank {
    const LAST: Self = Self { leading_underscores: u8::MAX, is_local: true, name_length: 0 };

    pub fn of(name: &[u8], is_local: bool) -> Self {
        let leading_underscores = name.iter().take(3).take_while(|&&byte| byte == b'_').count() as u8;
        Self { leading_underscores, is_local, name_length: name.len() as u16 }
    }
}

#[derive(Default)]
pub(crate) struct SymbolList {
    /// These are in order, and do not overlap.
    symbols: Vec<Symbol>,
    string_tables: Vec<Arc<[u8]>>,
}

impl SymbolList {
    pub fn new(mut symbols: Vec<Symbol>, string_tables: Vec<Arc<[u8]>>) -> Self {
        symbols.sort_unstable_by_key(|symbol| {
            (symbol.start, !symbol.has_size, symbol.rank, symbol.string_table, symbol.name_offset)
        });
        symbols.dedup_by(|later, earlier| {
            let is_inner_label = earlier.has_size && !later.has_size && later.start < earlier.end;
            if later.start == earlier.start || is_inner_label {
                return true;
            }
            earlier.end = earlier.end.min(later.start);
            false
        });
        Self { symbols, string_tables }
    }

    pub fn of_elf(file: &ModuleFile, debug_file: Option<&ModuleFile>) -> Self {
        let mut all = Self::default();
        let embedded = debug_file::embedded_symbols(file);
        for source in [Some(file), debug_file, embedded.as_ref()].into_iter().flatten() {
            source.with_elf(|elf| {
                all.add_elf_table(source, elf, elf.elf_symbol_table());
                all.add_elf_table(source, elf, elf.elf_dynamic_symbol_table())
            });
        }
        all.add_dart_table(file);
        Self::new(all.symbols, all.string_tables)
    }

    fn add_elf_table<'a>(
        &mut self,
        file: &ModuleFile,
        elf: &Elf<'a>,
        table: &SymbolTable<'a, FileHeader64<LittleEndian>, impl ReadRef<'a>>,
    ) -> Option<()> {
        let sections = elf.elf_section_table();
        let (offset, length) = sections.section(table.string_section()).ok()?.file_range(LittleEndian)?;
        let strings = file.read_at(offset, length)?;
        let functions = table.enumerate().filter_map(|(index, symbol)| {
            if ![STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE].contains(&symbol.st_type()) {
                return None;
            }
            let section = sections.section(table.symbol_section(LittleEndian, symbol, index).ok()??).ok()?;
            let section_end = section.sh_addr(LittleEndian).checked_add(section.sh_size(LittleEndian))?;
            let start = symbol.st_value(LittleEndian);
            let size = symbol.st_size(LittleEndian);
            let name = c_string(&strings, symbol.st_name(LittleEndian));
            let is_in_code = section.sh_flags(LittleEndian).contains(SHF_EXECINSTR) && start < section_end;
            // `$x` and its kin mark kinds of bytes, not functions.
            if !is_in_code || *name.first()? == b'$' {
                return None;
            }
            Some(Symbol {
                start,
                end: if size == 0 { section_end } else { start.saturating_add(size) },
                has_size: size > 0,
                rank: Rank::of(name, symbol.st_bind() == STB_LOCAL),
                string_table: self.string_tables.len() as u8,
                name_offset: symbol.st_name(LittleEndian),
            })
        });
        self.symbols.extend(functions);
        self.string_tables.push(strings);
        Some(())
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
        let strings = table.read_at(text_at, table.length().checked_sub(text_at)?)?;
        for row in rows.as_chunks::<4>().0.as_chunks::<3>().0 {
            let [start, size, name_offset] = row.map(u32::from_le_bytes);
            if size > 0 {
                self.symbols.push(Symbol {
                    start: start.into(),
                    end: u64::from(start) + u64::from(size),
                    has_size: true,
                    rank: Rank::LAST,
                    string_table: self.string_tables.len() as u8,
                    name_offset,
                });
            }
        }
        self.string_tables.push(strings);
        Some(())
    }

    /// The last symbol that starts at or before `address`, and the first that starts after it.
    pub fn around(&self, address: u64) -> (Option<&Symbol>, Option<&Symbol>) {
        let next = self.symbols.partition_point(|symbol| symbol.start <= address);
        (self.symbols[..next].last(), self.symbols.get(next))
    }

    pub fn name_of(&self, symbol: &Symbol) -> String {
        let strings = &self.string_tables[usize::from(symbol.string_table)];
        String::from_utf8_lossy(c_string(strings, symbol.name_offset)).into_owned()
    }
}

fn c_string(strings: &[u8], offset: u32) -> &[u8] {
    let rest = strings.get(offset as usize..).unwrap_or_default();
    CStr::from_bytes_until_nul(rest).map_or(&[], CStr::to_bytes)
}
