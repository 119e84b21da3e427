//! Naming the code of runtimes that do not link Tickscope.
//!
//! A runtime that writes a perf map, a jitdump or a low-level log needs only [`LogReader`]. One whose own structures have
//! to be read has a module here that implements [`Runtime`], and a line in [`all`].
//!
//! Internal to Tickscope, with no stable API. Logs come torn, stale and wrong, and any address may be garbage.

#![forbid(unsafe_code)]

mod code_log;
mod hotspot;
mod little_endian;
mod runtime;
mod source_names;

pub use self::code_log::{Dialect, LogEvent, LogFormat, LogReader};
pub use self::runtime::{CodeSink, Malformed, Runtime, SharedMemory};
pub use self::source_names::name_from_source;

/// One of each runtime, for a new process. Each does nothing until the agent sends a notice that is meant for it.
pub fn all() -> Vec<Box<dyn Runtime>> {
    vec![Box::<hotspot::HotSpot>::default()]
}
