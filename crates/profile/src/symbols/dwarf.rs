//! Source lines and inlined calls.

use std::convert::Infallible;
use std::path::PathBuf;

use gimli::{EndianArcSlice, LittleEndian, SectionId};

use super::file::ModuleFile;
use super::{SourceLine, debug_file, demangle};

type Bytes = EndianArcSlice<LittleEndian>;

/// Large, and of no use for lines.
const UNUSED: [SectionId; 6] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugNames,
    SectionId::DebugTypes,
];

pub(super) struct Dwarf(addr2line::Context<Bytes>);

impl Dwarf {
    pub fn read(file: &ModuleFile, debug_folders: &[PathBuf]) -> Option<Self> {
        let mut sections = read_sections(file)?;
        if let Some(shared) =
            debug_file::find_supplement(file, debug_folders).as_ref().and_then(read_sections)
        {
            sections.set_sup(shared);
        }
        addr2line::Context::from_dwarf(sections).ok().map(Self)
    }

    /// Where the line changes.
    pub fn row_starts(&self, addresses: &std::ops::Range<u64>) -> Vec<u64> {
        let mut rows: Vec<_> =
            self.0.find_location_range(addresses.start, addresses.end).into_iter().flatten().collect();
        rows.dedup_by_key(|(_, _, location)| (location.file, location.line));
        rows.into_iter().map(|(address, ..)| address.max(addresses.start)).collect()
    }

    /// Outermost first.
    pub fn lines_at(&self, address: u64) -> Vec<SourceLine> {
        let Ok(mut frames) = self.0.find_frames(address).skip_all_loads() else { return Vec::new() };
        let mut lines = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let location = frame.location.as_ref();
            lines.push(SourceLine {
                name: name.as_deref().map(demangle::readable).unwrap_or_default(),
                file: location.and_then(|location| location.file).unwrap_or_default().to_owned(),
                line: location.and_then(|location| location.line).unwrap_or(0),
            });
        }
        lines.reverse();
        lines
    }
}

fn read_sections(file: &ModuleFile) -> Option<gimli::Dwarf<Bytes>> {
    file.with_elf(|elf| {
        let read = |id: SectionId| {
            let section = if UNUSED.contains(&id) { None } else { file.section(elf, id.name()) };
            Ok::<_, Infallible>(Bytes::new(section.map(|(_, bytes)| bytes).unwrap_or_default(), LittleEndian))
        };
        gimli::Dwarf::load(read).ok()
    })
}
