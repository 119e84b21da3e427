//! Putting the embedded agent where the loader can read it.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustc_hash::FxBuildHasher;
use tickscope_os::process::Process;
use tickscope_text::reason;

use crate::failure::Failure;

const PLAIN: &[u8] = include_bytes!(concat!(env!("TICKSCOPE_AGENTS"), "/plain.so"));
const WITH_HEAP_HOOKS: &[u8] = include_bytes!(concat!(env!("TICKSCOPE_AGENTS"), "/heap.so"));
const NAME_PREFIX: &str = "libtickscope-agent-";

pub struct Agent {
    path: PathBuf,
    /// Keeps a file that exists only in memory.
    _held: Option<File>,
}

/// Whether an entry of `LD_PRELOAD` is that of an outer `tickscope record`.
pub fn is_agent(path: &[u8]) -> bool {
    path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(NAME_PREFIX.as_bytes()))
}

impl Agent {
    pub fn unpack(with_heap_hooks: bool) -> Result<Self, Failure> {
        let bytes = if with_heap_hooks { WITH_HEAP_HOOKS } else { PLAIN };
        let variable =
            |name: &str| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        // SAFETY: it has no arguments and cannot fail.
        let is_root = unsafe { libc::geteuid() } == 0;
        // A program that gives up root must still be able to read it.
        let defaults =
            [is_root.then(|| "/var/cache".into()), variable("HOME").map(|home| home.join(".cache"))];
        let caches = variable("XDG_CACHE_HOME").map_or(defaults, |cache| [Some(cache), None]);
        let cached = caches
            .into_iter()
            .flatten()
            .find_map(|cache| Self::in_folder(&cache.join("tickscope"), bytes).ok());
        cached.map_or_else(|| Self::in_memory(bytes), Ok).map_err(|error| {
            let remedy = "set XDG_CACHE_HOME to a folder of your own from which programs may run";
            Failure::new(format!("cannot unpack the library to preload: {}; {remedy}", reason(&error)))
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn in_folder(folder: &Path, bytes: &[u8]) -> io::Result<Self> {
        let unfit = || io::Error::from(io::ErrorKind::PermissionDenied);
        // SAFETY: it has no arguments and cannot fail.
        let user = unsafe { libc::geteuid() };
        // Under `sudo -E` the home is another user's, who must not get to choose our code, nor be left a folder of root's.
        let nearest = folder.ancestors().find_map(|place| place.metadata().ok()).ok_or_else(unfit)?;
        // `LD_PRELOAD` has no way to quote these.
        if nearest.uid() != user || folder.as_os_str().as_bytes().iter().any(|byte| b": $".contains(byte)) {
            return Err(unfit());
        }
        DirBuilder::new().recursive(true).mode(if user == 0 { 0o755 } else { 0o700 }).create(folder)?;
        if folder.metadata()?.mode() & 0o022 != 0 {
            return Err(unfit());
        }
        let path = folder.join(format!("{NAME_PREFIX}{:016x}.so", FxBuildHasher.hash_one(bytes)));
        if !fs::read(&path).is_ok_and(|present| present == bytes) {
            let draft = path.with_extension(format!("{}.tmp", std::process::id()));
            let mut file =
                OpenOptions::new().write(true).create(true).truncate(true).mode(0o644).open(&draft)?;
            file.write_all(bytes)
                .and_then(|()| fs::rename(&draft, &path))
                .inspect_err(|_| _ = fs::remove_file(&draft))?;
        }
        check_executable(&File::open(&path)?)?;
        Ok(Self { path, _held: None })
    }

    fn in_memory(bytes: &[u8]) -> io::Result<Self> {
        // SAFETY: the name is a C string, and the descriptor is new.
        let mut file =
            match unsafe { libc::memfd_create(c"libtickscope-agent.so".as_ptr(), libc::MFD_CLOEXEC) } {
                ..0 => return Err(io::Error::last_os_error()),
                // SAFETY: nothing else owns it.
                descriptor => unsafe { File::from_raw_fd(descriptor) },
            };
        file.write_all(bytes)?;
        let path = Process::new(std::process::id()).open_file(file.as_raw_fd());
        check_executable(&File::open(&path)?)?;
        Ok(Self { path, _held: Some(file) })
    }
}

/// Fails on a file system that is mounted `noexec`.
fn check_executable(file: &File) -> io::Result<()> {
    let protection = libc::PROT_READ | libc::PROT_EXEC;
    // SAFETY: the kernel picks the address, and the mapping is removed unused.
    unsafe {
        match libc::mmap(std::ptr::null_mut(), 1, protection, libc::MAP_PRIVATE, file.as_raw_fd(), 0) {
            libc::MAP_FAILED => return Err(io::Error::last_os_error()),
            address => libc::munmap(address, 1),
        };
    }
    Ok(())
}
