//! What unmodified runtimes say about their code. Their files come torn, stale and wrong, and are read as they grow.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

mod code_log;
pub mod hotspot;
pub mod java;
mod little_endian;

pub use self::code_log::{Dialect, Format, LogReader, Logged};
