//! Turns errors and panics into statuses, and keeps each thread's last message.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use library::ErrorKind;

use crate::strings::c_string;

/// The header's version: the major number times a million, plus the minor times a thousand, plus the patch.
pub const TICKSCOPE_VERSION: u32 = 1000;

/// The outcome of a call. Later versions can add more statuses.
pub type tickscope_status = i32;

pub const TICKSCOPE_OK: tickscope_status = 0;
/// A pointer is null, a struct's size is wrong, or a value is out of range.
pub const TICKSCOPE_INVALID_ARGUMENT: tickscope_status = 1;
/// A handle is zero, has been freed, or was never given out.
pub const TICKSCOPE_STALE_HANDLE: tickscope_status = 2;
/// The operating system refused something that sampling needs.
pub const TICKSCOPE_REFUSED: tickscope_status = 3;
/// A file or a write callback failed.
pub const TICKSCOPE_IO: tickscope_status = 4;
/// A file is not a recording, or was written by a later version.
pub const TICKSCOPE_NOT_A_RECORDING: tickscope_status = 5;
/// The session belongs to the process that this one was forked from.
pub const TICKSCOPE_FORKED: tickscope_status = 6;
/// The thread to be sampled has ended.
pub const TICKSCOPE_THREAD_GONE: tickscope_status = 7;
/// The thread to be sampled blocks the sampling signal.
pub const TICKSCOPE_SIGNAL_BLOCKED: tickscope_status = 8;
/// The thread to be sampled did not answer in time.
pub const TICKSCOPE_TIMED_OUT: tickscope_status = 9;
/// Too many samples are being taken in signal handlers at once.
pub const TICKSCOPE_BUSY: tickscope_status = 10;
/// Tickscope itself has a fault.
pub const TICKSCOPE_INTERNAL: tickscope_status = 11;
/// The feature is missing on this platform, or from this build of the library.
pub const TICKSCOPE_UNSUPPORTED: tickscope_status = 12;

/// The status that a failed call returns, and its message for `tickscope_last_error`.
pub struct Failure(pub tickscope_status, pub Cow<'static, str>);

pub type Outcome<T = ()> = Result<T, Failure>;

pub fn invalid(message: impl Into<Cow<'static, str>>) -> Failure {
    Failure(TICKSCOPE_INVALID_ARGUMENT, message.into())
}

pub fn status_of(error: &library::Error) -> tickscope_status {
    match error.kind() {
        ErrorKind::InvalidInput => TICKSCOPE_INVALID_ARGUMENT,
        ErrorKind::Refused => TICKSCOPE_REFUSED,
        ErrorKind::Io => TICKSCOPE_IO,
        ErrorKind::NotARecording => TICKSCOPE_NOT_A_RECORDING,
        ErrorKind::Forked => TICKSCOPE_FORKED,
        ErrorKind::ThreadGone => TICKSCOPE_THREAD_GONE,
        ErrorKind::SignalBlocked => TICKSCOPE_SIGNAL_BLOCKED,
        ErrorKind::TimedOut => TICKSCOPE_TIMED_OUT,
        ErrorKind::Unsupported => TICKSCOPE_UNSUPPORTED,
        ErrorKind::Busy => TICKSCOPE_BUSY,
        _ => TICKSCOPE_INTERNAL,
    }
}

impl From<library::Error> for Failure {
    fn from(error: library::Error) -> Self {
        Self(status_of(&error), error.to_string().into())
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs a call's body, so that no panic reaches C.
#[inline]
pub fn guarded(body: impl FnOnce() -> Outcome) -> tickscope_status {
    let Failure(status, message) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return TICKSCOPE_OK,
        Ok(Err(failure)) => failure,
        Err(_) => Failure(TICKSCOPE_INTERNAL, "Tickscope has a fault; please report it".into()),
    };
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

/// Returns the message of this thread's last failure. It is never null, and is valid until the thread's next failure.
/// The functions that a signal handler may call do not change the message.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Returns a few words that describe a status, and never null. A signal handler may call this.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_status_text(status: tickscope_status) -> *const c_char {
    let text = match status {
        TICKSCOPE_OK => c"success",
        TICKSCOPE_INVALID_ARGUMENT => c"invalid argument",
        TICKSCOPE_STALE_HANDLE => c"stale handle",
        TICKSCOPE_REFUSED => c"refused by the operating system",
        TICKSCOPE_IO => c"input or output failed",
        TICKSCOPE_NOT_A_RECORDING => c"not a recording that this version reads",
        TICKSCOPE_FORKED => c"the session belongs to the parent process",
        TICKSCOPE_THREAD_GONE => c"the thread has ended",
        TICKSCOPE_SIGNAL_BLOCKED => c"the thread blocks the sampling signal",
        TICKSCOPE_TIMED_OUT => c"timed out",
        TICKSCOPE_BUSY => c"too many samples at once",
        TICKSCOPE_INTERNAL => c"internal fault",
        TICKSCOPE_UNSUPPORTED => c"not on this platform or in this build",
        _ => c"unknown status",
    };
    text.as_ptr()
}

/// Returns the library's version, in the form of `TICKSCOPE_VERSION`. A signal handler may call this.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_version() -> u32 {
    TICKSCOPE_VERSION
}
