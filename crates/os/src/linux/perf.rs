//! The system calls for perf events that signal a thread after each period that it runs, if it is then in user mode.
//!
//! A signal raised in the kernel would interrupt system calls, so the kernel is always left out.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use tickscope_probe::{Errno, sys};

use super::descriptor::check;

pub(super) const TYPE_SOFTWARE: u32 = 1;
pub(super) const TASK_CLOCK: u64 = 1;
pub(super) const EXCLUDE_KERNEL: u64 = 1 << 5;
pub(super) const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
/// From Linux 5.13.
const REMOVE_ON_EXEC: u64 = 1 << 36;
const FLAG_FD_CLOEXEC: usize = 8;
const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: i32 = 0;

/// `perf_event_attr`, as of Linux 4.1.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct Attributes {
    pub kind: u32,
    pub size: u32,
    pub config: u64,
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub wakeup: u32,
    pub unused: [u32; 7],
    pub user_registers: u64,
    pub user_stack_bytes: u32,
    pub clock: libc::clockid_t,
    pub rest: [u64; 2],
}

impl Attributes {
    /// Thread 0 is the caller. Without a `cpu`, the event follows the thread everywhere.
    pub fn open(self, tid: u32, cpu: Option<usize>) -> Result<OwnedFd, Errno> {
        let attributes = Self { size: size_of::<Self>() as u32, ..self };
        let cpu = cpu.unwrap_or(usize::MAX);
        let arguments = [&raw const attributes as usize, tid as usize, cpu, usize::MAX, FLAG_FD_CLOEXEC];
        // SAFETY: `attributes` is as long as it says, and the result is a new descriptor.
        unsafe { sys::call(libc::SYS_perf_event_open, arguments).map(|fd| OwnedFd::from_raw_fd(fd as RawFd)) }
    }
}

/// Says where the event's signals go, once it has `O_ASYNC`.
pub(super) fn set_receiver(event: &OwnedFd, tid: u32, signal: i32) -> io::Result<()> {
    let owner = [F_OWNER_TID, tid as i32];
    // SAFETY: the descriptor is ours, and `owner` is an `f_owner_ex`.
    unsafe {
        check(libc::fcntl(event.as_raw_fd(), F_SETOWN_EX, owner.as_ptr()))?;
        check(libc::fcntl(event.as_raw_fd(), F_SETSIG, signal)).map(drop)
    }
}

/// Opens an event on the calling thread that sends nothing.
pub(super) fn open_idle_event() -> Result<OwnedFd, Errno> {
    open_event(0, u32::MAX.into())
}

/// Opens an event that counts a thread's CPU time. Thread 0 is the caller.
pub(super) fn open_event(tid: u32, period_ns: u64) -> Result<OwnedFd, Errno> {
    let open = |flags: u64| {
        let attributes = Attributes {
            kind: TYPE_SOFTWARE,
            config: TASK_CLOCK,
            sample_period: period_ns,
            flags: flags | EXCLUDE_KERNEL | EXCLUDE_HYPERVISOR,
            ..Attributes::default()
        };
        attributes.open(tid, None)
    };
    match open(REMOVE_ON_EXEC) {
        Err(Errno(libc::EINVAL)) => open(0),
        result => result,
    }
}
