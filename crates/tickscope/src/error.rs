//! Every call of this crate that can fail returns the [`Error`] that is defined here.

use std::borrow::Cow;
use std::{fmt, io};

use tickscope_format::ReadError;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The reason that a call failed. Its message says what to do about it.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Cow<'static, str>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or a setting is out of range.
    InvalidInput,
    /// The operating system refused something that sampling needs.
    Refused,
    /// Reading or writing a file, or writing to a writer, failed.
    Io,
    /// A file is not a recording, or was written by a later version.
    NotARecording,
    /// The session belongs to the process that this one was forked from.
    Forked,
    /// The thread to be sampled has ended.
    ThreadGone,
    /// The thread to be sampled blocks the sampling signal.
    SignalBlocked,
    /// The thread to be sampled did not answer in time.
    TimedOut,
    /// Too many samples are being taken in signal handlers at once.
    Busy,
    /// The feature is missing on this platform, or from this build of the crate.
    Unsupported,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn unsupported(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// Fails on a platform that Tickscope cannot profile.
    pub(crate) fn unless_supported() -> Result<()> {
        const MESSAGE: &str = "this platform is unsupported; Tickscope profiles on Linux with glibc or musl (x86-64 and aarch64) and on Windows (x86-64)";
        if tickscope_probe::IS_SUPPORTED { Ok(()) } else { Err(Self::unsupported(MESSAGE)) }
    }

    pub(crate) fn refused(what: &str, error: impl Into<io::Error>) -> Self {
        Self::new(
            ErrorKind::Refused,
            format!("cannot {what}: {}; check the sandbox's rules and the process's limits", error.into()),
        )
    }

    /// The error for a server or a pusher that could not start.
    #[cfg(any(feature = "serve", feature = "push"))]
    pub(crate) fn cannot(what: impl fmt::Display, error: &io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::InvalidInput => ErrorKind::InvalidInput,
            _ => ErrorKind::Refused,
        };
        Self::new(kind, format!("cannot {what}: {error}"))
    }

    pub(crate) fn io(what: impl fmt::Display, error: &io::Error) -> Self {
        Self::new(ErrorKind::Io, format!("cannot write {what}: {error}"))
    }

    pub(crate) fn unreadable(what: impl fmt::Display, error: &ReadError) -> Self {
        let kind = if matches!(error, ReadError::Io(_)) { ErrorKind::Io } else { ErrorKind::NotARecording };
        Self::new(kind, format!("cannot read {what}: {error}"))
    }

    /// Returns the kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
