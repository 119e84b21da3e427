//! Finds the function at an address: by Go's tables, or else by its symbol, or else as a PLT stub, or else by the unwind tables.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::demangle;
use crate::eh_frame::unwind_ranges;
use crate::file::{ModuleFile, Segment};
use crate::go::GoCode;
use crate::plt::{self, Callee, Stub};
use crate::symbol_list::SymbolList;

/// For an ELF file, each field that is an `Option` is read when it is first needed.
#[derive(Default)]
pub(crate) struct FunctionTable {
    pub go: Option<Arc<GoCode>>,
    pub symbols: SymbolList,
    /// These are in order, and do not overlap.
    pub unwind_ranges: Option<Vec<Range<u64>>>,
    /// These are in order.
    pub stubs: Option<Vec<Stub>>,
    /// The words that the loader fills with the addresses of functions.
    pub pointers: Option<FxHashMap<u64, Callee>>,
    pub segments: Option<Vec<Segment>>,
}

impl FunctionTable {
    pub fn of_elf(file: &ModuleFile, debug_file: Option<&ModuleFile>) -> Self {
        Self { symbols: SymbolList::of_elf(file, debug_file), ..Self::default() }
    }

    pub fn file_offset(&mut self, address: u64, file: &ModuleFile) -> Option<u64> {
        let read = || file.with_elf(|elf| Some(Segment::all_of(elf))).unwrap_or_default();
        self.segments.get_or_insert_with(read).iter().find_map(|segment| segment.offset_of(address))
    }

    /// The symbol of the function that begins at this very address.
    pub fn starting_at(&mut self, address: u64, file: &ModuleFile) -> Option<String> {
        self.file_offset(address, file)?;
        let (_, symbol) = self.at(address, file).filter(|(addresses, _)| addresses.start == address)?;
        Some(symbol.unwrap_or_else(|| file.label_at(address)))
    }

    /// The symbol of the function whose address the loader puts in this word.
    pub fn pointed_to_from(&mut self, slot: u64, file: &ModuleFile) -> Option<String> {
        let pointers = self.pointers.get_or_insert_with(|| file.with_elf(plt::pointers).unwrap_or_default());
        match pointers.get(&slot)? {
            Callee::Named(name) => Some(name.clone()),
            &Callee::ChosenBy(resolver) => self.starting_at(resolver, file),
        }
    }

    /// The name to show for the symbol of the function at `address`. Go's names are as they were written, even `main.cold`.
    pub fn readable(&self, symbol: &str, address: u64, file: &ModuleFile) -> String {
        let is_go = self.go.as_ref().is_some_and(|go| go.open(file).covers(address));
        if is_go { symbol.to_owned() } else { demangle::readable(symbol) }
    }

    /// The extent of the function at `address`, and its symbol if it has one. No two extents overlap.
    pub fn at(&mut self, address: u64, file: &ModuleFile) -> Option<(Range<u64>, Option<String>)> {
        if let Some(go) = self.go.as_ref().map(|go| go.open(file))
            && go.covers(address)
        {
            return go.function_at(address).map(|(addresses, name)| (addresses, Some(name)));
        }
        let (before, after) = self.symbols.around(address);
        // The stretch around the address that no symbol covers.
        let mut gap = 0..after.map_or(u64::MAX, |symbol| symbol.start);
        if let Some(symbol) = before {
            let mut end = symbol.end;
            if !symbol.has_size {
                // A label does not reach into the next function that the unwind tables know.
                let ranges = self.unwind_ranges.get_or_insert_with(|| unwind_ranges(file));
                if let Some(next) = ranges.get(ranges.partition_point(|range| range.start <= symbol.start)) {
                    end = end.min(next.start);
                }
            }
            if address < end {
                return Some((symbol.start..end, Some(self.symbols.name_of(symbol))));
            }
            gap.start = end;
        }
        // Go's own linker lists the functions of C too, which is all that is left of them in a stripped file.
        if let Some((addresses, name)) = self.go.as_ref().and_then(|go| go.open(file).function_at(address)) {
            return Some((addresses.start.max(gap.start)..addresses.end.min(gap.end), Some(name)));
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
        let stubs =
            self.stubs.get_or_insert_with(|| file.with_elf(|elf| plt::stubs(file, elf)).unwrap_or_default());
        let next = stubs.partition_point(|stub| stub.addresses.start <= address);
        if let Some(after) = stubs.get(next) {
            gap.end = gap.end.min(after.addresses.start);
        }
        let Stub { addresses, callee } = stubs[..next].last()?;
        if !addresses.contains(&address) {
            gap.start = gap.start.max(addresses.end);
            return None;
        }
        let addresses = addresses.start.max(gap.start)..addresses.end.min(gap.end);
        let name = match callee {
            Callee::Named(name) => Some(name.clone()),
            &Callee::ChosenBy(resolver) => {
                let (symbol, _) = self.symbols.around(resolver);
                symbol.filter(|symbol| symbol.start == resolver).map(|symbol| self.symbols.name_of(symbol))
            }
        };
        Some((addresses, name.map(|name| format!("{}@plt", name.split('@').next().unwrap_or_default()))))
    }
}
