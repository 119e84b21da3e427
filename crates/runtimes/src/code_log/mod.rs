//! Reads code logs: the files in which a runtime lists the code that it generates.
//!
//! These files come torn, stale and wrong, and are read while they grow. A [`LogReader`] takes their bytes and yields
//! [`LogEvent`] events. To add a format, implement `parser::Parser` in a module of its own, and add it to [`LogFormat`].

mod event;
mod jitdump;
mod ll_log;
mod names;
mod parser;
mod perf_map;
mod reader;

pub use self::event::LogEvent;
pub use self::names::Dialect;
pub use self::reader::{LogFormat, LogReader};
