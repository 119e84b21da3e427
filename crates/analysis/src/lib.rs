//! Turning a recording into numbers: call trees, tables, comparisons, annotated code and the quality of a profile.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

#[cfg(feature = "annotate")]
pub mod annotate;
pub mod code_table;
pub mod diff;
pub mod model;
pub mod quality;
mod ranks;
pub mod sources;
mod subset;
pub mod tree;

pub use subset::subset;
