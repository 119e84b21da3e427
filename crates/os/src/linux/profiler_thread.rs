//! Running a thread of the profiler's own in the profiled process.
//!
//! Rust's threads take the loader's lock as they start, so one could not be started or joined from a library's constructor.

use std::ffi::c_void;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tickscope_probe::sys;

/// Reading debug information takes more than musl's default of 128 KiB.
const MIN_STACK_BYTES: usize = 2 << 20;

/// The signal mask of the program's thread that last started one of ours.
static PROGRAMS_MASK: AtomicU64 = AtomicU64::new(0);

/// Exits, as libc does when the last thread ends. Exit handlers may join the caller, so it happens on a new thread.
pub fn exit_for_the_program() -> io::Result<()> {
    fn exit() {
        sys::change_mask(libc::SIG_SETMASK, PROGRAMS_MASK.load(Acquire));
        std::process::exit(0)
    }
    ProfilerThread::spawn(exit).map(drop)
}

/// Lets go of the lock until the time is up, or perhaps until `changed` is notified.
pub fn wait<'a, T>(
    changed: &Condvar,
    _: &'a Mutex<T>,
    guard: MutexGuard<'a, T>,
    time: Duration,
) -> MutexGuard<'a, T> {
    changed.wait_timeout(guard, time).unwrap_or_else(PoisonError::into_inner).0
}

/// Calls `work` with a thread-local. `None` once the thread's locals have been dropped.
#[inline]
pub fn with_local<T, R>(key: &'static std::thread::LocalKey<T>, work: impl FnOnce(&T) -> R) -> Option<R> {
    key.try_with(work).ok()
}

/// Calls `start` so that the threads that it makes have every signal blocked.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    // The C library needs its own signals to reach every thread, or a `setuid` in the program never returns.
    let last = if cfg!(target_env = "musl") { 34 } else { 33 };
    let mask = sys::change_mask(libc::SIG_SETMASK, !(32..=last).map(sys::signal_bit).sum::<u64>());
    let started = start();
    sys::change_mask(libc::SIG_SETMASK, mask);
    started
}

pub struct ProfilerThread {
    handle: libc::pthread_t,
    pub tid: u32,
}

// SAFETY: any thread may join another. musl's handle is a pointer.
unsafe impl Send for ProfilerThread {}

impl ProfilerThread {
    /// The thread has every signal blocked, so that it never takes the program's.
    /// `run` must use no thread-local that has a destructor.
    pub fn start(run: fn()) -> io::Result<Self> {
        PROGRAMS_MASK.store(sys::change_mask(libc::SIG_BLOCK, 0), Release);
        Self::spawn(run)
    }

    fn spawn(run: fn()) -> io::Result<Self> {
        extern "C" fn begin(run: *mut c_void) -> *mut c_void {
            // SAFETY: the name is a C string, and the argument is the function from below.
            let run = unsafe {
                libc::prctl(libc::PR_SET_NAME, c"tickscope".as_ptr());
                std::mem::transmute::<*mut c_void, fn()>(run)
            };
            // A fault of ours ends the profile, and not the program.
            let _ = std::panic::catch_unwind(run);
            std::ptr::null_mut()
        }
        let (mut handle, mut clock) = (0 as libc::pthread_t, 0);
        // SAFETY: the pointers are to locals, and the thread cannot be gone before it is joined.
        let status = without_signals(|| unsafe {
            let (mut attributes, mut stack_bytes) = (std::mem::zeroed(), 0);
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_getstacksize(&attributes, &mut stack_bytes);
            libc::pthread_attr_setstacksize(&mut attributes, stack_bytes.max(MIN_STACK_BYTES));
            let status = libc::pthread_create(&mut handle, &attributes, begin, run as *mut c_void);
            libc::pthread_attr_destroy(&mut attributes);
            if status == 0 { libc::pthread_getcpuclockid(handle, &mut clock) } else { status }
        });
        if status != 0 {
            return Err(io::Error::from_raw_os_error(status));
        }
        // A thread's id is part of its clock's.
        Ok(Self { handle, tid: !(clock >> 3) as u32 })
    }

    pub fn join(self) {
        // SAFETY: the thread is ours, and is joined once.
        unsafe { libc::pthread_join(self.handle, std::ptr::null_mut()) };
    }
}
