//! The collector's side of the operating system.
#![allow(clippy::arithmetic_side_effects)]

mod activity;
mod thread_list;

use std::io;
use std::os::windows::io::AsRawHandle;
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::Duration;

pub use activity::Activity;
pub use thread_list::ThreadList;
use tickscope_wire::event::ThreadKey;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};
use windows_sys::Win32::System::Threading::{GetThreadId, SetThreadPriority, THREAD_PRIORITY_HIGHEST};

use super::suspend::Opened;
use super::{clocks, modules, ntdll, sys};
pub use crate::absent::host::*;

/// Makes samples possible.
pub fn prepare_once() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        sys::keeping_errno(|| {
            // The loader will call us for good, so the library that holds us must stay.
            let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
            // SAFETY: with that flag the name is any address in the module, and the handle goes to a temporary.
            unsafe { GetModuleHandleExW(flags, prepare_once as *const u16, &mut std::ptr::null_mut()) };
            modules::learn();
            clocks::calibrate();
            activity::learn_waits();
            crate::link::get();
        })
    });
}

/// The C library runs it, so `ExitProcess` alone does not.
pub fn at_exit(run: extern "C" fn()) {
    unsafe extern "C" {
        safe fn atexit(run: extern "C" fn()) -> i32;
    }
    atexit(run);
}

/// What the system does as the last thread ends. Exit handlers may join the caller, so it happens on a new thread.
pub fn exit_for_the_program() -> io::Result<()> {
    Helper::start(|| std::process::exit(thread_list::last_exit_code())).map(drop)
}

/// Whether the system has ended all other threads, wherever they were, as it does before it runs a library's destructors.
pub fn others_were_killed() -> bool {
    ntdll::RtlDllShutdownInProgress() != 0
}

/// The CPU time of all this process's threads, dead or alive.
pub fn process_cpu_ns(_pid: u32) -> Option<u64> {
    clocks::of_this_process()
}

/// That of the calling thread.
pub fn own_cpu_ns() -> Option<u64> {
    clocks::of_thread(sys::this_thread())
}

fn open(key: ThreadKey) -> Option<Opened> {
    Opened::new(key.tid).ok().filter(|thread| clocks::serial_of(thread.handle()) == key.serial)
}

pub(crate) fn is_alive(key: ThreadKey) -> bool {
    open(key).is_some_and(|thread| thread.is_alive())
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

/// A thread of the profiler's own.
pub struct Helper {
    pub tid: u32,
}

impl Helper {
    pub fn start(run: fn()) -> io::Result<Self> {
        let handle = thread::Builder::new().name("tickscope".into()).spawn(run)?;
        // SAFETY: the handle is open. A thread that has another suspended should not be kept waiting for a processor.
        let tid = unsafe {
            SetThreadPriority(handle.as_raw_handle(), THREAD_PRIORITY_HIGHEST);
            GetThreadId(handle.as_raw_handle())
        };
        Ok(Self { tid })
    }

    /// It does not wait: no thread can end while the caller holds the loader's lock, and our module is never unloaded.
    pub fn join(self) {}
}
