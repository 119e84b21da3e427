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

/// Makes this process fit to be the sampler. Call it before any thread is started.
pub fn become_sampler() {
    /// With a second thread, each growth of the table of descriptors would take a grace period of the kernel's.
    const EARLY_DESCRIPTORS: u64 = 1 << 15;
    // SAFETY: the name is a C string, the other pointers are to a local for which zeros are valid, and the descriptor is new.
    unsafe {
        // Ctrl-Z must not stop us while a tracee waits, and `pkill -9 tickscope` should leave us to let go in good order.
        libc::setsid();
        libc::prctl(libc::PR_SET_NAME, c"tks-sampler".as_ptr());
        // Each thread needs a descriptor for each processor.
        let mut limit: libc::rlimit = zeroed();
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
            let highest = limit.rlim_max.min(EARLY_DESCRIPTORS) as i32 - 1;
            libc::close(libc::fcntl(libc::STDIN_FILENO, libc::F_DUPFD, highest));
        }
    }
}
