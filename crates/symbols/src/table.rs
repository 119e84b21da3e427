//! Where each of a module's functions begins and ends: by its symbols, or failing those by its unwind tables.

use std::ops::Range;
use std::sync::Arc;

use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use object::elf::{SHF_EXECINSTR, STB_LOCAL, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE};
use object::read::elf::{ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian, Object, ObjectSegment};
use rustc_hash::FxHashMap;

use super::file::{Elf, ModuleFile, file_offset};
use super::{debug_file, plt};

struct Entry {
    start: u64,
    end: u64,
    /// Hand-written code often has labels with no size. One reaches as far as its section, at most.
    sized: bool,
    /// The lowest wins among several names for one address.
    rank: (u8, bool, u16),
    /// Which of `strings`, and where in it.
    name: (u8, u32),
}

#[derive(Default)]
pub(super) struct FunctionTable {
    /// In order, and not overlapping.
    entries: Vec<Entry>,
    strings: Vec<Arc<[u8]>>,
    /// Read when first needed, like the stubs.
    unwind_ranges: Option<Vec<Range<u64>>>,
    stubs: Option<Vec<(Range<u64>, plt::Target)>>,
    pointers: Option<FxHashMap<u64, plt::Target>>,
    /// The addresses of each piece of code, and where it is in the file.
    segments: Option<Vec<(Range<u64>, u64)>>,
}

impl FunctionTable {
    pub fn read(file: &ModuleFile, debug_file: Option<&ModuleFile>) -> Self {
        let mut table = Self::default();
        for source in
            [Some(file), debug_file, debug_file::embedded_symbols(file).as_ref()].into_iter().flatten()
        {
            source.with_elf(|elf| {
                table.add_symbols(source, elf, elf.elf_symbol_table());
                table.add_symbols(source, elf, elf.elf_dynamic_symbol_table())
            });
        }
        table.add_dart_symbols(file);
        table.put_in_order();
        table
    }

    /// For a file that is not ELF. Symbols have no sizes. `segments` are the addresses of each piece of code and where it is in
    /// the file, and `imports` the words that the loader fills in.
    #[cfg(windows)]
    pub fn of_labels(
        labels: Vec<(u64, String)>,
        unwind_ranges: Vec<Range<u64>>,
        segments: Vec<(Range<u64>, u64)>,
        imports: Vec<(u64, String)>,
    ) -> Self {
        let (mut entries, mut strings) = (Vec::new(), Vec::new());
        for (start, name) in labels {
            let Some((segment, _)) = segments.iter().find(|(addresses, _)| addresses.contains(&start)) else {
                continue;
            };
            let own = unwind_ranges
                .binary_search_by_key(&start, |range| range.start)
                .ok()
                .map(|index| unwind_ranges[index].end);
            let rank = (underscores(name.as_bytes()), false, name.len() as u16);
            entries.push(Entry {
                start,
                end: own.unwrap_or(segment.end),
                sized: own.is_some(),
                rank,
                name: (0, strings.len() as u32),
            });
            strings.extend(name.bytes().chain([0]));
        }
        let pointers =
            Some(imports.into_iter().map(|(slot, name)| (slot, plt::Target::Named(name))).collect());
        let mut table = Self {
            entries,
            strings: vec![strings.into()],
            unwind_ranges: Some(unwind_ranges),
            stubs: None,
            pointers,
            segments: Some(segments),
        };
        table.put_in_order();
        table
    }

    fn put_in_order(&mut self) {
        self.entries.sort_unstable_by_key(|entry| (entry.start, !entry.sized, entry.rank, entry.name));
        self.entries.dedup_by(|later, earlier| {
            let is_inner_label = earlier.sized && !later.sized && later.start < earlier.end;
            if later.start == earlier.start || is_inner_label {
                return true;
            }
            earlier.end = earlier.end.min(later.start);
            false
        });
    }

    fn add_symbols<'a>(
        &mut self,
        file: &ModuleFile,
        elf: &Elf<'a>,
        symbols: &object::read::elf::SymbolTable<
            'a,
            object::elf::FileHeader64<LittleEndian>,
            impl object::ReadRef<'a>,
        >,
    ) -> Option<()> {
        let sections = elf.elf_section_table();
        let (offset, length) = sections.section(symbols.string_section()).ok()?.file_range(LittleEndian)?;
        let strings = file.read_at(offset, length)?;
        let entries = symbols.enumerate().filter_map(|(index, symbol)| {
            [STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE].contains(&symbol.st_type()).then_some(())?;
            let section =
                sections.section(symbols.symbol_section(LittleEndian, symbol, index).ok()??).ok()?;
            let (start, size) = (symbol.st_value(LittleEndian), symbol.st_size(LittleEndian));
            let section_end = section.sh_addr(LittleEndian).checked_add(section.sh_size(LittleEndian))?;
            let name = c_string(&strings, symbol.st_name(LittleEndian));
            // `$x` and its kin mark kinds of bytes, not functions.
            let is_function =
                section.sh_flags(LittleEndian).contains(SHF_EXECINSTR) && *name.first()? != b'$';

            (is_function && start < section_end).then_some(Entry {
                start,
                end: if size == 0 { section_end } else { start.saturating_add(size) },
                sized: size > 0,
                rank: (underscores(name), symbol.st_bind() == STB_LOCAL, name.len() as u16),
                name: (self.strings.len() as u8, symbol.st_name(LittleEndian)),
            })
        });
        self.entries.extend(entries);
        self.strings.push(strings);
        Some(())
    }

    /// Dart's programs are stripped, and come with a table of their own: a count, that many starts, sizes and names, and text.
    fn add_dart_symbols(&mut self, file: &ModuleFile) -> Option<()> {
        let name = Some(file.name()).filter(|name| name.starts_with("dart"))?;
        let table = ModuleFile::open(&file.path.with_file_name(name + ".sym"))?;
        let count = u64::from(u32::from_le_bytes(*table.read_at(0, 4)?.first_chunk()?));
        let (entries, text_at) = (table.read_at(4, 12 * count)?, 4 + 12 * count);
        let strings = table.read_at(text_at, table.length().checked_sub(text_at)?)?;
        let entries = entries.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect::<Vec<_>>();
        self.entries.extend(entries.as_chunks().0.iter().filter(|[_, size, _]| *size > 0).map(
            |&[start, size, name]| Entry {
                start: start.into(),
                end: u64::from(start) + u64::from(size),
                sized: true,
                rank: (u8::MAX, true, 0),
                name: (self.strings.len() as u8, name),
            },
        ));
        self.strings.push(strings);
        Some(())
    }

    fn name_of(&self, entry: &Entry) -> String {
        String::from_utf8_lossy(c_string(&self.strings[usize::from(entry.name.0)], entry.name.1)).into_owned()
    }

    pub fn file_offset(&mut self, address: u64, file: &ModuleFile) -> Option<u64> {
        let read = |elf: &Elf<'_>| {
            Some(
                elf.segments()
                    .map(|segment| {
                        (
                            segment.address()..segment.address().saturating_add(segment.file_range().1),
                            segment.file_range().0,
                        )
                    })
                    .collect(),
            )
        };
        let segments = self.segments.get_or_insert_with(|| file.with_elf(read).unwrap_or_default());
        segments
            .iter()
            .find(|(addresses, _)| addresses.contains(&address))
            .and_then(|(addresses, offset)| offset.checked_add(address - addresses.start))
    }

    /// The symbol of the function that begins at this very address.
    pub fn starting_at(&mut self, address: u64, file: &ModuleFile) -> Option<String> {
        self.file_offset(address, file)?;
        let (_, symbol) = self.at(address, file).filter(|(addresses, _)| addresses.start == address)?;
        Some(symbol.unwrap_or_else(|| format!("{}+{address:#x}", file.name())))
    }

    /// The symbol of the function whose address the loader puts in this word.
    pub fn pointed_to_from(&mut self, slot: u64, file: &ModuleFile) -> Option<String> {
        match self
            .pointers
            .get_or_insert_with(|| file.with_elf(plt::pointers).unwrap_or_default())
            .get(&slot)?
        {
            plt::Target::Named(name) => Some(name.clone()),
            &plt::Target::ChosenBy(address) => self.starting_at(address, file),
        }
    }

    /// The extent of the function at `address`, and its symbol if it has one. No two extents overlap.
    pub fn at(&mut self, address: u64, file: &ModuleFile) -> Option<(Range<u64>, Option<String>)> {
        let next = self.entries.partition_point(|entry| entry.start <= address);
        let before = next.checked_sub(1).map(|index| &self.entries[index]);
        let mut gap = 0..self.entries.get(next).map_or(u64::MAX, |entry| entry.start);
        if let Some(entry) = before {
            let mut end = entry.end;
            if !entry.sized {
                // A label does not reach into the next function that the unwind tables know.
                let ranges = self.unwind_ranges.get_or_insert_with(|| unwind_ranges(file));
                end = ranges
                    .get(ranges.partition_point(|range| range.start <= entry.start))
                    .map_or(end, |next| end.min(next.start));
            }
            if address < end {
                return Some((entry.start..end, Some(self.name_of(entry))));
            }
            gap.start = end;
        }
        if let Some(stub) = self.stub_at(address, file, &mut gap) {
            return Some(stub);
        }
        let ranges = self.unwind_ranges.get_or_insert_with(|| unwind_ranges(file));
        let range = ranges[..ranges.partition_point(|range| range.start <= address)].last()?;
        range.contains(&address).then(|| (range.start.max(gap.start)..range.end.min(gap.end), None))
    }

    /// On a miss, narrows `gap` to leave out the stubs: one unwind entry covers them all.
    fn stub_at(
        &mut self,
        address: u64,
        file: &ModuleFile,
        gap: &mut Range<u64>,
    ) -> Option<(Range<u64>, Option<String>)> {
        let stubs = self.stubs.get_or_insert_with(|| {
            let mut stubs = file.with_elf(|elf| Some(plt::stubs(file, elf))).unwrap_or_default();
            stubs.sort_unstable_by_key(|(addresses, _)| addresses.start);
            stubs
        });
        let next = stubs.partition_point(|(addresses, _)| addresses.start <= address);
        gap.end = stubs.get(next).map_or(gap.end, |(addresses, _)| gap.end.min(addresses.start));
        let (addresses, target) = stubs[..next].last()?;
        if !addresses.contains(&address) {
            gap.start = gap.start.max(addresses.end);
            return None;
        }
        let addresses = addresses.start.max(gap.start)..addresses.end.min(gap.end);
        let name = match *target {
            plt::Target::Named(ref name) => Some(name.clone()),
            plt::Target::ChosenBy(chooser) => {
                let index = self.entries.binary_search_by_key(&chooser, |entry| entry.start).ok();
                index.map(|index| self.name_of(&self.entries[index]))
            }
        };
        Some((addresses, name.map(|name| format!("{}@plt", name.split('@').next().unwrap_or_default()))))
    }
}

fn underscores(name: &[u8]) -> u8 {
    name.iter().take(3).take_while(|&&byte| byte == b'_').count() as u8
}

fn c_string(strings: &[u8], at: u32) -> &[u8] {
    let rest = strings.get(at as usize..).unwrap_or_default();
    std::ffi::CStr::from_bytes_until_nul(rest).map_or(&[], |name| name.to_bytes())
}

/// In order, and not overlapping.
fn unwind_ranges(file: &ModuleFile) -> Vec<Range<u64>> {
    let found = file.with_elf(|elf| file.section(elf, ".eh_frame").or_else(|| frames_by_segment(file, elf)));
    let Some((address, bytes)) = found else { return Vec::new() };
    let (mut section, bases) =
        (EhFrame::new(&bytes, gimli::LittleEndian), BaseAddresses::default().set_eh_frame(address));
    section.set_address_size(8);
    let (mut entries, mut ranges) = (section.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
            && entry.initial_address() < entry.end_address()
        {
            ranges.push(entry.initial_address()..entry.end_address());
        }
    }
    ranges.sort_unstable_by_key(|range| (range.start, range.end));
    ranges.dedup_by(|later, earlier| {
        if later.start != earlier.start {
            earlier.end = earlier.end.min(later.start);
        }
        later.start == earlier.start
    });
    ranges
}

/// For a file whose section headers have been stripped too.
fn frames_by_segment(file: &ModuleFile, elf: &Elf<'_>) -> Option<(u64, Arc<[u8]>)> {
    let mut headers = elf.elf_program_headers().iter();
    let index = headers.find(|header| header.p_type(LittleEndian) == object::elf::PT_GNU_EH_FRAME)?;
    let bytes = index.data(LittleEndian, elf.data()).ok()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.p_vaddr(LittleEndian));
    let address = gimli::EhFrameHdr::new(bytes, gimli::LittleEndian)
        .parse(&bases, 8)
        .ok()?
        .eh_frame_ptr()
        .direct()
        .ok()?;
    let offset = file_offset(elf, address)?;
    let ends = elf
        .segments()
        .map(|segment| object::ObjectSegment::file_range(&segment))
        .map(|(at, size)| at.saturating_add(size));
    Some((address, file.read_at(offset, ends.filter(|&end| end > offset).min()? - offset)?))
}
