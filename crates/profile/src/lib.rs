//! Everything to the right of the rings: the collector's parts, the recording, names, trees and exporters.
//!
//! Internal to Tickscope, with no stable API. Rings and files are treated as untrusted.

#![forbid(unsafe_code)]

#[cfg(feature = "annotate")]
pub mod annotate;
pub mod code_table;
pub mod collect;
pub mod diff;
pub mod export;
pub mod files;
pub mod jit;
pub mod machine_code;
pub mod mappings;
pub mod model;
pub mod quality;
mod ranks;
pub mod recording;
pub mod runtime;
pub mod sources;
pub mod symbols;
pub mod text;
pub mod tree;

pub use tickscope_wire::Counter;
pub use tickscope_wire::event::{Frame, Source, Tags, WalkEnd};
