//! Making the files through which perf learns of generated code.

use std::ffi::CStr;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tickscope_probe::sys;

use super::descriptor::check;

/// The only folder in which perf looks for a map.
pub fn perf_map_folder() -> PathBuf {
    "/tmp".into()
}

/// Whether a file was last written before this process began.
fn is_stale(file: &File) -> Option<bool> {
    let status = std::fs::read_to_string("/proc/self/stat").ok()?;
    // Field 22, in hundredths of a second since the machine started. The name before it can hold spaces.
    let began_ns = status.rsplit_once(") ")?.1.split(' ').nth(19)?.parse::<u64>().ok()? * 10_000_000;
    let lived_ns = sys::clock_ns(libc::CLOCK_BOOTTIME).ok()?.saturating_sub(began_ns);
    Some(file.metadata().ok()?.modified().ok()?.elapsed().ok()?.as_nanos() > lived_ns.into())
}

/// Opens a log for appending, and empties it. A perf map is shared with any other JIT in the process, so it is emptied
/// only if it is an earlier process's.
pub fn create_code_log(path: &Path, is_shared: bool) -> io::Result<File> {
    let refused = || io::Error::other("it is a link or belongs to another user; remove it");
    let opened = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path);
    let file =
        opened.map_err(|error| if error.raw_os_error() == Some(libc::ELOOP) { refused() } else { error })?;
    let metadata = file.metadata()?;
    // SAFETY: it has no arguments and cannot fail.
    if !metadata.is_file() || metadata.nlink() != 1 || metadata.uid() != unsafe { libc::geteuid() } {
        return Err(refused());
    }
    if !is_shared || is_stale(&file) == Some(true) {
        file.set_len(0)?;
    }
    Ok(file)
}

/// A mapping of a file's first page as code, which makes perf record its name.
pub struct PerfMarker(usize);

impl PerfMarker {
    pub fn of_file(path: &Path) -> Option<Self> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        Self::map(&OpenOptions::new().read(true).custom_flags(flags).open(path).ok()?)
    }

    /// Maps a file in memory that has this name.
    pub fn named(name: &CStr) -> Option<Self> {
        // SAFETY: the name is a C string, and the descriptor is new.
        let file =
            unsafe { File::from_raw_fd(check(libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC)).ok()?) };
        Self::map(&file)
    }

    fn map(file: &File) -> Option<Self> {
        let protection = libc::PROT_READ | libc::PROT_EXEC;
        // SAFETY: the kernel picks the address, and nothing reads the page.
        let address = unsafe {
            libc::mmap(std::ptr::null_mut(), 1, protection, libc::MAP_PRIVATE, file.as_raw_fd(), 0)
        };
        (address != libc::MAP_FAILED).then(|| Self(address as usize))
    }
}

impl Drop for PerfMarker {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.0 as *mut _, 1) };
    }
}
