//! Memory that was saved from a process, such as a copy of a stack or a test's fixed case.

use crate::process_memory::ProcessMemory;

/// Bytes that lay at `address` in the process.
#[derive(Clone, Copy, Debug)]
pub struct Region<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl<'a> Region<'a> {
    /// The bytes from `address` to the region's end, if there is at least one.
    fn bytes_from(&self, address: u64) -> Option<&'a [u8]> {
        let offset = usize::try_from(address.checked_sub(self.address)?).ok()?;
        self.bytes.get(offset..).filter(|bytes| !bytes.is_empty())
    }
}

/// A few regions that do not overlap, in any order. A read runs on from one into its neighbour, and every other address
/// is unreadable.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot<'a>(pub &'a [Region<'a>]);

impl ProcessMemory for Snapshot<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut copied = 0_usize;
        while let Some(unfilled @ [_, ..]) = buffer.get_mut(copied..)
            && let Some(next) = address.checked_add(copied as u64)
            && let Some(bytes) = self.0.iter().find_map(|region| region.bytes_from(next))
        {
            copied = copied.wrapping_add(bytes.len().min(unfilled.len()));
            for (place, &byte) in unfilled.iter_mut().zip(bytes) {
                *place = byte;
            }
        }
        copied
    }
}
