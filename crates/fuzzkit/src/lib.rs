//! Gives each of our parsers a check that takes any bytes, and well-formed seeds to damage. The fuzzers in `fuzz/` and
//! this crate's property tests run the same checks. A check panics on a fault, and returns what the parser found.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

mod bytes;
pub mod code_logs;
pub mod extremes;
pub mod recording;
pub mod ring;
pub mod unwind_tables;

pub(crate) use self::bytes::to_words;
pub use self::bytes::words;
