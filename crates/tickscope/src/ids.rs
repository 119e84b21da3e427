//! Samples refer to isolates and threads by these ids.

use std::num::NonZeroU64;

use tickscope_probe::sys;

/// The id of an isolate. No other isolate of the process gets the same id, even after this one has shut down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct IsolateId(NonZeroU64);

impl IsolateId {
    pub(crate) const MAX: Self = Self(NonZeroU64::MAX);

    /// Converts a number from [`as_raw`](Self::as_raw) back to an id. Zero gives `None`.
    pub const fn from_raw(id: u64) -> Option<Self> {
        match NonZeroU64::new(id) {
            Some(id) => Some(Self(id)),
            None => None,
        }
    }

    /// Returns the id as a number, which is never zero.
    pub const fn as_raw(self) -> u64 {
        self.0.get()
    }
}

/// The operating system's number for a thread of this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId(u64);

impl ThreadId {
    /// Returns the id of the calling thread. A signal handler may call this.
    pub fn current() -> Self {
        Self(sys::tid().into())
    }

    /// Makes an id from the number that `gettid` or `GetCurrentThreadId` gives.
    pub const fn from_raw(id: u64) -> Self {
        Self(id)
    }

    /// Returns the number that `gettid` or `GetCurrentThreadId` gives for the thread.
    pub const fn as_raw(self) -> u64 {
        self.0
    }
}
