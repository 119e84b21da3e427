//! Exports the functions that put spans, instants and counters on the timeline.

use std::ffi::c_char;

use library::{Counter, Marker, SpanStart};

use crate::arguments::{deliver, text};
use crate::status::{guarded, tickscope_status};

/// A kind of event on the timeline, such as a collection or a compilation.
pub type tickscope_marker = u32;

/// A number that is drawn over time, such as the size of a heap. Each process has one value of each counter.
pub type tickscope_counter = u32;

/// Makes a marker, which is never freed. The same name gives the same marker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_marker_new(
    name: *const c_char,
    out: *mut tickscope_marker,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe { deliver(out, || Ok(Marker::new(&text(name, "name")?).as_raw())) })
}

/// Begins a span, and returns the `start` for `tickscope_span_end`. One that begins while nothing is being recorded is
/// left out.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_span_begin() -> u64 {
    SpanStart::now().as_raw()
}

/// Records a span on this thread, from `start` until now.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_span_end(marker: tickscope_marker, start: u64) {
    Marker::from_raw(marker).span_since(SpanStart::from_raw(start));
}

/// Records that the event has happened on this thread just now.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_instant(marker: tickscope_marker) {
    Marker::from_raw(marker).instant();
}

/// Makes a counter, which is never freed. The same name gives the same counter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_counter_new(
    name: *const c_char,
    out: *mut tickscope_counter,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe { deliver(out, || Ok(Counter::new(&text(name, "name")?).as_raw())) })
}

/// Records the counter's value from now on.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_counter_set(counter: tickscope_counter, value: i64) {
    Counter::from_raw(counter).set(value);
}
