//! Samples and events are timed on the system's monotonic clock.

/// A moment on the system's monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

impl Timestamp {
    /// Returns the current time. A signal handler may call this.
    pub fn now() -> Self {
        Self(tickscope_probe::sys::now_ns())
    }

    /// Makes a timestamp from a reading of `CLOCK_MONOTONIC`, or on Windows of `QueryPerformanceCounter` in
    /// nanoseconds.
    pub const fn from_nanos(nanoseconds: u64) -> Self {
        Self(nanoseconds)
    }

    /// Returns the clock's reading in nanoseconds, as [`from_nanos`](Self::from_nanos) takes it.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }
}
