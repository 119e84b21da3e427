//! Reading the frames of unmodified interpreters, and merging them with the native stack.
//!
//! Each interpreter has a folder with a [`Reader`], and a row in `readers.rs`. Start reading at `reader.rs`, and then at
//! [`Capture`], which runs the readers for one sample.
//!
//! Internal to Tickscope, with no stable API. A signal handler may call everything here. The interpreter can be at any
//! instruction, so every pointer may be garbage and every chain may be a cycle.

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

mod binary;
mod capture;
mod frames;
mod interpreter;
mod layout;
mod memory;
mod names;
mod prefetch;
mod reader;
mod readers;
mod text;
mod thread;

mod lua;
mod luajit;
mod perl;
mod php;
mod python;
mod ruby;

pub use binary::{Binary, Symbol};
pub use capture::{Capture, Definitions, MAX_INTERPRETERS, Placed, Workspace};
pub use frames::{NativeFrame, NativeStack, RawFrame, RawFrames};
pub use interpreter::Interpreter;
pub use layout::{Layout, Words};
pub use lua::LuaDefinition;
pub use memory::{Fields, could_be_pointer, digest};
pub use prefetch::{BLOCK_BYTES, BlockCache, Gather, Prefetching};
pub use reader::{Detection, Function, Notes, Reader, Refusal, Target, Version};
pub use readers::Language;
pub use text::Text;
pub use thread::{Architecture, Thread};
