//! Moments, as samples have them.

/// A moment on the system's monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

impl Timestamp {
    /// A signal handler may call it.
    pub fn now() -> Self {
        Self(tickscope_probe::sys::now_ns())
    }

    /// From a reading of `CLOCK_MONOTONIC`, or on Windows of `QueryPerformanceCounter` in nanoseconds.
    pub const fn from_nanos(nanoseconds: u64) -> Self {
        Self(nanoseconds)
    }

    /// As a reading of that clock.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }
}
