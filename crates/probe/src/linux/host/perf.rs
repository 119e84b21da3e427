//! Perf events that signal a thread after each period that it runs, if it is then in user mode.
//!
//! A signal raised in the kernel would interrupt system calls, so the kernel is always left out.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use super::super::sys;
use super::kept::Kept;
use super::{SeccompTrial, check};
use crate::Errno;
use crate::mapping::Mapping;
use crate::memory::PAGE;

const TYPE_SOFTWARE: u32 = 1;
const TASK_CLOCK: u64 = 1;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
/// From Linux 5.13.
const REMOVE_ON_EXEC: u64 = 1 << 36;
const FLAG_FD_CLOEXEC: usize = 8;
const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: i32 = 0;

/// The first published form of `perf_event_attr`, which every kernel takes.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    rest: [u64; 2],
}

/// Dropping it ends the event.
pub struct PerfEvent {
    /// A mapped page keeps the event alive without a descriptor, and is absent after a fork.
    _page: Option<Mapping>,
    /// Kept only when the allowance of locked memory has run out.
    _descriptor: Option<Kept>,
}

/// Opens events whose signals all carry one descriptor number, by which the handler knows them.
pub struct PerfOpener {
    /// Holds that number, so that nothing else in this process can have it.
    placeholder: Kept,
}

impl PerfOpener {
    /// The number is the lowest free one from `lowest_number` up, or any if the limit is below that.
    pub fn new(lowest_number: RawFd) -> io::Result<Self> {
        // A pipe's end is a file like no other, so we can tell whether the number is still ours.
        let (placeholder, _) = io::pipe()?;
        let duplicate = |lowest: RawFd| duplicate(placeholder.as_raw_fd(), lowest);
        Ok(Self { placeholder: Kept::new(duplicate(lowest_number).or_else(|_| duplicate(0))?)? })
    }

    /// The `si_fd` of the signals.
    pub fn number(&self) -> RawFd {
        self.placeholder.unchecked().as_raw_fd()
    }

    /// Finds out whether the kernel allows events at all.
    pub fn check_allowed() -> io::Result<()> {
        SeccompTrial::PerfEvent.check()?;
        Ok(open_idle_event().map(drop)?)
    }

    pub fn open(&mut self, tid: u32, period_ns: u64, signal: i32) -> io::Result<PerfEvent> {
        if !self.placeholder.is_still_ours() {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        let (event, placeholder) = (open_event(tid, period_ns)?, duplicate(self.number(), 0)?);
        let number = self.number();
        set_receiver(&event, tid, signal)?;
        // SAFETY: all three descriptors are ours.
        unsafe {
            // The kernel reports the number through which `O_ASYNC` was set.
            check(libc::dup3(event.as_raw_fd(), number, libc::O_CLOEXEC))?;
            let started = check(libc::fcntl(number, libc::F_SETFL, libc::O_ASYNC));
            check(libc::dup3(placeholder.as_raw_fd(), number, libc::O_CLOEXEC))?;
            started?;
        }
        let page = Mapping::shared(event.as_raw_fd() as usize, PAGE as usize).ok();
        Ok(PerfEvent {
            _descriptor: page.is_none().then(|| Kept::new(event.into())).transpose()?,
            _page: page,
        })
    }
}

fn duplicate(descriptor: RawFd, lowest: RawFd) -> io::Result<File> {
    // SAFETY: the result is a new descriptor, which nothing else owns.
    unsafe { check(libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, lowest)).map(|new| File::from_raw_fd(new)) }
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

/// An event on the calling thread that sends nothing.
pub(super) fn open_idle_event() -> Result<OwnedFd, Errno> {
    open_event(0, u32::MAX.into())
}

/// Thread 0 is the caller.
pub(super) fn open_event(tid: u32, period_ns: u64) -> Result<OwnedFd, Errno> {
    let open = |flags: u64| {
        let attributes = Attributes {
            kind: TYPE_SOFTWARE,
            size: size_of::<Attributes>() as u32,
            config: TASK_CLOCK,
            sample_period: period_ns,
            flags: flags | EXCLUDE_KERNEL | EXCLUDE_HYPERVISOR,
            ..Attributes::default()
        };
        let arguments =
            [&raw const attributes as usize, tid as usize, usize::MAX, usize::MAX, FLAG_FD_CLOEXEC];
        // SAFETY: `attributes` is as long as it says, and the result is a new descriptor.
        unsafe { sys::call(libc::SYS_perf_event_open, arguments).map(|fd| OwnedFd::from_raw_fd(fd as RawFd)) }
    };
    match open(REMOVE_ON_EXEC) {
        Err(Errno(libc::EINVAL)) => open(0),
        result => result,
    }
}
