//! What only Linux has, for the other platforms: an agent, forks, signals and perf.

pub(crate) mod agent {
    use crate::block::Block;
    use crate::context::Context;
    use crate::link::Table;

    pub fn find() -> Option<&'static Table> {
        None
    }

    pub extern "C" fn context_offset() -> usize {
        0
    }

    pub fn share_contexts(_: &Table) {}

    #[inline]
    pub fn context<'a>() -> &'a Context {
        &Block::current().context
    }
}

pub mod signal {
    pub const FROM_COLLECTOR: u64 = 0;

    pub fn number() -> i32 {
        0
    }
}

/// A walk runs on the stack of the thread that makes it.
pub(crate) const STACK_BYTES: usize = 0;
pub(crate) const GUARD_BYTES: usize = 4096;

/// # Safety
///
/// It has no requirements here.
#[inline]
pub(crate) unsafe fn run_on_stack(_: *mut u8, work: &mut impl FnMut()) {
    work();
}

#[inline]
pub(crate) fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    work()
}

pub(crate) mod pages {
    pub fn keep_from_children(_: usize, _: usize) {}

    pub fn wipe_in_children(_: usize) {}

    /// # Safety
    ///
    /// It has no requirements here.
    pub unsafe fn guard(_: usize) {}
}

/// There is no agent to look for.
#[macro_export]
macro_rules! at_load {
    ($function:expr) => {
        const _: extern "C" fn() = $function;
    };
}

pub(crate) mod host {
    use std::collections::HashSet;
    use std::ffi::CStr;
    use std::fs::File;
    use std::io;
    use std::net::TcpListener;
    use std::path::{Path, PathBuf};

    use tickscope_wire::Counter;
    use tickscope_wire::event::{ThreadKey, TimerChoice};

    use crate::Errno;

    impl From<Errno> for io::Error {
        fn from(Errno(code): Errno) -> Self {
            Self::from_raw_os_error(code)
        }
    }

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

    pub fn claim_signal() -> io::Result<()> {
        crate::host::prepare_once();
        Ok(())
    }

    /// With MinGW, reading a thread-local clears the thread's last error.
    #[inline]
    pub fn with_local<T, R>(key: &'static std::thread::LocalKey<T>, work: impl FnOnce(&T) -> R) -> Option<R> {
        crate::sys::keeping_errno(|| key.try_with(work).ok())
    }

    pub fn sleep_precisely() {}

    pub fn is_privileged() -> bool {
        false
    }

    pub fn process_name() -> String {
        std::env::current_exe()
            .unwrap_or_default()
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    pub fn perf_map_folder() -> PathBuf {
        std::env::temp_dir()
    }

    pub fn create_code_log(path: &Path, _is_shared: bool) -> io::Result<File> {
        File::create(path)
    }

    pub enum Marker {}

    impl Marker {
        pub fn of_file(_: &Path) -> Option<Self> {
            None
        }

        pub fn named(_: &CStr) -> Option<Self> {
            None
        }
    }

    pub struct Unforked;

    impl Unforked {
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

    /// With no events to open, it only knows which threads there are.
    pub struct PerfPool(HashSet<ThreadKey>);

    impl PerfPool {
        pub fn new(_pid: u32, _own_pid: u32, _signal: i32) -> Self {
            Self(HashSet::new())
        }

        pub fn add(&mut self, key: ThreadKey, _wants_timer: bool) -> u32 {
            self.0.insert(key);
            key.tid
        }

        pub fn choose(&mut self, _: TimerChoice, _: impl FnMut(Counter)) {}

        pub fn open_due(&mut self, _: Option<&mut PerfOpener>, _period_ns: u64, _: impl FnMut(Counter)) {}

        pub fn sweep(&mut self) -> Vec<ThreadKey> {
            self.0.extract_if(|&key| !crate::host::is_alive(key)).collect()
        }

        pub fn clear(&mut self) {
            self.0.clear();
        }
    }

    /// No thread is known to be still asleep, so the interrupter visits each in every round of wall time.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Mark {}
}
