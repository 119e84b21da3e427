//! Showing a module's file to the readers' detection.

use std::ffi::CStr;
use std::ops::Range;

use tickscope_guests::{Architecture, Binary, Symbol};
use tickscope_symbols::FileLookup;
use tickscope_unwind::ProcessMemory;

/// A module's file, by the addresses that it has in the process.
pub struct FileBinary<'a> {
    pub lookup: FileLookup<'a>,
    pub code: Range<u64>,
    pub bias: u64,
    /// The process's executable, if this is a library.
    pub program: Option<&'a Self>,
}

impl ProcessMemory for FileBinary<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let in_file = address.wrapping_sub(self.bias);
        let Some(bytes) = self.lookup.bytes_at(in_file, buffer.len() as u64) else { return 0 };
        buffer[..bytes.len()].copy_from_slice(&bytes);
        bytes.len()
    }
}

impl Binary for FileBinary<'_> {
    fn architecture(&self) -> Architecture {
        Architecture::HOST
    }

    fn code(&self) -> Range<u64> {
        self.code.clone()
    }

    fn variables(&self) -> Range<u64> {
        let Range { start, end } = self.lookup.variables();
        start.wrapping_add(self.bias)..end.wrapping_add(self.bias)
    }

    fn symbol(&self, name: &CStr) -> Option<Symbol> {
        let symbol = self.lookup.symbol(name)?;
        // A program that refers to a library's variable may hold the copy that everyone uses.
        if let Some(copy) = self.program.and_then(|program| program.symbol(name))
            && !self.code.contains(&symbol.value.wrapping_add(self.bias))
        {
            return Some(copy);
        }
        let bias = if symbol.is_thread_local { 0 } else { self.bias };
        Some(Symbol { address: symbol.value.wrapping_add(bias), size: symbol.size })
    }

    fn find_text(&self, text: &[u8]) -> Option<u64> {
        Some(self.lookup.find_text(text)?.wrapping_add(self.bias))
    }
}
