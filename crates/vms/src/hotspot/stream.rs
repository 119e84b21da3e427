//! Reading the compressed numbers of line tables and scopes (`compressedStream.cpp`, `unsigned5.hpp`).

use tickscope_reader::Thread;

use super::jvm::Jvm;

pub struct Stream<'a> {
    thread: &'a dyn Thread,
    /// The address of the first byte that is not yet in the buffer.
    address: u64,
    buffer: [u8; 32],
    unread: core::ops::Range<usize>,
    /// Since Java 20, each byte of a number is stored plus one.
    bias: u32,
}

impl<'a> Stream<'a> {
    pub fn new(jvm: &Jvm<'a>, address: u64) -> Self {
        Self { thread: jvm.thread, address, buffer: [0; _], unread: 0..0, bias: (jvm.release >= 20).into() }
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        if self.unread.is_empty() {
            self.unread = 0..self.thread.read(self.address, &mut self.buffer);
            self.address = self.address.checked_add(self.unread.end as u64)?;
        }
        self.buffer.get(self.unread.next()?).copied()
    }

    /// A number has up to five bytes, of which one below 192 is the last.
    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        for shift in [0, 6, 12, 18, 24] {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte).wrapping_sub(self.bias).wrapping_shl(shift));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is in the lowest bit.
    pub fn signed(&mut self) -> Option<i32> {
        let number = self.unsigned()?;
        Some((number >> 1 ^ (number & 1).wrapping_neg()) as i32)
    }
}
