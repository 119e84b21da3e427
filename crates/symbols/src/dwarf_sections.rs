//! Loads the sections of DWARF that lines and inlined calls are read from.

use std::convert::Infallible;
use std::sync::Arc;

use gimli::{EndianArcSlice, LittleEndian, SectionId};

pub(super) type Bytes = EndianArcSlice<LittleEndian>;

/// These sections are large, and of no use for lines.
const UNUSED: [SectionId; 6] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugNames,
    SectionId::DebugTypes,
];

/// `read` gives the contents of the section with a name.
pub(super) fn load_sections(read: impl Fn(&str) -> Option<Arc<[u8]>>) -> Option<gimli::Dwarf<Bytes>> {
    gimli::Dwarf::load(|id| Ok::<_, Infallible>(load_if_used(id, || read(id.name())))).ok()
}

/// A section that is unused or missing is empty.
pub(super) fn load_if_used(id: SectionId, read: impl FnOnce() -> Option<Arc<[u8]>>) -> Bytes {
    let section = if UNUSED.contains(&id) { None } else { read() };
    Bytes::new(section.unwrap_or_default(), LittleEndian)
}
