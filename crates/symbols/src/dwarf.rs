//! Reads source lines and inlined calls from DWARF.

use std::convert::Infallible;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use gimli::{EndianArcSlice, LittleEndian, SectionId};

use crate::file::ModuleFile;
use crate::lines::{DebugInfo, SourceLine};
use crate::{debug_file, demangle};

type Bytes = EndianArcSlice<LittleEndian>;

/// These sections are large, and of no use for lines.
const UNUSED: [SectionId; 6] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugNames,
    SectionId::DebugTypes,
];

pub(super) struct Dwarf {
    context: addr2line::Context<Bytes>,
    /// What to add to a module's address to get DWARF's. On Windows that is the image's base.
    base: u64,
}

impl Dwarf {
    pub fn read(file: &ModuleFile, debug_folders: &[PathBuf]) -> Option<Self> {
        let mut sections = read_sections(file)?;
        if let Some(shared) =
            debug_file::find_supplement(file, debug_folders).as_ref().and_then(read_sections)
        {
            sections.set_sup(shared);
        }
        Self::new(sections, 0)
    }

    pub fn new(sections: gimli::Dwarf<Bytes>, base: u64) -> Option<Self> {
        Some(Self { context: addr2line::Context::from_dwarf(sections).ok()?, base })
    }

    /// Where each row of the line table begins in a range. Two calls that are inlined side by side can have the same line.
    pub fn all_row_starts(&self, addresses: &Range<u64>) -> impl Iterator<Item = u64> {
        let [start, end] = [addresses.start, addresses.end].map(|address| address.wrapping_add(self.base));
        let rows = self.context.find_location_range(start, end).into_iter().flatten();
        rows.map(move |(address, ..)| address.max(start).wrapping_sub(self.base))
    }

    /// The function at an address and those that are inlined there, outermost first.
    pub fn calls_at(&self, address: u64) -> Vec<SourceLine> {
        let Ok(mut frames) = self.context.find_frames(address.wrapping_add(self.base)).skip_all_loads()
        else {
            return Vec::new();
        };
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

impl DebugInfo for Dwarf {
    fn row_starts(&self, addresses: &Range<u64>, _: &ModuleFile) -> Vec<u64> {
        let [start, end] = [addresses.start, addresses.end].map(|address| address.wrapping_add(self.base));
        let mut rows: Vec<_> = self.context.find_location_range(start, end).into_iter().flatten().collect();
        rows.dedup_by_key(|(_, _, location)| (location.file, location.line));
        rows.into_iter().map(|(address, ..)| address.max(start).wrapping_sub(self.base)).collect()
    }

    fn lines_at(&self, address: u64, _: &ModuleFile) -> Vec<SourceLine> {
        self.calls_at(address)
    }
}

fn read_sections(file: &ModuleFile) -> Option<gimli::Dwarf<Bytes>> {
    file.with_elf(|elf| load_sections(|name| Some(file.section(elf, name)?.1)))
}

pub(super) fn load_sections(read: impl Fn(&str) -> Option<Arc<[u8]>>) -> Option<gimli::Dwarf<Bytes>> {
    let load = |id: SectionId| {
        let section = if UNUSED.contains(&id) { None } else { read(id.name()) };
        Ok::<_, Infallible>(Bytes::new(section.unwrap_or_default(), LittleEndian))
    };
    gimli::Dwarf::load(load).ok()
}
