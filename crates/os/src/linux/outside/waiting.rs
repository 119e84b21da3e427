//! Waiting for a tracee to stop, a ring to fill or a request to come.

use std::fs::File;
use std::io::{self, Read};
use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::time::Duration;

use crate::linux::descriptor::check;

pub struct Waiter {
    /// It can be read when a tracee has stopped or ended, or we are asked to end.
    signals: File,
}

pub struct Wakening {
    /// There is something on standard input, or its end.
    pub has_input: bool,
    pub is_asked_to_end: bool,
}

impl Waiter {
    /// Call it before any thread is started.
    pub fn new() -> io::Result<Self> {
        // SAFETY: zeros are an empty signal set, every pointer is to a local or null, and the descriptor is new.
        unsafe {
            let mut signals = zeroed();
            for signal in [libc::SIGCHLD, libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
                libc::sigaddset(&mut signals, signal);
            }
            // Signals that were blocked for our parent's sake end us as usual.
            libc::sigprocmask(libc::SIG_SETMASK, &signals, std::ptr::null_mut());
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            let descriptor = check(libc::signalfd(-1, &signals, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
            Ok(Self { signals: File::from_raw_fd(descriptor) })
        }
    }

    pub fn wait(&self, rings: impl Iterator<Item = RawFd>, timeout: Duration) -> Wakening {
        let all = [libc::STDIN_FILENO, self.signals.as_raw_fd()].into_iter().chain(rings);
        let mut polled = Vec::from_iter(all.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }));
        let timeout =
            libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
        // SAFETY: the list is given with its length, and the timeout is a local.
        unsafe { libc::ppoll(polled.as_mut_ptr(), polled.len() as _, &timeout, std::ptr::null()) };
        // A `signalfd_siginfo` begins with the signal's number.
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        let has_signal = polled[1].revents != 0 && (&self.signals).read(&mut info).is_ok();
        let is_asked_to_end = has_signal && !info.starts_with(&libc::SIGCHLD.to_ne_bytes());
        Wakening { has_input: polled[0].revents != 0, is_asked_to_end }
    }
}

/// Leaves the terminal's session, so that Ctrl-Z cannot stop us while a tracee waits. Also takes all the descriptors that
/// we may have, since each thread needs one for each processor.
pub fn leave_session() {
    // SAFETY: the pointers are to a local, for which zeros are valid.
    unsafe {
        libc::setsid();
        let mut limit: libc::rlimit = zeroed();
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
        }
    }
}
