//! Reads source lines and inlined calls from DWARF.

use std::ops::Range;
use std::path::PathBuf;

use addr2line::{Location, LookupContinuation, LookupResult};

use crate::dwarf_sections::{Bytes, load_sections};
use crate::file::ModuleFile;
use crate::lines::{DebugInfo, SourceLine};
use crate::split_dwarf::SplitUnits;
use crate::{debug_file, demangle};

pub(super) struct Dwarf {
    context: addr2line::Context<Bytes>,
    /// What to add to a module's address to get DWARF's. On Windows that is the image's base.
    base: u64,
    split_units: SplitUnits,
}

impl Dwarf {
    pub fn read(
        module: &ModuleFile,
        debug_file: Option<&ModuleFile>,
        debug_folders: &[PathBuf],
    ) -> Option<Self> {
        let file = debug_file.unwrap_or(module);
        let mut sections = read_sections(file)?;
        if let Some(shared) =
            debug_file::find_supplement(file, debug_folders).as_ref().and_then(read_sections)
        {
            sections.set_sup(shared);
        }
        Some(Self {
            split_units: SplitUnits::new(module, debug_file, debug_folders),
            ..Self::new(sections, 0)?
        })
    }

    pub fn new(sections: gimli::Dwarf<Bytes>, base: u64) -> Option<Self> {
        Some(Self {
            context: addr2line::Context::from_dwarf(sections).ok()?,
            base,
            split_units: SplitUnits::default(),
        })
    }

    /// Where each row of the line table begins in a range. Two calls that are inlined side by side can have the same line.
    pub fn all_row_starts(&self, addresses: &Range<u64>) -> impl Iterator<Item = u64> {
        let [start, end] = [addresses.start, addresses.end].map(|address| address.wrapping_add(self.base));
        let rows = self.context.find_location_range(start, end).into_iter().flatten();
        rows.map(move |(address, ..)| address.max(start).wrapping_sub(self.base))
    }

    /// The function at an address and those that are inlined there, outermost first.
    pub fn calls_at(&self, address: u64) -> Vec<SourceLine> {
        let address = address.wrapping_add(self.base);
        let mut lookup = self.context.find_frames(address);
        let frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_units.load(&load))
                }
            }
        };
        let Ok(mut frames) = frames else {
            // The table of lines is apart from the functions, and can be read when they cannot.
            let location = self.context.find_location(address).ok().flatten();
            return Vec::from_iter(location.map(|location| source_line(None, Some(&location))));
        };
        let mut lines = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            lines.push(source_line(name.as_deref(), frame.location.as_ref()));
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

fn source_line(symbol: Option<&str>, location: Option<&Location<'_>>) -> SourceLine {
    SourceLine {
        name: symbol.map(demangle::readable).unwrap_or_default(),
        file: location.and_then(|location| location.file).unwrap_or_default().to_owned(),
        line: location.and_then(|location| location.line).unwrap_or(0),
    }
}

fn read_sections(file: &ModuleFile) -> Option<gimli::Dwarf<Bytes>> {
    file.with_elf(|elf| load_sections(|name| Some(file.section(elf, name)?.1)))
}
