//! Stand-ins, on the other platforms, for what only Linux has: forks, signals, CPU timers and perf.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use tickscope_probe::sys;

/// # Safety
///
/// It has no requirements here.
pub unsafe fn in_forked_children(_: unsafe extern "C" fn()) {}

pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    start()
}

pub fn check_timers_allowed() -> io::Result<()> {
    Ok(())
}

/// With MinGW, reading a thread-local clears the thread's last error.
#[inline]
pub fn with_local<T, R>(key: &'static std::thread::LocalKey<T>, work: impl FnOnce(&T) -> R) -> Option<R> {
    sys::keeping_errno(|| key.try_with(work).ok())
}

pub fn sleep_precisely() {}

pub fn drops_locals_only_at_exit() -> bool {
    false
}

pub fn spare_unsampled_main_thread() {}

pub fn is_privileged() -> bool {
    false
}

pub fn vdso_start() -> Option<u64> {
    None
}

pub fn process_name() -> String {
    std::env::current_exe().unwrap_or_default().file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn perf_map_folder() -> PathBuf {
    std::env::temp_dir()
}

pub fn create_code_log(path: &Path, _is_shared: bool) -> io::Result<File> {
    File::create(path)
}

pub enum PerfMarker {}

impl PerfMarker {
    pub fn of_file(_: &Path) -> Option<Self> {
        None
    }

    pub fn named(_: &CStr) -> Option<Self> {
        None
    }
}

pub struct CloseOnFork;

impl CloseOnFork {
    pub fn new(_: &TcpListener) -> Self {
        Self
    }
}

pub enum PerfOpener {}

impl PerfOpener {
    pub fn new(_lowest_number: i32) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn check_allowed() -> io::Result<()> {
        Self::new(0).map(drop)
    }

    pub fn number(&self) -> i32 {
        match *self {}
    }
}

/// There is never a value. No thread is known to be still asleep, so the interrupter visits each in every round of wall time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchedulerTotals {}
