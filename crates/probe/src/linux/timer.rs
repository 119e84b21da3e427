//! A thread's CPU clocks, and the timer that fires on each kernel tick that the thread is running.

use core::sync::atomic::AtomicU64;

use super::sys;
use crate::errno::Errno;

/// The length of the kernel tick, once the probe has been prepared.
pub(super) static KERNEL_TICK_NS: AtomicU64 = AtomicU64::new(0);

// The low bits of a CPU clock's id, from the kernel's `posix-timers_types.h`.
const RAW_TOTAL: i32 = 0;
const RAW_USER: i32 = 1;
const EXACT: i32 = 2;
const PER_THREAD: i32 = 4;

/// A thread's CPU clocks, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Clocks {
    /// User time, in whole kernel ticks.
    pub raw_user: u64,
    /// User and kernel time, in whole kernel ticks.
    pub raw_total: u64,
    pub exact: u64,
}

/// The id of one of a thread's clocks. Thread 0 is the caller.
fn thread_clock(tid: u32, kind: i32) -> libc::clockid_t {
    (!tid << 3) as i32 | PER_THREAD | kind
}

/// Thread 0 is the caller.
pub fn read_clocks(tid: u32) -> Result<Clocks, Errno> {
    let read = |kind: i32| sys::clock_ns(thread_clock(tid, kind));
    Ok(Clocks { raw_user: read(RAW_USER)?, raw_total: read(RAW_TOTAL)?, exact: read(EXACT)? })
}

/// The kernel's `sigevent`.
#[repr(C)]
struct Notification {
    value: u64,
    signal: i32,
    how: i32,
    tid: u32,
    padding: [u32; 11],
}

/// Makes a timer that will send `signal`, carrying `value`, to a thread of this process.
pub fn create(tid: u32, signal: i32, value: u64) -> Result<u32, Errno> {
    let notification = Notification { value, signal, how: libc::SIGEV_THREAD_ID, tid, padding: [0; 11] };
    let mut timer = 0_u32;
    let arguments =
        [thread_clock(tid, RAW_TOTAL) as usize, &raw const notification as usize, &raw mut timer as usize];
    // SAFETY: both pointers are to what the kernel expects.
    unsafe { sys::call(libc::SYS_timer_create, arguments) }?;
    Ok(timer)
}

/// Makes the timer due at the first kernel tick after the raw clock read `raw_total`, and at each one after that.
pub(crate) fn start(timer: u32, raw_total: u64) -> Result<(), Errno> {
    let time = |ns: u64| libc::timespec {
        tv_sec: (ns / 1_000_000_000) as i64,
        tv_nsec: (ns % 1_000_000_000) as i64,
    };
    // No kernel's tick is shorter than the interval.
    let setting =
        libc::itimerspec { it_interval: time(1_000_000), it_value: time(raw_total.saturating_add(1)) };
    let arguments = [timer as usize, libc::TIMER_ABSTIME as usize, &raw const setting as usize, 0];
    // SAFETY: `setting` is readable.
    unsafe { sys::call(libc::SYS_timer_settime, arguments) }.map(drop)
}

pub(crate) fn delete(timer: u32) {
    // SAFETY: it takes no pointer.
    let _ = unsafe { sys::call(libc::SYS_timer_delete, [timer as usize]) };
}
