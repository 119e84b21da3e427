//! Building a name with no allocation.

use core::fmt;

use tickscope_unwind::ProcessMemory;

/// Up to `N` bytes, which are meant to be UTF-8. What does not fit is left out. All zeros is an empty text.
#[derive(Clone)]
pub struct Text<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Default for Text<N> {
    fn default() -> Self {
        Self { bytes: [0; N], length: 0 }
    }
}

impl<const N: usize> Text<N> {
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    /// The free bytes, or the first `most` of them.
    fn room(&mut self, most: usize) -> &mut [u8] {
        let end = self.length.saturating_add(most).min(N);
        self.bytes.get_mut(self.length..end).unwrap_or_default()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        for (place, &byte) in self.room(bytes.len()).iter_mut().zip(bytes) {
            *place = byte;
        }
        self.length = self.length.saturating_add(bytes.len()).min(N);
    }

    /// Appends `length` bytes of the process's. Returns `None` if they cannot be read.
    pub fn push_from(
        &mut self,
        memory: &(impl ProcessMemory + ?Sized),
        address: u64,
        length: u64,
    ) -> Option<()> {
        let room = self.room(length as usize);
        let wanted = room.len();
        if memory.read(address, room) < wanted {
            return None;
        }
        self.length = self.length.saturating_add(wanted);
        Some(())
    }

    /// Appends a C string of the process's. Returns `None` if it runs into memory that cannot be read.
    pub fn push_c_string(&mut self, memory: &(impl ProcessMemory + ?Sized), mut address: u64) -> Option<()> {
        // Most strings are short, so it is read in pieces.
        const PIECE_BYTES: usize = 64;
        while self.length < N {
            let room = self.room(PIECE_BYTES);
            let length = memory.read(address, room);
            if let Some(end) = room.get(..length)?.iter().position(|&byte| byte == 0) {
                self.length = self.length.saturating_add(end);
                break;
            }
            if length < room.len() {
                return None;
            }
            self.length = self.length.saturating_add(length);
            address = address.checked_add(length as u64)?;
        }
        Some(())
    }
}

impl<const N: usize> fmt::Write for Text<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}
