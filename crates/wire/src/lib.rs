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
pub mod blocks;
mod counter;
pub mod event;
mod frame;
mod handshake;
mod obstacle;
pub mod ring;
pub mod runtimes;
mod settings;

pub use arena::{Arena, Geometry};
pub use counter::Counter;
pub use handshake::{Hello, Invitation};
pub use obstacle::Obstacle;
pub use settings::Settings;

#[cfg(not(loom))]
use core::sync::atomic::AtomicU64;
#[cfg(loom)]
use loom::sync::atomic::AtomicU64;

/// A quick hash for telling files and modules apart. It does not resist forgery.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// From the signature of a Windows image up to the end of its seventh directory.
pub const PE_HEADER_BYTES: usize = 192;

/// Of the file header, which has the time of linking, and of the directories. The loader changes neither.
/// `None` unless they are a 64-bit image's.
pub fn pe_fingerprint(headers: &[u8; PE_HEADER_BYTES]) -> Option<u64> {
    (headers.starts_with(b"PE\0\0") && headers.get(24..26)? == b"\x0b\x02")
        .then_some(fingerprint(headers.get(..24)?) ^ fingerprint(headers.get(136..)?))
}
