//! The seam between sampling and the code that understands one runtime. Start reading at `reader.rs`.
//!
//! Internal to Tickscope, with no stable API. A signal handler may call everything here. The runtime can be at any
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
mod detection;
mod frames;
mod function;
mod labels;
mod layout;
mod memo;
mod memory;
mod reader;
mod text;
mod thread;
mod waiting;

pub use binary::{Binary, Symbol};
pub use detection::{Detection, Refusal, Version};
pub use frames::{NativeFrame, NativeStack, RawFrame, RawFrames, State, Step, StepNotes};
pub use function::{Function, Script};
pub use labels::{Labels, label_pairs};
pub use layout::{Layout, Words};
pub use memo::Memo;
pub use memory::{Fields, could_be_pointer, digest};
pub use reader::{Notes, Reader, Tables, Target};
pub use text::Text;
pub use thread::{Architecture, Thread};
pub use tickscope_wire::{LockKind, Wait, WaitState};
pub use waiting::{Holder, LockWait, SuspendedTask};
