//! Starting perf events whose signals the probe's handler knows for its own.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use tickscope_probe::Mapping;

use super::descriptor::{CheckedFile, check};
use super::perf::{open_event, open_idle_event, set_receiver};
use super::seccomp_trial::SeccompTrial;

/// A running event. Dropping this ends it.
pub struct PerfEvent {
    /// A mapped page keeps the event alive without a descriptor, and is absent after a fork.
    _page: Option<Mapping>,
    /// The descriptor stays open only when the allowance of locked memory has run out.
    _descriptor: Option<CheckedFile>,
}

/// Opens events whose signals all carry one descriptor number, by which the handler knows them.
pub struct PerfOpener {
    /// Holds that number, so that nothing else in this process can have it.
    placeholder: CheckedFile,
}

impl PerfOpener {
    /// The number is the lowest free one from `lowest_number` up, or any if the limit is below that.
    pub fn new(lowest_number: RawFd) -> io::Result<Self> {
        // A pipe's end is a file like no other, so we can tell whether the number is still ours.
        let (placeholder, _) = io::pipe()?;
        let duplicate = |lowest: RawFd| duplicate(placeholder.as_raw_fd(), lowest);
        Ok(Self { placeholder: CheckedFile::new(duplicate(lowest_number).or_else(|_| duplicate(0))?)? })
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
        let event = open_event(tid, period_ns)?;
        let placeholder = duplicate(self.number(), 0)?;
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
        // The kernel rounds the length up to a page.
        match Mapping::shared(event.as_raw_fd() as usize, 4096) {
            Ok(page) => Ok(PerfEvent { _page: Some(page), _descriptor: None }),
            Err(_) => Ok(PerfEvent { _page: None, _descriptor: Some(CheckedFile::new(event.into())?) }),
        }
    }
}

fn duplicate(descriptor: RawFd, lowest: RawFd) -> io::Result<File> {
    // SAFETY: the result is a new descriptor, which nothing else owns.
    unsafe { check(libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, lowest)).map(|new| File::from_raw_fd(new)) }
}
