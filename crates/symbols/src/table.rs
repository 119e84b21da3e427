//! Finds the function at an address: by Go's tables, or else by its symbol, or else as a PLT stub, or else by the unwind tables.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::demangle;
use crate::elf::Segment;
use crate::file::ModuleFile;
use crate::go::GoCode;
use crate::plt::{self, Callee, Stub};
use crate::relocations::DynamicSymbols;
use crate::symbol_list::SymbolList;
use crate::unwind_ranges::UnwindRanges;

/// For an ELF file, the unwind ranges, stubs and pointers are read when they are first needed.
#[derive(Default)]
pub(crate) struct FunctionTable {
    pub go: Option<Arc<GoCode>>,
    pub symbols: SymbolList,
    pub unwind_ranges: Option<UnwindRanges>,
    /// The sections that hold the stubs.
    pub stub_extents: Vec<Range<u64>>,
    /// These are in order.
    pub stubs: Option<Vec<Stub>>,
    /// The words that the loader fills with the addresses of functions.
    pub pointers: Option<FxHashMap<u64, Callee>>,
    pub dynamic_symbols: Option<DynamicSymbols>,
    pub segments: Vec<Segment>,
}

impl FunctionTable {
    pub fn of_elf(file: &ModuleFile, debug_file: Option<&ModuleFile>) -> Self {
        Self {
            symbols: SymbolList::of_elf(file, debug_file),
            stub_extents: file.elf().map(plt::extents).unwrap_or_default(),
            dynamic_symbols: DynamicSymbols::of(file),
            segments: file.elf().map(Segment::all_of).unwrap_or_default(),
            ..Self::default()
        }
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| segment.offset_of(address))
    }

    pub fn is_among_stubs(&self, address: u64) -> bool {
        self.stub_extents.iter().any(|extent| extent.contains(&address))
    }

    /// The symbol of the function that begins at this very address.
    pub fn starting_at(&mut self, address: u64, file: &ModuleFile) -> Option<String> {
        self.file_offset(address)?;
        // Most addresses that only look like a call's are inside some function, whose name need not be read.
        if let (Some(symbol), _) = self.symbols.around(address)
            && symbol.has_size
            && (symbol.start + 1..symbol.end).contains(&address)
        {
            return None;
        }
        let (_, symbol) = self.at(address, file).filter(|(addresses, _)| addresses.start == address)?;
        Some(symbol.unwrap_or_else(|| file.label_at(address)))
    }

    /// The symbol of the function whose address the loader puts in this word.
    pub fn pointed_to_from(&mut self, slot: u64, file: &ModuleFile) -> Option<String> {
        let pointers = self.pointers.get_or_insert_with(|| plt::pointers(file).unwrap_or_default());
        match *pointers.get(&slot)? {
            #[cfg(windows)]
            Callee::Named(ref name) => Some(name.clone()),
            Callee::Symbol(index) => self.dynamic_symbols.as_ref()?.name(index),
            Callee::ChosenBy(resolver) => self.starting_at(resolver, file),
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
                let (_, next) =
                    self.unwind_ranges.get_or_insert_with(|| UnwindRanges::of(file)).around(symbol.start);
                end = end.min(next.unwrap_or(end));
            }
            if address < end {
                return Some((symbol.start..end, self.symbols.name_of(symbol)));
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
        let range = self.unwind_ranges.get_or_insert_with(|| UnwindRanges::of(file)).around(address).0?;
        range.contains(&address).then(|| (range.start.max(gap.start)..range.end.min(gap.end), None))
    }

    /// On a miss, narrows `gap` to leave out the stubs: one unwind entry covers them all.
    fn stub_at(
        &mut self,
        address: u64,
        file: &ModuleFile,
        gap: &mut Range<u64>,
    ) -> Option<(Range<u64>, Option<String>)> {
        let stubs = self.stubs.get_or_insert_with(|| plt::stubs(file).unwrap_or_default());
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
        let name = match *callee {
            #[cfg(windows)]
            Callee::Named(ref name) => Some(name.clone()),
            Callee::Symbol(index) => self.dynamic_symbols.as_ref().and_then(|symbols| symbols.name(index)),
            Callee::ChosenBy(resolver) => {
                let (symbol, _) = self.symbols.around(resolver);
                symbol
                    .filter(|symbol| symbol.start == resolver)
                    .and_then(|symbol| self.symbols.name_of(symbol))
            }
        };
        Some((addresses, name.map(|name| format!("{}@plt", name.split('@').next().unwrap_or_default()))))
    }
}
