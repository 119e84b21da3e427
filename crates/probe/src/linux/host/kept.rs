//! A descriptor that is kept in a process that may close it and use its number for something else.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::unix::fs::MetadataExt;

pub(super) struct Kept {
    file: ManuallyDrop<File>,
    identity: (u64, u64),
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl Kept {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { identity: identity(&file)?, file: ManuallyDrop::new(file) })
    }

    /// For reading at an offset, which harms no file.
    pub fn unchecked(&self) -> &File {
        &self.file
    }

    pub fn is_still_ours(&self) -> bool {
        identity(&self.file).is_ok_and(|now| now == self.identity)
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if self.is_still_ours() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
