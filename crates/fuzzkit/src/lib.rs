//! For each of our parsers, a check that takes any bytes, and well-formed seeds to damage. The fuzzers in `fuzz/` and
//! this crate's property tests run the same checks. A check panics on a fault, and returns what the parser found.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

pub mod code_logs;
pub mod extremes;
pub mod recording;
pub mod ring;
pub mod unwind_tables;

pub fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// Bytes that are left over are dropped.
fn to_words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}
