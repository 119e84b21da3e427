//! Telling why a signal came, by its code and the value that it carries.

use core::ffi::c_int;

use crate::os::thread::Thread;
use crate::sink;

/// The code of a perf event's signals.
const POLL_IN: c_int = 1;
/// What the signals of an interrupter in another process carry.
pub const FROM_COLLECTOR: u64 = u64::from_le_bytes(*b"tickscop");

/// Why one of our signals came. A record is that of the thread that the signal was meant for.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    Perf,
    /// The thread's CPU timer fired, at a kernel tick.
    Timer(&'static Thread),
    /// The interrupter sent it. One in another process knows no records.
    Interrupt(Option<&'static Thread>),
    /// Another thread wants a sample on demand, or has a held signal delivered.
    Request,
}

/// The forms of `siginfo_t` that our signals take.
#[repr(C)]
pub(super) struct SignalInfo {
    signal: c_int,
    errno: c_int,
    code: c_int,
    timer_or_band: u64,
    value_or_fd: u64,
}

impl SignalInfo {
    /// `None` for a foreign signal.
    #[inline]
    pub fn cause(&self) -> Option<Cause> {
        let value = self.value_or_fd;
        match self.code {
            POLL_IN if value as i32 == sink::perf_fd() => Some(Cause::Perf),
            libc::SI_TIMER => Thread::of_signal(value).map(Cause::Timer),
            libc::SI_QUEUE if value == FROM_COLLECTOR => Some(Cause::Interrupt(None)),
            libc::SI_QUEUE if value == Thread::request_value() => Some(Cause::Request),
            libc::SI_QUEUE => Thread::of_signal(value).map(|thread| Cause::Interrupt(Some(thread))),
            _ => None,
        }
    }
}

/// Whether a signal of our number is somebody else's. A signal handler may call it.
pub fn is_foreign(info: &libc::siginfo_t) -> bool {
    // SAFETY: a `SignalInfo` is integers, and the start of a `siginfo_t`.
    unsafe { &*core::ptr::from_ref(info).cast::<SignalInfo>() }.cause().is_none()
}

/// Whether a signal with this code, and this value or descriptor, is ours. A signal handler may call it.
pub fn is_own(code: c_int, value_or_fd: u64) -> bool {
    SignalInfo { signal: 0, errno: 0, code, timer_or_band: 0, value_or_fd }.cause().is_some()
}
