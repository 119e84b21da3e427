//! This crate turns a recording into numbers: call trees, tables, comparisons and annotated code.
//!
//! It is built in layers, and each uses only those before it:
//!
//! 1. The single files `totals`, `metric`, `ranks`, `code_table`, `traverse`, `stage` and `sources` are the base.
//! 2. `quality` says how far a recording can be trusted.
//! 3. `model` resolves a recording's addresses and sums its samples, which gives a `Profile`.
//! 4. `tree` merges a profile's stacks by function, line, thread and so on.
//! 5. `diff` compares two profiles, `annotate` lists a function's instructions, and `subset` cuts a recording down.
//!
//! A new metric starts in `metric.rs`. The crate is internal to Tickscope, and has no stable API.

#![forbid(unsafe_code)]

#[cfg(feature = "annotate")]
pub mod annotate;
pub mod code_table;
pub mod diff;
mod estimate;
pub mod metric;
pub mod model;
pub mod quality;
mod ranks;
pub mod sources;
mod stable_names;
pub mod stage;
mod subset;
pub mod totals;
mod traverse;
pub mod tree;

pub use subset::subset;
