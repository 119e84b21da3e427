//! The memory of a profiled process, wherever it is: this process, another one, or a saved snapshot.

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
}
