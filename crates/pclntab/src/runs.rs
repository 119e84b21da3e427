//! A list that gives a value to each instruction of a function.
//!
//! It is a series of pairs of varints: the change of the value in zigzag form, and the length of code that has the new value.
//! The value begins at -1, and a change of zero ends the list anywhere but at its start.

use core::ops::Range;

use tickscope_unwind::ProcessMemory;

/// Far more than a compiler makes for one function.
const MAX_RUNS: u32 = 1 << 20;
const BUFFER_BYTES: usize = 64;

/// Yields each stretch of code with its value, in order.
pub struct Runs<'a, M: ?Sized> {
    memory: &'a M,
    /// The address of the first byte that has not been buffered.
    next: u64,
    buffer: [u8; BUFFER_BYTES],
    unread: Range<usize>,
    /// The code that has not been given a value yet.
    rest: Range<u64>,
    quantum: u8,
    value: i32,
    count: u32,
}

impl<'a, M: ProcessMemory + ?Sized> Runs<'a, M> {
    pub(crate) fn new(memory: &'a M, list: u64, code: Range<u64>, quantum: u8) -> Self {
        let buffer = [0; BUFFER_BYTES];
        Self { memory, next: list, buffer, unread: 0..0, rest: code, quantum, value: -1, count: 0 }
    }

    fn byte(&mut self) -> Option<u8> {
        if self.unread.is_empty() {
            // Most lists are short, so a read stops at the end of its cache line.
            let wanted = BUFFER_BYTES.wrapping_sub(self.next as usize % BUFFER_BYTES);
            self.unread = 0..self.memory.read(self.next, self.buffer.get_mut(..wanted)?);
            self.next = self.next.checked_add(self.unread.end as u64)?;
        }
        self.buffer.get(self.unread.next()?).copied()
    }

    fn varint(&mut self) -> Option<u32> {
        let mut number = 0;
        for shift in [0, 7, 14, 21, 28] {
            let byte = self.byte()?;
            number |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }
}

impl<M: ProcessMemory + ?Sized> Iterator for Runs<'_, M> {
    type Item = (Range<u64>, i32);

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() || self.count == MAX_RUNS {
            return None;
        }
        let change = self.varint().filter(|&change| change != 0 || self.count == 0)?;
        self.value = self.value.wrapping_add(((change & 1).wrapping_neg() ^ change >> 1) as i32);
        let length = u64::from(self.varint()?).wrapping_mul(self.quantum.into());
        let start = self.rest.start;
        self.rest.start = start.checked_add(length)?.min(self.rest.end);
        self.count = self.count.wrapping_add(1);
        Some((start..self.rest.start, self.value))
    }
}
