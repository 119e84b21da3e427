//! Reading the CPU time of processes and threads, and keeping the collector's sleeps on time.

use tickscope_probe::{sys, timer};

/// The CPU time of all a process's threads, dead or alive. `None` once the process has been reaped.
pub fn process_cpu_ns(pid: u32) -> Option<u64> {
    // The id of the process's exact clock, from the kernel's `posix-timers_types.h`. Any other process may read it.
    const EXACT: libc::clockid_t = 2;
    sys::clock_ns((!pid << 3) as libc::clockid_t | EXACT).ok()
}

/// The CPU time of a thread of this process.
pub(super) fn thread_cpu_ns(tid: u32) -> Option<u64> {
    timer::read_clocks(tid).ok().map(|clocks| clocks.exact)
}

/// The CPU time of the calling thread.
pub fn own_cpu_ns() -> Option<u64> {
    sys::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID).ok()
}

/// Asks that the calling thread's sleeps end on time, and not up to 50 µs late.
pub fn sleep_precisely() {
    // SAFETY: it takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1) };
}
