//! Keeping a descriptor open inside a program that may close it, and use its number for something else.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;

use crate::files::facts;

/// Turns libc's -1 into its error.
pub(super) fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A file that is closed only if its descriptor still refers to it.
pub(super) struct CheckedFile {
    file: ManuallyDrop<File>,
    identity: [u64; 2],
}

fn identity(file: &File) -> io::Result<[u64; 2]> {
    file.metadata().map(|metadata| facts(&metadata).identity)
}

impl CheckedFile {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { identity: identity(&file)?, file: ManuallyDrop::new(file) })
    }

    /// The descriptor, which may be another file's by now. Reading at an offset harms no file.
    pub fn unchecked(&self) -> &File {
        &self.file
    }

    pub fn is_still_ours(&self) -> bool {
        identity(&self.file).is_ok_and(|now| now == self.identity)
    }
}

impl Drop for CheckedFile {
    fn drop(&mut self) {
        if self.is_still_ours() {
            // SAFETY: the file is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
