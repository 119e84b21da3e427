//! Running a thread of the profiler's own in the profiled process.

use std::io;
use std::os::windows::io::AsRawHandle;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use tickscope_probe::sys;
use windows_sys::Win32::System::Threading::{GetThreadId, SetThreadPriority, THREAD_PRIORITY_HIGHEST};

use super::thread_list;

/// Exits, as the system does when the last thread ends. Exit handlers may join the caller, so it happens on a new thread.
pub fn exit_for_the_program() -> io::Result<()> {
    ProfilerThread::start(|| std::process::exit(thread_list::last_exit_code())).map(drop)
}

/// Lets go of the lock until the time is up, or perhaps until `changed` is notified.
pub fn wait<'a, T>(
    changed: &Condvar,
    mutex: &'a Mutex<T>,
    guard: MutexGuard<'a, T>,
    time: Duration,
) -> MutexGuard<'a, T> {
    // A timeout is rounded to the system's tick. `sleep` has a finer timer, and leaves that tick as the program has it.
    if time.as_nanos() > 2 * u128::from(sys::kernel_tick_ns()) {
        return changed.wait_timeout(guard, time).unwrap_or_else(PoisonError::into_inner).0;
    }
    drop(guard);
    thread::sleep(time);
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct ProfilerThread {
    pub tid: u32,
}

impl ProfilerThread {
    pub fn start(run: fn()) -> io::Result<Self> {
        let handle = thread::Builder::new().name("tickscope".into()).spawn(run)?;
        // SAFETY: the handle is open. A thread that has another suspended should not be kept waiting for a processor.
        let tid = unsafe {
            SetThreadPriority(handle.as_raw_handle(), THREAD_PRIORITY_HIGHEST);
            GetThreadId(handle.as_raw_handle())
        };
        Ok(Self { tid })
    }

    /// Returns at once: no thread can end while the caller holds the loader's lock, and our module is never unloaded.
    pub fn join(self) {}
}
