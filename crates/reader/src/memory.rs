//! Reading the fields of C structures. All supported processors are little-endian, with 64-bit pointers.

use tickscope_unwind::ProcessMemory;

/// No process has memory below or above these addresses.
const POINTERS: core::ops::Range<u64> = 4096..1 << 56;

/// Each method reads the field at `offset` in the structure at `base`.
pub trait Fields: ProcessMemory {
    #[inline]
    fn bytes_at<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        if self.read(base.checked_add(offset)?, &mut bytes) == N { Some(bytes) } else { None }
    }

    #[inline]
    fn u8_at(&self, base: u64, offset: u64) -> Option<u8> {
        self.bytes_at(base, offset).map(u8::from_le_bytes)
    }

    #[inline]
    fn u16_at(&self, base: u64, offset: u64) -> Option<u16> {
        self.bytes_at(base, offset).map(u16::from_le_bytes)
    }

    #[inline]
    fn u32_at(&self, base: u64, offset: u64) -> Option<u32> {
        self.bytes_at(base, offset).map(u32::from_le_bytes)
    }

    #[inline]
    fn u64_at(&self, base: u64, offset: u64) -> Option<u64> {
        self.bytes_at(base, offset).map(u64::from_le_bytes)
    }

    /// A pointer to a structure. It is `None` if the field is null, misaligned or no address.
    #[inline]
    fn pointer_at(&self, base: u64, offset: u64) -> Option<u64> {
        self.u64_at(base, offset).filter(|&pointer| could_be_pointer(pointer))
    }
}

impl<M: ProcessMemory + ?Sized> Fields for M {}

/// Whether a structure that holds pointers could lie at this address.
#[inline]
pub fn could_be_pointer(address: u64) -> bool {
    address.is_multiple_of(8) && POINTERS.contains(&address)
}

/// Mixes words into one, for a key or a check word. Lists that differ give different words, bar one chance in 2^64.
#[inline]
pub fn digest(words: &[u64]) -> u64 {
    let mut state = 0x243f_6a88_85a3_08d3_u64;
    for &word in words {
        let product = u128::from(state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        state = (product >> 64) as u64 ^ product as u64;
    }
    state
}
