//! Makes the C caller's output callbacks into a Rust writer.

use std::ffi::{CStr, c_char, c_void};
use std::io::{self, Write};

use crate::arguments::required;
use crate::status::Outcome;

/// A callback that writes all the bytes to `stream` and returns true, or returns false if it fails.
pub type tickscope_write =
    Option<unsafe extern "C" fn(stream: *mut c_void, bytes: *const u8, length: usize) -> bool>;

type WriteFn = unsafe extern "C" fn(*mut c_void, *const u8, usize) -> bool;
type CloseFn = unsafe extern "C" fn(*mut c_void);

/// The callbacks that open, write and close streams.
pub(crate) struct Output {
    pub open: unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void,
    pub write: WriteFn,
    pub close: Option<CloseFn>,
    /// The caller's pointer for `open`, as a number so that threads can share it.
    pub data: usize,
}

impl Output {
    pub fn open(&self, name: &CStr) -> io::Result<CallbackWriter> {
        // SAFETY: the caller gave this callback to be called with its data and a name.
        let stream = unsafe { (self.open)(self.data as *mut c_void, name.as_ptr()) };
        if stream.is_null() {
            return Err(io::Error::other("the open callback failed"));
        }
        Ok(CallbackWriter { write: self.write, stream, close: self.close })
    }
}

pub(crate) struct CallbackWriter {
    write: WriteFn,
    stream: *mut c_void,
    close: Option<CloseFn>,
}

// SAFETY: only a writer from `Output` leaves its thread, and the header says that any thread can call those callbacks.
unsafe impl Send for CallbackWriter {}

impl CallbackWriter {
    /// Writes to a stream that the caller opens and closes itself.
    pub fn new(write: tickscope_write, stream: *mut c_void) -> Outcome<Self> {
        Ok(Self { write: required(write, "write")?, stream, close: None })
    }
}

impl Write for CallbackWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: the caller gave this callback for this stream, and the bytes come with their length.
        let is_written = unsafe { (self.write)(self.stream, bytes.as_ptr(), bytes.len()) };
        if is_written { Ok(bytes.len()) } else { Err(io::Error::other("the write callback failed")) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for CallbackWriter {
    fn drop(&mut self) {
        if let Some(close) = self.close {
            // SAFETY: the caller gave this callback to be called once for each stream.
            unsafe { close(self.stream) };
        }
    }
}
