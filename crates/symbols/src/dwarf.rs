//! Reads source lines and inlined calls from DWARF.

use std::cell::RefCell;
use std::ops::Range;
use std::path::PathBuf;

use addr2line::{Location, LookupContinuation, LookupResult};
use rustc_hash::FxHashMap;

use crate::dwarf_sections::Sections;
use crate::dwarf_units::Units;
use crate::file::ModuleFile;
use crate::lines::{DebugInfo, SourceLine};
use crate::rust_closures::RustClosures;
use crate::section::Bytes;
use crate::split_dwarf::SplitUnits;
use crate::{debug_file, demangle};

pub(super) struct Dwarf {
    units: Units,
    /// What to add to a module's address to get DWARF's. On Windows that is the image's base.
    base: u64,
    split_units: SplitUnits,
    /// The readable names of symbols. A function that is inlined is met again at many addresses.
    names: RefCell<FxHashMap<String, String>>,
    closures: RefCell<RustClosures>,
}

impl Dwarf {
    pub fn read(
        module: &ModuleFile,
        debug_file: Option<&ModuleFile>,
        debug_folders: &[PathBuf],
    ) -> Option<Self> {
        let file = debug_file.unwrap_or(module);
        file.elf()?.section(".debug_info")?;
        let sections_of = |file: &ModuleFile| Sections::new(|id| Bytes::named(file, id.name()));
        let supplement = debug_file::find_supplement(file, debug_folders).as_ref().map(sections_of);
        Some(Self {
            units: Units::new(sections_of(file), supplement),
            base: 0,
            split_units: SplitUnits::new(module, debug_file, debug_folders),
            names: RefCell::default(),
            closures: RustClosures::new(module.version.modified).into(),
        })
    }

    pub fn new(sections: Sections, base: u64) -> Self {
        Self {
            units: Units::new(sections, None),
            base,
            split_units: SplitUnits::default(),
            names: RefCell::default(),
            closures: RefCell::default(),
        }
    }

    /// The rows of the line table in a range, each with where it begins.
    fn rows(&self, addresses: &Range<u64>) -> impl Iterator<Item = (u64, Location<'_>)> {
        let [start, end] = [addresses.start, addresses.end].map(|address| address.wrapping_add(self.base));
        let rows =
            self.units.context_at(start).and_then(|context| context.find_location_range(start, end).ok());
        rows.into_iter()
            .flatten()
            .map(move |(address, _, location)| (address.max(start).wrapping_sub(self.base), location))
    }

    fn readable(&self, symbol: &str) -> String {
        let mut names = self.names.borrow_mut();
        if !names.contains_key(symbol) {
            names.insert(symbol.into(), demangle::readable(symbol));
        }
        names[symbol].clone()
    }

    /// Where each row of the line table begins in a range. Two calls that are inlined side by side can have the same line.
    pub fn all_row_starts(&self, addresses: &Range<u64>) -> impl Iterator<Item = u64> {
        self.rows(addresses).map(|(start, _)| start)
    }

    /// The function at an address and those that are inlined there, outermost first.
    pub fn calls_at(&self, address: u64) -> Vec<SourceLine> {
        let address = address.wrapping_add(self.base);
        let Some(context) = self.units.context_at(address) else { return Vec::new() };
        let mut lookup = context.find_frames(address);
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
            let location = context.find_location(address).ok().flatten();
            return Vec::from_iter(location.map(|location| source_line(String::new(), Some(&location))));
        };
        let mut lines = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            lines.push(source_line(
                name.map(|name| self.readable(&name)).unwrap_or_default(),
                frame.location.as_ref(),
            ));
        }
        lines.reverse();
        for call in &mut lines {
            self.closures.borrow_mut().rename(call);
        }
        lines
    }
}

impl DebugInfo for Dwarf {
    fn row_starts(&self, addresses: &Range<u64>, _: &ModuleFile) -> Vec<u64> {
        let mut rows = Vec::from_iter(self.rows(addresses));
        rows.dedup_by_key(|(_, location)| (location.file, location.line));
        rows.into_iter().map(|(start, _)| start).collect()
    }

    fn lines_at(&self, address: u64, _: &ModuleFile) -> Vec<SourceLine> {
        self.calls_at(address)
    }
}

fn source_line(name: String, location: Option<&Location<'_>>) -> SourceLine {
    SourceLine {
        name,
        file: location.and_then(|location| location.file).unwrap_or_default().to_owned(),
        line: location.and_then(|location| location.line).unwrap_or(0),
    }
}
