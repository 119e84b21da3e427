//! The memory of a profiled process, wherever it is: this process, another one, or a saved snapshot.

use core::ops::Range;

/// How many bytes [`ProcessMemory::find_last`] shows at each place.
pub const SHAPE_BYTES: usize = 160;

/// Code that follows pointers in a process is generic over this, so that it serves every engine and can be tested on
/// a snapshot. No address, however wild, may fault.
pub trait ProcessMemory {
    /// Copies the bytes from `address` up to the first that cannot be read, and returns how many there were.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;

    /// The little-endian word at `address`.
    fn read_u64(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        if self.read(address, &mut bytes) == bytes.len() { Some(u64::from_le_bytes(bytes)) } else { None }
    }

    /// Looks for a structure that has no symbol by its shape, at each multiple of 16 from the end of a range backwards.
    fn find_last(&self, within: Range<u64>, has_shape: fn(&[u8; SHAPE_BYTES]) -> bool) -> Option<u64> {
        const ALIGNMENT: usize = 16;
        const PIECE_BYTES: usize = 4096;
        let first = within.start.checked_next_multiple_of(ALIGNMENT as u64)?;
        let mut buffer = [0; PIECE_BYTES + SHAPE_BYTES];
        for piece in (0..within.end.saturating_sub(first).div_ceil(PIECE_BYTES as u64)).rev() {
            let start = first.wrapping_add(piece.wrapping_mul(PIECE_BYTES as u64));
            let length = self.read(start, &mut buffer);
            for offset in (0..length.min(PIECE_BYTES)).step_by(ALIGNMENT).rev() {
                if buffer.get(offset..length)?.first_chunk().is_some_and(has_shape) {
                    return start.checked_add(offset as u64);
                }
            }
        }
        None
    }
}
