//! Sampling from inside: the probe in each process walks its own stacks, and writes them into shared memory.
//!
//! The two engines differ in how they find processes and threads. For the rest, both use an `Intake`.

mod arena_reader;
mod audit;
mod classes;
mod code_logs;
mod debug_frames;
mod embedded;
mod gdb_jit;
mod intake;
mod interpreters;
mod interrupter;
mod outside_samples;
mod pace;
mod regions;
mod thread_keys;
mod thread_search;
mod title;
mod waits;

cfg_if::cfg_if! {
    if #[cfg(all(
        feature = "sleepers",
        target_os = "linux",
        any(target_env = "gnu", target_env = "musl"),
        target_pointer_width = "64",
        target_endian = "little",
        any(target_arch = "x86_64", target_arch = "aarch64")
    ))] {
        #[cfg(feature = "record")]
        pub mod record;
        use tickscope_outside::OwnSleepers;
    } else {
        mod no_sleepers;
        use no_sleepers::OwnSleepers;
    }
}

pub use arena_reader::{ArenaEvent, ArenaReader};
pub use embedded::{EmbeddedEngine, EmbeddedSettings, Refusal};
