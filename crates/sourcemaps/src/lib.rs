//! Turning places in generated JavaScript into the functions, files and lines that their authors wrote.
//!
//! A [`Rewriter`] stands between an engine and a pipeline, and has the places in samples looked up on a thread of its own.
//! There [`SourceMaps`] answers for each. `load` finds a script's map, `decode` parses it, and `fit` checks that it is not
//! stale. A map has only positions, and at best the names of identifiers, so `outline` finds the functions in the original
//! text. `attribute` then says which of those a place belongs to.
//!
//! Internal to Tickscope, with no stable API. Only the command links it. Maps come from files and from the process's
//! memory, and never from the network.

#![forbid(unsafe_code)]

mod attribute;
mod decode;
mod fit;
mod function_names;
mod held;
mod load;
mod mapper;
mod original;
mod outline;
mod program;
mod rewriter;
mod tokens;
mod types;
mod urls;
mod worker;

pub use self::mapper::{Answer, SourceMaps};
pub use self::program::Program;
pub use self::rewriter::Rewriter;
pub use self::types::OriginalCall;
