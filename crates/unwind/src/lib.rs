//! A stack unwinder that takes no lock and allocates nothing.
//!
//! It chooses frame by frame: tables where there are some, and otherwise what the instructions or the frame
//! pointer say. It touches the outside only through [`Memory`], [`Modules`] and [`Guest`]. The [`Processor`] is a
//! type parameter, so every host can walk the stacks of every processor. Start reading at [`Unwinder::walk`].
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

mod aarch64;
mod buffered;
mod cache;
mod cfi;
mod debug_frame;
mod eh;
mod guest;
mod host;
mod layout;
mod memory;
mod modules;
mod process_memory;
mod process_stack;
mod processor;
mod registers;
mod rule;
mod snapshot;
mod tables;
mod walk;
mod x86_64;

pub use aarch64::{Aarch64, LeafCaller, encoding as aarch64_encoding, find_leaf_caller};
pub use buffered::Buffered;
pub use cache::{Landmarks, RuleCache};
pub use debug_frame::debug_frame_rules;
pub use eh::{EhSection, EhTables, FunctionEntries, FunctionEntry, eh_frame_address};
pub use guest::{Caller, Followed, Follower, FollowerStep, FramePlace, Guest, NoGuest};
pub use host::{Host, Registers};
pub use layout::FrameLayout;
pub use memory::{MAX_FOREIGN_FRAME, Memory, Trust};
pub use modules::{ListedModule, Module, ModuleList, Modules};
pub use process_memory::{ProcessMemory, SHAPE_BYTES};
pub use process_stack::ProcessStack;
pub use processor::{Processor, ReadCode};
pub use registers::FrameRegisters;
pub use rule::Rule;
pub use snapshot::{Region, Snapshot};
pub use tables::{Evaluated, TableSource, Tables};
pub use walk::{Repeat, SimulatedCpu, Trail, Unwinder, Walk, walk_simulated};
pub use x86_64::{PeTables, X86_64};
