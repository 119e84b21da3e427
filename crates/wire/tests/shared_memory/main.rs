//! The structures in shared memory, with real atomics. `loom.rs` checks the ring with modelled ones.
#![cfg(not(loom))]

mod blocks;
mod offers;
mod ring;
