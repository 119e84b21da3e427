//! Reading Lua's structures and strings.

use tickscope_reader::{Fields, Target, Text, Thread, could_be_pointer, digest};
use tickscope_unwind::ProcessMemory;

use super::layout::{Offsets, TAG};

/// A thread's memory, with the layout of the Lua that it runs.
#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub thread: &'a dyn Thread,
    pub offsets: &'static Offsets,
}

/// A copy of a structure. One read of it all is cheaper than a read of each field.
pub struct Record<const N: usize>([u8; N]);

impl<const N: usize> Record<N> {
    #[inline]
    pub fn read(memory: &(impl ProcessMemory + ?Sized), address: u64, length: u64) -> Option<Self> {
        let mut record = Self([0; N]);
        let bytes = record.0.get_mut(..length as usize)?;
        if memory.read(address, bytes) == length as usize { Some(record) } else { None }
    }

    #[inline]
    pub fn u8(&self, offset: u64) -> Option<u8> {
        self.0.get(offset as usize).copied()
    }

    #[inline]
    pub fn u32(&self, offset: u64) -> Option<u32> {
        Some(u32::from_le_bytes(*self.0.get(offset as usize..)?.first_chunk()?))
    }

    #[inline]
    pub fn u64(&self, offset: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.0.get(offset as usize..)?.first_chunk()?))
    }

    #[inline]
    pub fn pointer(&self, offset: u64) -> Option<u64> {
        self.u64(offset).filter(|&pointer| could_be_pointer(pointer))
    }
}

/// The address of an element of an array.
#[inline]
pub fn element(array: u64, index: u32, bytes: u64) -> u64 {
    array.wrapping_add(u64::from(index).wrapping_mul(bytes))
}

/// Where the bytes of a string are.
#[derive(Clone, Copy)]
pub struct LuaString {
    pub start: u64,
    pub length: u64,
}

pub const SHORT_STRING: u8 = 4;
const LONG_STRING: u8 = 0x14;

impl<'a> Heap<'a> {
    pub fn of(target: &Target<'a>) -> Option<Self> {
        Some(Self { thread: target.thread, offsets: Offsets::of(target.version)? })
    }

    pub fn string(self, address: u64) -> Option<LuaString> {
        const SHORT_LENGTH: u64 = 11;
        const LONG_LENGTH: u64 = 16;
        const CONTENTS: u64 = 24;
        if !could_be_pointer(address) {
            return None;
        }
        let header = Record::<{ CONTENTS as usize }>::read(self.thread, address, CONTENTS)?;
        let start = address.checked_add(CONTENTS)?;
        let length = header.u64(LONG_LENGTH)?;
        match (header.u8(TAG)?, self.offsets.minor) {
            (SHORT_STRING, 3..) => Some(LuaString { start, length: header.u8(SHORT_LENGTH)?.into() }),
            (LONG_STRING, 5..) => Some(LuaString { start: self.thread.read_u64(start)?, length }),
            (SHORT_STRING | LONG_STRING, _) => Some(LuaString { start, length }),
            _ => None,
        }
    }

    pub fn push_string<const N: usize>(self, text: &mut Text<N>, string: LuaString) -> Option<()> {
        text.push_from(self.thread, string.start, string.length)
    }

    /// A digest of a string's length and bytes. Of a long one, it takes only the two ends.
    pub fn digest_string(self, string: LuaString) -> Option<u64> {
        const PIECE_BYTES: u64 = 128;
        const END_BYTES: u64 = 1024;
        let mut state = string.length;
        let mut offset = 0;
        while offset < string.length {
            let length = string.length.wrapping_sub(offset).min(PIECE_BYTES);
            let piece = Record::<{ PIECE_BYTES as usize }>::read(
                self.thread,
                string.start.checked_add(offset)?,
                length,
            )?;
            for word in (0..length).step_by(8) {
                state = digest(&[state ^ piece.u64(word)?]);
            }
            offset = offset.checked_add(length)?;
            if offset == END_BYTES {
                offset = offset.max(string.length.wrapping_sub(END_BYTES));
            }
        }
        Some(state)
    }

    pub fn first_byte(self, string: LuaString) -> Option<u8> {
        // Lua ends every string with a zero, so an empty one has a first byte too.
        self.thread.u8_at(string.start, 0)
    }
}
