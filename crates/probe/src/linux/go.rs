//! Sharing a process with Go's runtime.
//!
//! Go stops its goroutines with `SIGURG`, and sends no second one until the first has been handled. So it waits for ever if
//! one is lost, as when the kernel merges it with ours. It also changes its threads' masks without libc.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::modules::{self, Library};

/// The type of the note that holds a Go program's build id.
const NT_GO_BUILD_ID: u32 = 4;

static HANDLES_OUR_SIGNAL: AtomicBool = AtomicBool::new(false);

/// Whether a library holds Go's runtime. `-buildid=` leaves the note out, and only cgo exports the function.
pub fn is_in(library: &Library<'_>) -> bool {
    library.has_note(b"Go\0\0", NT_GO_BUILD_ID) || library.definition(c"_cgo_topofstack").is_some()
}

/// Whether the process has Go's runtime. It takes the loader's lock, so it is not for signal handlers.
pub fn is_loaded() -> bool {
    Library::find(|library| is_in(&library).then_some(())).is_some()
}

/// Notes whether an action for our signal is Go's. It takes the loader's lock, but only for one with Go's flags.
pub fn note_action(action: &libc::sigaction) {
    const FLAGS: i32 = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
    if action.sa_flags & FLAGS == FLAGS
        && !modules::lock_may_be_lost()
        && Library::find(|library| library.holds(action.sa_sigaction).then(|| is_in(&library))) == Some(true)
    {
        HANDLES_OUR_SIGNAL.store(true, Relaxed);
    }
}

/// Whether Go has installed a handler for our signal. From then on only the kernel knows which threads block it.
/// A signal handler may call it.
#[inline]
pub fn handles_our_signal() -> bool {
    HANDLES_OUR_SIGNAL.load(Relaxed)
}
