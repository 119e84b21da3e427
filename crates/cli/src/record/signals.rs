//! The signals that `record` takes in the program's place.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};
use std::time::Duration;

use libc::{
    SIGABRT, SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGIO, SIGPROF, SIGPWR, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
    SIGVTALRM, SIGWINCH, SIGXFSZ,
};

/// Whoever sends us one of these, or a real-time signal, means the program.
const PASSED_ON: [i32; 13] = [
    SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGWINCH,
    SIGIO, SIGPWR,
];
/// With `SIGXFSZ` blocked, a write past the limit is an error like any other.
const OUR_OWN: [i32; 2] = [SIGCHLD, SIGXFSZ];

#[derive(Clone, Copy)]
pub struct Received {
    pub number: i32,
    /// Zero for the kernel.
    pub sender: u32,
    /// What `sigqueue` sent with it.
    pub value: Option<u64>,
}

impl Received {
    pub fn is_for_the_program(&self) -> bool {
        !OUR_OWN.contains(&self.number)
    }

    pub fn asks_to_stop(&self) -> bool {
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&self.number)
    }
}

/// What a process would have inherited, had we not caught any signal.
#[derive(Clone, Copy)]
pub struct Inheritance {
    mask: libc::sigset_t,
    on_child: libc::sighandler_t,
}

impl Inheritance {
    /// A child between `fork` and `exec` may call it.
    pub fn restore(&self) {
        // SAFETY: both are what this process began with.
        unsafe {
            libc::signal(SIGCHLD, self.on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &self.mask, std::ptr::null_mut());
        }
    }
}

pub struct SignalQueue {
    file: File,
    pub inheritance: Inheritance,
}

impl SignalQueue {
    /// Call it before any thread is started.
    pub fn catch() -> io::Result<Self> {
        // SAFETY: zeros are an empty signal set, every pointer is to a local, and the descriptor is new.
        unsafe {
            let (mut caught, mut mask) = std::mem::zeroed();
            for signal in PASSED_ON.into_iter().chain(OUR_OWN).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()) {
                libc::sigaddset(&mut caught, signal);
            }
            libc::sigprocmask(libc::SIG_BLOCK, &caught, &mut mask);
            // If it is ignored, the kernel throws exit statuses away.
            let on_child = libc::signal(SIGCHLD, libc::SIG_DFL);
            match libc::signalfd(-1, &caught, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                ..0 => Err(io::Error::last_os_error()),
                file => {
                    Ok(Self { file: File::from_raw_fd(file), inheritance: Inheritance { mask, on_child } })
                }
            }
        }
    }

    /// Returns whether a signal is there before the time is up, and before one of `wakers` can be read.
    pub fn wait(&self, timeout: Duration, wakers: &[BorrowedFd<'_>]) -> bool {
        let descriptors = [self.file.as_raw_fd()].into_iter().chain(wakers.iter().map(AsRawFd::as_raw_fd));
        let mut watched =
            Vec::from_iter(descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }));
        let timeout =
            libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
        // SAFETY: both pointers are to locals, and the list is given with its length.
        unsafe { libc::ppoll(watched.as_mut_ptr(), watched.len() as _, &timeout, std::ptr::null()) };
        watched[0].revents != 0
    }

    pub fn next(&self) -> Option<Received> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        (&self.file).read_exact(&mut bytes).ok()?;
        // SAFETY: the structure is all integers.
        let info = unsafe { bytes.as_ptr().cast::<libc::signalfd_siginfo>().read_unaligned() };
        let value = (info.ssi_code == libc::SI_QUEUE).then_some(info.ssi_ptr);
        Some(Received { number: info.ssi_signo as i32, sender: info.ssi_pid, value })
    }
}

/// Ends this process as the program ended, so that a shell, `make` or a supervisor sees the same. It returns only in the
/// first process of a container, which the kernel shields from its own signals.
pub fn die_of(signal: i32) {
    // SAFETY: zeros are an empty signal set, and every pointer is to a local or null.
    unsafe {
        // A core dump of ours could take the place of the program's.
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        let mut only = std::mem::zeroed();
        libc::sigaddset(&mut only, signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
        libc::raise(signal);
    }
}
