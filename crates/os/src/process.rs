//! Looking at a process from outside, through its folder in `/proc`.
//!
//! Every question can go unanswered: the process may be gone or hidden from us, and other systems have no such folder.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use tickscope_unwind::ProcessMemory;

use crate::files::{facts, read_at};

pub struct Process {
    folder: PathBuf,
}

impl Process {
    pub fn new(pid: u32) -> Self {
        Self { folder: format!("/proc/{pid}").into() }
    }

    pub fn current() -> Self {
        Self { folder: "/proc/self".into() }
    }

    /// The id of the user that it runs as.
    pub fn owner(&self) -> Option<u32> {
        Some(facts(&self.folder.metadata().ok()?).owner)
    }

    pub fn working_folder(&self) -> Option<PathBuf> {
        self.folder.join("cwd").read_link().ok()
    }

    /// The memory that held its arguments when it began, which it may have written over.
    pub fn command_line(&self) -> Option<Vec<u8>> {
        std::fs::read(self.folder.join("cmdline")).ok()
    }

    /// A path by which we reach the process's program, even if that has been deleted.
    pub fn executable(&self) -> PathBuf {
        self.folder.join("exe")
    }

    /// A path by which root reaches the file of one mapping, even if that has been deleted.
    pub fn mapped_file(&self, addresses: &Range<u64>) -> PathBuf {
        self.folder.join(format!("map_files/{:x}-{:x}", addresses.start, addresses.end))
    }

    /// A path by which other processes reach one of this process's open files.
    pub fn open_file(&self, descriptor: i32) -> PathBuf {
        self.folder.join(format!("fd/{descriptor}"))
    }

    /// A path by which we reach what the process calls `path`: it may have a root or mounts of its own.
    /// `None` for a relative path.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        match path.strip_prefix("/proc/self") {
            Ok(rest) => Some(self.folder.join(rest)),
            Err(_) => Some(self.folder.join("root").join(path.strip_prefix("/").ok()?)),
        }
    }

    /// A path by which we reach that file of the process's, if it is an ordinary file. Once the process has gone, the
    /// file is looked for among our own.
    pub fn find_file(&self, path: &Path) -> Option<PathBuf> {
        let found = self.resolve(path).filter(|path| path.is_file());
        let is_gone = || !self.folder.join("root").is_dir();
        found.or_else(|| (path.is_absolute() && is_gone() && path.is_file()).then(|| path.into()))
    }

    /// Whether it has ended and nobody has waited for it. `None` if it is gone, or hidden from us.
    pub fn is_zombie(&self) -> Option<bool> {
        let status = std::fs::read(self.folder.join("status")).ok()?;
        let has_line = |wanted: &[u8]| status.split(|&byte| byte == b'\n').any(|line| line == wanted);
        // A process whose main thread has exited shows as a zombie while its other threads run on.
        Some(has_line(b"State:\tZ (zombie)") && has_line(b"Threads:\t1"))
    }

    pub fn is_running(&self) -> bool {
        self.is_zombie() == Some(false)
    }

    pub fn open_memory_to_write(&self) -> Option<WritableMemory> {
        File::options().write(true).open(self.folder.join("mem")).ok().map(WritableMemory)
    }

    pub fn open_memory(&self) -> Option<RemoteMemory> {
        File::open(self.folder.join("mem")).ok().map(RemoteMemory)
    }
}

/// The memory of the program that a process was running when this was opened.
pub struct RemoteMemory(File);

impl RemoteMemory {
    /// Whether the process has exited or run another program, even if nobody has waited for it.
    pub fn is_gone(&self) -> bool {
        // Reading address zero gives an error for as long as there is any memory, and after that no bytes.
        matches!(read_at(&self.0, &mut [0], 0), Ok(0))
    }
}

impl ProcessMemory for RemoteMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        read_at(&self.0, buffer, address).unwrap_or(0)
    }
}

/// Like [`RemoteMemory`], it never reaches a later program of the process.
pub struct WritableMemory(File);

impl WritableMemory {
    pub fn write_word(&mut self, address: u64, value: u64) -> std::io::Result<()> {
        self.0.seek(SeekFrom::Start(address))?;
        self.0.write_all(&value.to_ne_bytes())
    }
}

/// Reads each page of a process once, and answers from that copy from then on.
pub struct Paged<'a> {
    memory: &'a RemoteMemory,
    /// A page that cannot be read is empty.
    pages: RefCell<HashMap<u64, Vec<u8>>>,
}

impl<'a> Paged<'a> {
    const PAGE: u64 = 4096;

    pub fn new(memory: &'a RemoteMemory) -> Self {
        Self { memory, pages: RefCell::default() }
    }
}

impl ProcessMemory for Paged<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let (mut pages, mut filled) = (self.pages.borrow_mut(), 0);
        while filled < buffer.len() {
            let next = address.wrapping_add(filled as u64);
            let page = pages.entry(next / Self::PAGE).or_insert_with(|| {
                let mut page = vec![0; Self::PAGE as usize];
                let length = self.memory.read(next - next % Self::PAGE, &mut page);
                page.truncate(length);
                page
            });
            let Some(bytes @ [_, ..]) = page.get((next % Self::PAGE) as usize..) else { break };
            let length = bytes.len().min(buffer.len() - filled);
            buffer[filled..filled + length].copy_from_slice(&bytes[..length]);
            filled += length;
        }
        filled
    }
}
