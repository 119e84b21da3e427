//! The readers of runtimes that keep their frames on the native stack, with no unwind tables of the usual kind. Each has a
//! folder, and a row in the list of `tickscope-guests`.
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

mod go;
mod hotspot;
pub mod instructions;
mod v8;

pub use go::{Go, GoBucket, GoCounts, GoHeap};
pub use hotspot::HotSpot;
pub use v8::{V8, V8Classes};
