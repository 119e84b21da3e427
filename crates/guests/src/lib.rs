//! Running the readers of unmodified runtimes for one sample, and merging their frames with the native stack.
//!
//! Each runtime has a [`Reader`], and a row in `readers.rs`. Start reading at `tickscope-reader`, and then at [`Capture`].
//!
//! Internal to Tickscope, with no stable API. A signal handler may call everything here.

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(
        clippy::arithmetic_side_effects,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unwrap_used
    )
)]

mod capture;
mod definitions;
mod interpreter;
mod merge;
mod namer;
mod names;
mod output;
mod prefetch;
mod readers;
mod specific;
mod workspace;

pub use capture::Capture;
pub use definitions::Definitions;
pub use interpreter::Interpreter;
pub use merge::Placed;
pub use output::{Announced, Output};
pub use prefetch::{BLOCK_BYTES, BlockCache, Gather, Prefetching};
pub use readers::Language;
pub use specific::GlibcKeys;
pub use tickscope_interpreters::LuaDefinition;
pub use tickscope_reader::*;
pub use tickscope_vms::{GoBucket, GoCounts, GoHeap, HotSpot, V8Classes, instructions};
pub use tickscope_wire::interpreters::MAX_INTERPRETERS;
pub use workspace::Workspace;
