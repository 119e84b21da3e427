//! The part of Tickscope that runs inside the profiled process: threads, timers and the signal handler.
//!
//! Internal to Tickscope, with no stable API. Outside the `host` module nothing here takes a lock,
//! allocates or panics; each public function says whether a signal handler may call it.

#![cfg_attr(not(any(test, feature = "host")), no_std)]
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

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("Tickscope runs on x86-64 Linux only");

pub mod context;
mod gaps;
mod guest;
pub mod hints;
mod linux;
mod meter;
mod seq_cell;

pub use linux::*;
