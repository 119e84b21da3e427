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

    /// The extent of the variables whose first values are in its file.
    fn variables(&self) -> Range<u64>;

    /// A symbol that it defines. The agent sees only the exported ones. The collector also sees those that stripping
    /// removes, and tries again where the agent found no interpreter.
    fn symbol(&self, name: &CStr) -> Option<Symbol>;

    /// Where these bytes first occur in its read-only data. This is slow, so ask for a symbol first.
    fn find_text(&self, text: &[u8]) -> Option<u64>;

    /// Where these bytes, 64 at most, first occur in this part of its code. It reads all that comes before them.
    fn find_code(&self, bytes: &[u8], within: Range<u64>) -> Option<u64> {
        const PIECE_BYTES: usize = 1024;
        const OVERLAP: usize = 64;
        let mut buffer = [0; PIECE_BYTES + OVERLAP];
        let first = bytes.first()?;
        for start in within.clone().step_by(PIECE_BYTES) {
            let wanted = buffer.len().min(within.end.wrapping_sub(start) as usize);
            let length = self.read(start, buffer.get_mut(..wanted)?);
            let mut windows = buffer.get(..length)?.windows(bytes.len());
            if let Some(offset) = windows.position(|window| window.first() == Some(first) && window == bytes)
            {
                return start.checked_add(offset as u64);
            }
            if length < wanted {
                break;
            }
        }
        None
    }
}
