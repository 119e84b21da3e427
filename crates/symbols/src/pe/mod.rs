//! Reads Windows' executables and libraries. Their addresses are offsets from the image's base.

mod pdb;

use std::ops::Range;
use std::path::PathBuf;

use object::read::pe::{Import, PeFile64};
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef, SectionKind, SymbolKind,
};
use rustc_hash::FxHashMap;

use self::pdb::Pdb;
use crate::body::BodyReader;
use crate::dwarf::Dwarf;
use crate::dwarf_sections::Sections;
use crate::elf::Segment;
use crate::file::{Cursor, ModuleFile};
use crate::lines::DebugInfo;
use crate::machine_code::Architecture;
use crate::parsed::Parsed;
use crate::plt::Callee;
use crate::section::Bytes;
use crate::symbol_list::{StringTable, Symbol, SymbolList};
use crate::table::FunctionTable;
use crate::unwind_ranges::UnwindRanges;

type Pe<'a> = PeFile64<'a, &'a ReadCache<Cursor>>;

/// The flag, in the first byte of its unwind information, of a piece that continues another function.
const IS_CHAINED: u8 = 4 << 3;

/// The fingerprint of a file's headers, as the probe makes it from the loaded image.
pub(super) fn fingerprint_of(file: &ModuleFile) -> Option<u64> {
    let offset = u32::from_le_bytes(*file.read_at(0x3c, 4)?.first_chunk()?);
    tickscope_wire::pe_fingerprint(
        file.read_at(offset.into(), tickscope_wire::PE_HEADER_BYTES as u64)?.first_chunk()?,
    )
}

pub(super) fn parse(file: &ModuleFile, debug_folders: &[PathBuf]) -> Option<Parsed> {
    let data = ReadCache::new(file.cursor_at(0)?);
    let pe = Pe::parse(&data).ok()?;
    let pdb = pe.pdb_info().ok().flatten().and_then(|wanted| Pdb::find(file, &wanted, debug_folders));
    let (labels, debug_info) = match pdb {
        Some((pdb, functions)) => (functions, Some(Box::new(pdb) as Box<dyn DebugInfo>)),
        None => (labels(&pe), read_dwarf(file, &pe).map(|dwarf| Box::new(dwarf) as _)),
    };
    let segments = code_segments(&pe);
    let unwind_ranges = unwind_ranges(&pe).unwrap_or_default();
    let functions = FunctionTable {
        symbols: symbols(labels, &segments, &unwind_ranges),
        unwind_ranges: Some(UnwindRanges::Listed(unwind_ranges)),
        pointers: Some(imports(&pe).unwrap_or_default()),
        segments,
        ..FunctionTable::default()
    };
    Some(Parsed { functions, debug_info, bodies: BodyReader::new(Some(Architecture::X86_64)) })
}

/// GNU's tools write DWARF into the file itself.
fn read_dwarf(file: &ModuleFile, pe: &Pe<'_>) -> Option<Dwarf> {
    pe.section_by_name(".debug_info")?;
    let sections = Sections::new(|id| {
        let (offset, length) = pe.section_by_name(id.name())?.file_range()?;
        Bytes::in_file(file, offset, length)
    });
    Some(Dwarf::new(sections, pe.relative_address_base()))
}

fn code_segments(pe: &Pe<'_>) -> Vec<Segment> {
    let code = pe.sections().filter(|section| section.kind() == SectionKind::Text);
    code.filter_map(|section| {
        let (file_offset, length) = section.file_range()?;
        let start = section.address().wrapping_sub(pe.relative_address_base());
        Some(Segment { addresses: start..start.saturating_add(length), file_offset })
    })
    .collect()
}

/// Labels have no sizes. Each takes that of the unwind range that begins with it, if there is one.
fn symbols(labels: Vec<(u64, String)>, segments: &[Segment], unwind_ranges: &[Range<u64>]) -> SymbolList {
    let mut symbols = Vec::new();
    let mut strings = Vec::new();
    for (start, name) in labels {
        let Some(segment) = segments.iter().find(|segment| segment.addresses.contains(&start)) else {
            continue;
        };
        let range = unwind_ranges.binary_search_by_key(&start, |range| range.start).ok();
        symbols.push(Symbol {
            start,
            end: range.map_or(segment.addresses.end, |index| unwind_ranges[index].end),
            has_size: range.is_some(),
            is_local: false,
            string_table: 0,
            name_offset: strings.len() as u32,
        });
        strings.extend(name.bytes().chain([0]));
    }
    SymbolList::new(symbols, vec![StringTable::Other(Bytes::copied(&strings))])
}

/// The addresses and names of the file's exports, and of the symbols that GNU's linker leaves.
fn labels(pe: &Pe<'_>) -> Vec<(u64, String)> {
    let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
    let exports =
        pe.export_table().ok().flatten().and_then(|table| table.exports().ok()).into_iter().flatten();
    let exports = exports.filter_map(|export| match export.target {
        object::read::pe::ExportTarget::Address(address) => Some((address.into(), text(export.name?))),
        _ => None,
    });
    // Other symbols mark sections, and places in them.
    let symbols = pe
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text || (symbol.is_global() && symbol.is_definition()));
    let symbols = symbols.filter_map(|symbol| {
        Some((symbol.address().wrapping_sub(pe.relative_address_base()), text(symbol.name_bytes().ok()?)))
    });
    exports.chain(symbols).collect()
}

/// The extents of functions, in order and not overlapping. Each includes the chained pieces that directly follow it.
fn unwind_ranges(pe: &Pe<'_>) -> Option<Vec<Range<u64>>> {
    let sections = pe.section_table();
    let table =
        pe.data_directory(object::pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION)?.data(pe.data(), &sections).ok()?;
    let mut ranges = Vec::<Range<u64>>::new();
    for entry in table.as_chunks::<4>().0.as_chunks::<3>().0 {
        let [start, end, codes] = entry.map(u32::from_le_bytes);
        let (start, end) = (u64::from(start), u64::from(end));
        let flags = || pe.data().read_at::<u8>(sections.pe_file_range_at(codes)?.0.into()).ok();
        let is_piece = || codes & 1 == 1 || flags().is_some_and(|flags| flags & IS_CHAINED != 0);
        match ranges.last_mut() {
            Some(last) if last.end > start => {}
            Some(last) if last.end == start && is_piece() => last.end = last.end.max(end),
            _ if start < end => ranges.push(start..end),
            _ => {}
        }
    }
    Some(ranges)
}

/// The words that the loader fills in, each with the name of its function.
fn imports(pe: &Pe<'_>) -> Option<FxHashMap<u64, Callee>> {
    let table = pe.import_table().ok()??;
    let mut found = FxHashMap::default();
    let mut libraries = table.descriptors().ok()?;
    while let Ok(Some(library)) = libraries.next() {
        let [names, slots] =
            [library.original_first_thunk, library.first_thunk].map(|field| field.get(LittleEndian));
        let mut thunks = table.thunks(if names == 0 { slots } else { names }).ok()?;
        let thunks = std::iter::from_fn(|| thunks.next::<object::pe::ImageNtHeaders64>().ok()?);
        for (slot, thunk) in (u64::from(slots)..).step_by(8).zip(thunks) {
            if let Ok(Import::Name(_, name)) = table.import::<object::pe::ImageNtHeaders64>(thunk) {
                found.insert(slot, Callee::Named(String::from_utf8_lossy(name).into_owned()));
            }
        }
    }
    Some(found)
}
