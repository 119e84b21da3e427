//! What detection asks of an executable or library.

use core::ffi::CStr;
use core::ops::Range;

use tickscope_unwind::ProcessMemory;

use crate::thread::Architecture;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// For a thread-local variable, this is its offset in the module's block.
    pub address: u64,
    pub size: u64,
}

impl Symbol {
    pub fn addresses(self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

/// A loaded executable or library, by the addresses that it has in the process.
///
/// The interpreter may not have started, and the collector reads the file and not the process. So code and constants
/// can be read, but no pointer, and nothing that the program sets.
pub trait Binary: ProcessMemory {
    fn architecture(&self) -> Architecture;

    /// The extent of its code.
    fn code(&self) -> Range<u64>;

    /// A symbol that it defines. The agent sees only the exported ones. The collector also sees those that stripping
    /// removes, and tries again where the agent found no interpreter.
    fn symbol(&self, name: &CStr) -> Option<Symbol>;

    /// Where these bytes first occur in its read-only data. This is slow, so ask for a symbol first.
    fn find_text(&self, text: &[u8]) -> Option<u64>;
}
