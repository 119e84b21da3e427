//! What the probe and the collector share: the arena, its rings and the records in them.
//!
//! Internal to Tickscope, with no stable API. Both ends always come from the same build.
//! A signal handler may call everything here.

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

mod arena;
mod atomic;
pub mod blocks;
mod counter;
pub mod dart;
pub mod event;
mod fingerprint;
mod frame;
pub mod gdb_jit;
mod guest_events;
mod handshake;
mod heap_events;
pub mod interpreters;
mod mark;
mod obstacle;
mod packing;
pub mod ring;
pub mod rule_lists;
mod settings;
mod wait;

pub use arena::{Arena, ArenaLayout};
pub use counter::Counter;
pub use fingerprint::{PE_HEADER_BYTES, fingerprint, pe_fingerprint};
pub use handshake::{Hello, Invitation};
pub use obstacle::Obstacle;
pub use settings::Settings;
pub use wait::{LockKind, Wait, WaitState};
