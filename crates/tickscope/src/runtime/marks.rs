//! A runtime puts spans and instants on the timeline with a [`Marker`], and values with a [`Counter`].

use tickscope_probe::heap::NoSampling;
use tickscope_probe::{self as probe, link, sys};
use tickscope_wire::event::MarkKind;

use super::thread_context::OnThisThread;
use crate::{engine, registry};

/// A kind of event on the timeline, such as a collection or a compilation. While nothing is being recorded, marking one
/// only tests two flags.
///
/// ```
/// let collection = tickscope::Marker::new("collection");
/// {
///     let _span = collection.span();
///     // Collect.
/// }
/// tickscope::Marker::new("deoptimisation").instant();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Marker(u32);

/// Records its span when dropped.
#[derive(Debug)]
#[must_use = "the span ends when the guard is dropped"]
pub struct SpanGuard(Marker, SpanStart, OnThisThread);

/// When a span began, for one that no guard can hold.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct SpanStart(u64);

/// A number that is drawn over time, such as the size of a heap. Each process has one value of each counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Counter(u32);

#[inline]
fn is_recorded() -> bool {
    probe::is_sampling() || link::up_to_date_agent().is_some()
}

/// Tells the agent and our own probe. A thread that the engine has not found yet is registered first, unless it is at work
/// for the profiler: an allocator can mark from under our locks.
fn record(name: u32, kind: MarkKind, time_ns: u64, value: i64) {
    if let Some(agent) = link::up_to_date_agent() {
        (agent.mark)(name, kind as u8, time_ns, value);
    }
    if !probe::mark(name, kind as u8, time_ns, value) && !NoSampling::is_held() {
        let _own_work = NoSampling::begin();
        engine::register_thread();
        probe::mark(name, kind as u8, time_ns, value);
    }
}

impl SpanStart {
    /// Begins a span. One that begins while nothing is being recorded is left out.
    #[inline]
    pub fn now() -> Self {
        Self(if is_recorded() { sys::now_ns() } else { 0 })
    }

    /// Converts a number from [`as_raw`](Self::as_raw) back.
    pub const fn from_raw(raw: u64) -> Self {
        Self(raw)
    }

    /// Returns the start as a number. The C API uses the same number.
    pub const fn as_raw(self) -> u64 {
        self.0
    }
}

impl Marker {
    /// Makes a marker, which is never freed. The same name gives the same marker.
    pub fn new(name: &str) -> Self {
        Self(registry::intern(vec![name.into()], 0))
    }

    /// Begins a span on this thread, which lasts until the guard is dropped.
    #[inline]
    pub fn span(self) -> SpanGuard {
        SpanGuard(self, SpanStart::now(), std::marker::PhantomData)
    }

    /// Records a span on this thread, from `start` until now.
    #[inline]
    pub fn span_since(self, start: SpanStart) {
        if start.0 != 0 {
            let now_ns = sys::now_ns();
            record(self.0, MarkKind::Span, now_ns, now_ns.saturating_sub(start.0) as i64);
        }
    }

    /// Records that the event has happened on this thread just now.
    #[inline]
    pub fn instant(self) {
        if is_recorded() {
            record(self.0, MarkKind::Instant, sys::now_ns(), 0);
        }
    }

    /// Converts a number from [`as_raw`](Self::as_raw) back to a marker. Any other number gives a marker with no name.
    pub const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    /// Returns the marker as a number. The C API uses the same number.
    pub const fn as_raw(self) -> u32 {
        self.0
    }
}

impl Drop for SpanGuard {
    #[inline]
    fn drop(&mut self) {
        self.0.span_since(self.1);
    }
}

impl Counter {
    /// Makes a counter, which is never freed. The same name gives the same counter.
    pub fn new(name: &str) -> Self {
        Self(registry::intern(vec![name.into()], 0))
    }

    /// Records the counter's value from now on.
    #[inline]
    pub fn set(self, value: i64) {
        if is_recorded() {
            record(self.0, MarkKind::Counter, sys::now_ns(), value);
        }
    }

    /// Converts a number from [`as_raw`](Self::as_raw) back to a counter. Any other number gives a counter with no name.
    pub const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    /// Returns the counter as a number. The C API uses the same number.
    pub const fn as_raw(self) -> u32 {
        self.0
    }
}
