//! File operations on Unix.

use std::ffi::OsStr;
use std::fs::{File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::types::{Facts, Links};

/// The mode of our files. Stacks and command lines tell a good deal about a program.
const OWNER_ONLY: u32 = 0o600;

pub fn facts(metadata: &Metadata) -> Facts {
    Facts {
        identity: [metadata.dev(), metadata.ino()],
        links: metadata.nlink(),
        owner: metadata.uid(),
        is_program: metadata.mode() & 0o111 != 0,
    }
}

pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(buffer, offset)
}

/// Opens a file for reading. A plain `open` of a pipe would wait for a writer.
pub fn open_without_waiting(path: &Path, links: Links) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | if links == Links::Refuse { libc::O_NOFOLLOW } else { 0 })
        .open(path)
}

/// Frees the space of a file's first bytes, which then read as zeros. A writer at its end notices nothing.
#[cfg(target_os = "linux")]
pub fn free_start(file: &File, length: u64) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    // The file may be open only for reading, and its name may be another file's by now.
    let file = OpenOptions::new().write(true).open(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    let length = length.try_into().map_err(io::Error::other)?;
    // SAFETY: the call takes no pointer, and the descriptor is open.
    let result = unsafe { libc::fallocate(file.as_raw_fd(), mode, 0, length) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(target_os = "linux"))]
pub fn free_start(_: &File, _length: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Creates a file that only its owner can read.
pub fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(OWNER_ONLY).open(path)
}

/// Creates a file that gives others no right that any of the `originals` denies them.
pub fn create_like(path: &Path, originals: &[Metadata]) -> io::Result<File> {
    let mode = originals.iter().fold(0o666, |mode, original| mode & (original.mode() | OWNER_ONLY));
    OpenOptions::new().write(true).create_new(true).mode(mode).open(path)
}

/// Takes from a plain file every right of others that any of the `originals` denies them.
pub fn limit_readers(file: &File, originals: &[Metadata]) -> io::Result<()> {
    let metadata = file.metadata()?;
    let mut mode = metadata.mode() & 0o777;
    for original in originals {
        // To the original, the members of another group are just others.
        let others = original.mode() & 0o007;
        let group = if original.gid() == metadata.gid() { original.mode() & 0o070 } else { others << 3 };
        mode &= 0o700 | group | others;
    }
    if metadata.is_file() { file.set_permissions(Permissions::from_mode(mode)) } else { Ok(()) }
}

pub fn make_private(file: &File) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(OWNER_ONLY))
}

pub fn this_user() -> Option<u32> {
    Path::new("/proc/self").metadata().ok().map(|process| process.uid())
}

/// An id that differs for every machine and boot.
pub fn this_boot() -> Option<Vec<u8>> {
    std::fs::read("/proc/sys/kernel/random/boot_id").ok()
}
