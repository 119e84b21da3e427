//! Reading a run of bytes in order, as V8's tables and WebAssembly's files have to be read.

use core::ops::Range;

use tickscope_reader::Thread;

/// It ends early at memory that cannot be read.
pub struct Bytes<'a> {
    thread: &'a dyn Thread,
    /// The addresses that are still to be read.
    pub rest: Range<u64>,
    buffer: [u8; 128],
    buffered: Range<u64>,
}

impl<'a> Bytes<'a> {
    pub fn new(thread: &'a dyn Thread, rest: Range<u64>) -> Self {
        Self { thread, rest, buffer: [0; _], buffered: 0..0 }
    }

    /// One of V8's tables.
    pub fn of_table(thread: &'a dyn Thread, address: u64, length: u64) -> Self {
        // No table is nearly this long, but garbage may claim to be.
        const MAX_BYTES: u64 = 1 << 20;
        Self::new(thread, address..address.saturating_add(length.min(MAX_BYTES)))
    }

    /// A number that has seven bits in each byte, lowest first, and the top bit set in all bytes but the last.
    pub fn variable_length_number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.next()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    /// A number of this many bytes, lowest first.
    pub fn number(&mut self, length: u32) -> Option<u64> {
        let mut number = 0;
        for index in 0..length {
            number |= u64::from(self.next()?).checked_shl(index.checked_mul(8)?)?;
        }
        Some(number)
    }

    /// Skips a length and as many bytes, and returns where those are.
    pub fn counted(&mut self) -> Option<Range<u64>> {
        let length = self.variable_length_number()?;
        let end = self.rest.start.checked_add(length).filter(|&end| end <= self.rest.end)?;
        Some(core::mem::replace(&mut self.rest.start, end)..end)
    }
}

impl Iterator for Bytes<'_> {
    type Item = u8;

    #[inline]
    fn next(&mut self) -> Option<u8> {
        let address = self.rest.next()?;
        if !self.buffered.contains(&address) {
            let wanted = self.rest.end.wrapping_sub(address).min(self.buffer.len() as u64);
            let length = self.thread.read(address, self.buffer.get_mut(..wanted as usize)?);
            self.buffered = address..address.checked_add(length as u64).filter(|_| length > 0)?;
        }
        self.buffer.get(address.wrapping_sub(self.buffered.start) as usize).copied()
    }
}
