//! What Rust's start-up changes about a process, noted before it does so that the program can have it back.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static PIPE_SIGNAL_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static STREAM_WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = note;

extern "C" fn note() {
    // SAFETY: both calls only ask, and zeros are a valid `sigaction`.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        PIPE_SIGNAL_WAS_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
        for (stream, closed) in (0..).zip(&STREAM_WAS_CLOSED) {
            closed.store(libc::fcntl(stream, libc::F_GETFD) < 0, Relaxed);
        }
    }
}

/// # Safety
///
/// The caller is a child between `fork` and `exec`.
pub unsafe fn restore() {
    // SAFETY: both calls are safe after a fork, and nothing will use the streams before the `exec`.
    unsafe {
        libc::signal(
            libc::SIGPIPE,
            if PIPE_SIGNAL_WAS_IGNORED.load(Relaxed) { libc::SIG_IGN } else { libc::SIG_DFL },
        );
        for (stream, closed) in (0..).zip(&STREAM_WAS_CLOSED) {
            if closed.load(Relaxed) {
                libc::close(stream);
            }
        }
    }
}
