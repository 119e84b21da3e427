//! Naming the code of runtimes that do not link Tickscope.
//!
//! [`LogReader`] reads a perf map, a jitdump or a low-level log. [`name_from_source`] finds the name of a function that
//! its interpreter knows only by its place.
//!
//! Internal to Tickscope, with no stable API. Logs come torn, stale and wrong, and any address may be garbage.

#![forbid(unsafe_code)]

mod code_log;
mod file_binary;
mod little_endian;
mod source_names;

pub use self::code_log::{Dialect, LogEvent, LogFormat, LogReader};
pub use self::file_binary::FileBinary;
pub use self::source_names::name_from_source;
