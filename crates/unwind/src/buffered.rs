//! Reading many small pieces of a process's memory that lie close together, where each copy can cost a system call.

use core::ops::Range;

use crate::process_memory::ProcessMemory;

const BUFFER_BYTES: usize = 1024;

pub struct Buffered<'a, M> {
    memory: &'a M,
    buffer: [u8; BUFFER_BYTES],
    /// The addresses that `buffer` is a copy of.
    copied: Range<u64>,
}

impl<'a, M: ProcessMemory> Buffered<'a, M> {
    pub fn new(memory: &'a M) -> Self {
        Self { memory, buffer: [0; BUFFER_BYTES], copied: 0..0 }
    }

    /// As [`crate::Memory::read_code`].
    pub fn read_code(&mut self, pc: u64) -> Option<u64> {
        let bytes = self.bytes_at(pc, 8).filter(|bytes| !bytes.is_empty())?;
        Some(bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)))
    }

    /// Up to `length` bytes from `address`, or fewer if no more can be read.
    pub fn bytes_at(&mut self, address: u64, length: usize) -> Option<&[u8]> {
        if address < self.copied.start || address.checked_add(length as u64)? > self.copied.end {
            let count = self.memory.read(address, &mut self.buffer);
            self.copied = address..address.saturating_add(count as u64);
        }
        let [start, end] = [address, self.copied.end].map(|at| at.wrapping_sub(self.copied.start) as usize);
        self.buffer.get(start..end.min(start.saturating_add(length)))
    }
}
