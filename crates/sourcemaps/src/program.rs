//! The files and the memory of a profiled process. Maps come from nowhere else.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;

use tickscope_os::files::{Links, open_without_waiting};
use tickscope_os::process::{Process, ProcessMemory};

pub trait Program {
    /// Reads an ordinary file. One of more than `limit` bytes gives `FileTooLarge`.
    fn read_file(&self, path: &str, limit: usize) -> io::Result<Vec<u8>>;

    fn has_file(&self, path: &str) -> bool;

    fn read_memory(&self, addresses: Range<u64>) -> Option<Vec<u8>>;
}

impl Program for Process {
    fn read_file(&self, path: &str, limit: usize) -> io::Result<Vec<u8>> {
        let open = || {
            open_without_waiting(&self.find_file(path.as_ref()).ok_or(ErrorKind::NotFound)?, Links::Follow)
        };
        // The process may end after the file is found under its root, and then the file is found elsewhere.
        let file = open().or_else(|_| open())?;
        let length = file.metadata()?.len();
        if length > limit as u64 {
            return Err(ErrorKind::FileTooLarge.into());
        }
        let mut bytes = Vec::with_capacity(length as usize);
        file.take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn has_file(&self, path: &str) -> bool {
        self.find_file(path.as_ref()).is_some()
    }

    fn read_memory(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
        (self.open_memory()?.read(addresses.start, &mut bytes) == bytes.len()).then_some(bytes)
    }
}
