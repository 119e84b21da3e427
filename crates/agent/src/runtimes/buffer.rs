//! A `Buffer` is a vector of bytes from `malloc`. It is only for a program's start-up and for the JVM's own threads.

use core::ffi::CStr;

use tickscope_probe::heap::NoSampling;

/// A buffer that has once failed to grow gives no contents.
pub struct Buffer {
    start: *mut u8,
    length: usize,
    capacity: usize,
    has_failed: bool,
    _no_sampling: NoSampling,
}

impl Buffer {
    pub fn new() -> Self {
        Self {
            start: core::ptr::null_mut(),
            length: 0,
            capacity: 0,
            has_failed: false,
            _no_sampling: NoSampling::begin(),
        }
    }

    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut buffer = Self::new();
        for part in parts {
            buffer.put(part);
        }
        buffer
    }

    pub fn put(&mut self, bytes: &[u8]) {
        let needed = self.length.saturating_add(bytes.len());
        // SAFETY: the memory is null or from `realloc`, and is written only within its capacity.
        unsafe {
            if needed >= self.capacity {
                let capacity = needed.saturating_mul(2).max(256);
                let grown = libc::realloc(self.start.cast(), capacity);
                if grown.is_null() {
                    self.has_failed = true;
                    return;
                }
                (self.start, self.capacity) = (grown.cast(), capacity);
            }
            self.start.add(self.length).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        self.length = needed;
    }

    pub fn put_decimal(&mut self, number: u32) {
        for place in (0..=number.checked_ilog10().unwrap_or(0)).rev() {
            self.put(&[b'0' | (number.checked_div(10_u32.pow(place)).unwrap_or(0) % 10) as u8]);
        }
    }

    /// Appends a varint, as in a recording.
    pub fn put_number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.put(&[number as u8 | 0x80]);
            number >>= 7;
        }
        self.put(&[number as u8]);
    }

    /// Appends a length and the text, as in a recording.
    pub fn put_text(&mut self, text: &[u8]) {
        self.put_number(text.len() as u64);
        self.put(text);
    }

    pub fn contents(&self) -> Option<&[u8]> {
        let start = if self.start.is_null() { core::ptr::dangling() } else { self.start.cast_const() };
        // SAFETY: so many bytes have been written.
        let bytes = unsafe { core::slice::from_raw_parts(start, self.length) };
        (!self.has_failed).then_some(bytes)
    }

    pub fn terminated(&mut self) -> Option<&CStr> {
        self.put(&[0]);
        CStr::from_bytes_until_nul(self.contents()?).ok()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it is null or from `realloc`.
        unsafe { libc::free(self.start.cast()) };
    }
}
