//! The collector's side of the operating system. None of this is for signal handlers.

#![allow(clippy::arithmetic_side_effects)]

mod activity;
mod code_log;
mod helper;
mod kept;
mod library;
mod listener;
mod perf;
mod perf_pool;
mod seccomp_trial;
mod thread_list;
mod unforked;
mod unit_costs;

use std::io;

pub use activity::{Activity, Mark};
pub use code_log::{Marker, create_code_log, perf_map_folder};
pub use helper::{Helper, exit_for_the_program, wait, without_signals};
pub use library::{
    at_exit, check_timers_allowed, claim_signal, in_forked_children, is_privileged, prepare_once,
    process_name,
};
pub use listener::{Arrival, Listener, RemoteArena};
pub use perf::PerfOpener;
pub use perf_pool::PerfPool;
pub use seccomp_trial::SeccompTrial;
pub use thread_list::ThreadList;
pub use unforked::Unforked;
pub use unit_costs::UnitCosts;

use super::sys;
use super::timer;
use crate::Errno;

impl From<Errno> for io::Error {
    fn from(Errno(code): Errno) -> Self {
        Self::from_raw_os_error(code)
    }
}

/// The CPU time of all a process's threads, dead or alive. `None` once the process has been reaped.
pub fn process_cpu_ns(pid: u32) -> Option<u64> {
    sys::clock_ns(timer::process_clock(pid)).ok()
}

/// The CPU time of a thread of this process.
fn thread_cpu_ns(tid: u32) -> Option<u64> {
    timer::read_clocks(tid).ok().map(|clocks| clocks.exact)
}

/// That of the calling thread.
pub fn own_cpu_ns() -> Option<u64> {
    sys::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID).ok()
}

/// Asks that the calling thread's sleeps end on time, and not up to 50 µs late.
pub fn sleep_precisely() {
    // SAFETY: it takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1) };
}

/// Turns libc's -1 into its error.
fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Exit handlers run with all threads alive.
#[inline]
pub fn others_were_killed() -> bool {
    false
}

/// `None` once the thread's locals have been dropped.
#[inline]
pub fn with_local<T, R>(key: &'static std::thread::LocalKey<T>, work: impl FnOnce(&T) -> R) -> Option<R> {
    key.try_with(work).ok()
}
