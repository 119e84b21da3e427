//! File operations on Windows, and wherever else the standard library is all that there is.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use super::types::{Facts, Links};

pub fn facts(metadata: &Metadata) -> Facts {
    let created = metadata
        .created()
        .ok()
        .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok())
        .unwrap_or_default();
    Facts {
        identity: [created.as_secs(), created.subsec_nanos().into()],
        links: 1,
        owner: 0,
        is_program: false,
    }
}

pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

#[cfg(windows)]
pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, buffer, offset)
}

#[cfg(not(windows))]
pub fn read_at(mut file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    use std::io::{Read, Seek};
    // Threads share a file's position.
    static POSITION_LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _guard = POSITION_LOCK.lock();
    file.seek(io::SeekFrom::Start(offset))?;
    file.read(buffer)
}

pub fn open_without_waiting(path: &Path, _: Links) -> io::Result<File> {
    File::open(path)
}

pub fn free_start(_: &File, _length: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Creates a file, with the rights that its folder gives.
pub fn create_private(path: &Path) -> io::Result<File> {
    File::create_new(path)
}

pub fn create_like(path: &Path, _originals: &[Metadata]) -> io::Result<File> {
    File::create_new(path)
}

pub fn limit_readers(_: &File, _originals: &[Metadata]) -> io::Result<()> {
    Ok(())
}

pub fn make_private(_: &File) -> io::Result<()> {
    Ok(())
}

pub fn this_user() -> Option<u32> {
    Some(0)
}

pub fn this_boot() -> Option<Vec<u8>> {
    None
}
