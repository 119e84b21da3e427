//! Windows' executables and libraries. Their addresses are offsets from the image's base.

mod pdb;

use std::ops::Range;
use std::path::PathBuf;

use msvc_demangler::DemangleFlags;
use object::read::pe::{Import, PeFile64};
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef, SectionKind, SymbolKind,
};

use super::body::Bodies;
use super::dwarf::{Dwarf, load_sections};
use super::file::Cursor;
use super::table::FunctionTable;
use super::{ModuleFile, Parsed, Source};
use crate::machine_code::Architecture;

type Pe<'a> = PeFile64<'a, &'a ReadCache<Cursor>>;

const IS_CHAINED: u8 = 4 << 3;

/// As the probe makes it from the loaded image.
pub(super) fn fingerprint_of(file: &ModuleFile) -> Option<u64> {
    let offset = u32::from_le_bytes(*file.read_at(0x3c, 4)?.first_chunk()?);
    tickscope_wire::pe_fingerprint(
        file.read_at(offset.into(), tickscope_wire::PE_HEADER_BYTES as u64)?.first_chunk()?,
    )
}

pub(super) fn parse(file: &ModuleFile, debug_folders: &[PathBuf]) -> Option<Parsed> {
    let data = ReadCache::new(file.cursor()?);
    let pe = Pe::parse(&data).ok()?;
    let base = pe.relative_address_base();
    let code = pe.sections().filter(|section| section.kind() == SectionKind::Text).filter_map(|section| {
        let ((offset, length), start) = (section.file_range()?, section.address().wrapping_sub(base));
        Some((start..start.saturating_add(length), offset))
    });
    let (mut labels, mut source) = (labels(&pe), None::<Box<dyn Source>>);
    if let Some((found, functions)) = pdb::Pdb::find(file, &pe, debug_folders) {
        (labels, source) = (functions, Some(Box::new(found) as _));
    } else if pe.section_by_name(".debug_info").is_some() {
        let sections = load_sections(|name| {
            pe.section_by_name(name)?.file_range().and_then(|(offset, length)| file.read_at(offset, length))
        });
        source = sections.and_then(|sections| Dwarf::new(sections, base)).map(|dwarf| Box::new(dwarf) as _);
    }
    Some(Parsed {
        functions: FunctionTable::of_labels(
            labels,
            unwind_ranges(&pe).unwrap_or_default(),
            code.collect(),
            imports(&pe).unwrap_or_default(),
        ),
        source,
        bodies: Bodies::new(Some(Architecture::X86_64)),
    })
}

/// Its exports, and the symbols that GNU's linker leaves.
fn labels(pe: &Pe<'_>) -> Vec<(u64, String)> {
    let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
    let exports =
        pe.export_table().ok().flatten().and_then(|table| table.exports().ok()).into_iter().flatten();
    let exports = exports.filter_map(|export| match export.target {
        object::read::pe::ExportTarget::Address(address) => Some((address.into(), text(export.name?))),
        _ => None,
    });
    // Others mark sections, and places in them.
    let symbols = pe
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text || (symbol.is_global() && symbol.is_definition()));
    let symbols = symbols.filter_map(|symbol| {
        Some((symbol.address().wrapping_sub(pe.relative_address_base()), text(symbol.name_bytes().ok()?)))
    });
    exports.chain(symbols).collect()
}

/// In order, and not overlapping. A function is one with the pieces that follow it.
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
            _ => ranges.extend((start < end).then_some(start..end)),
        }
    }
    Some(ranges)
}

/// The words that the loader fills in, each with the name of its function.
fn imports(pe: &Pe<'_>) -> Option<Vec<(u64, String)>> {
    let (table, mut found) = (pe.import_table().ok()??, Vec::new());
    let mut libraries = table.descriptors().ok()?;
    while let Ok(Some(library)) = libraries.next() {
        let [names, slots] =
            [library.original_first_thunk, library.first_thunk].map(|field| field.get(LittleEndian));
        let mut thunks = table.thunks(if names == 0 { slots } else { names }).ok()?;
        let thunks = std::iter::from_fn(|| thunks.next::<object::pe::ImageNtHeaders64>().ok()?);
        for (slot, thunk) in (u64::from(slots)..).step_by(8).zip(thunks) {
            if let Ok(Import::Name(_, name)) = table.import::<object::pe::ImageNtHeaders64>(thunk) {
                found.push((slot, String::from_utf8_lossy(name).into_owned()));
            }
        }
    }
    Some(found)
}

pub(super) fn demangle(symbol: &str) -> Option<String> {
    let flags = DemangleFlags::NO_FUNCTION_RETURNS
        | DemangleFlags::NO_ACCESS_SPECIFIERS
        | DemangleFlags::NO_MS_KEYWORDS
        | DemangleFlags::NO_MEMBER_TYPE
        | DemangleFlags::NO_CLASS_TYPE
        | DemangleFlags::SPACE_AFTER_COMMA;
    symbol.starts_with('?').then(|| msvc_demangler::demangle(symbol, flags).ok())?
}
