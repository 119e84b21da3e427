//! The agent is the probe as a preloaded library. It has a constructor, in `startup`, and a few *interposers*: functions
//! that have the names of libc's, and so are called in their place.
//!
//! Internal to Tickscope. `record` asks for samples by an *invitation* in the environment. Without one, every
//! interposer passes straight through.

#![cfg(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
#![cfg_attr(feature = "freestanding", no_std)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]
#![allow(
    clippy::missing_safety_doc,
    reason = "each interposer has the contract of the function that it replaces"
)]

mod arch;
mod binding;
mod dart;
mod exec;
mod fork_gate;
mod generated;
mod handover;
#[cfg(feature = "heap")]
mod heap;
mod interpreters;
mod invitation;
mod libraries;
mod memory_locks;
mod sandbox;
mod signals;
mod startup;
mod support;
mod threads;
mod vfork_child;

#[cfg(feature = "freestanding")]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: `abort` has no requirements.
    unsafe { libc::abort() }
}

/// The personality routine. `core` is built for unwinding and can refer to one, but no frame of ours needs cleaning up.
#[cfg(feature = "freestanding")]
extern "C" fn continue_unwinding() -> core::ffi::c_int {
    const URC_CONTINUE_UNWIND: core::ffi::c_int = 8;
    URC_CONTINUE_UNWIND
}

// The symbol is hidden, so that it stands in for no Rust program's own.
#[cfg(feature = "freestanding")]
core::arch::global_asm!(
    ".weak rust_eh_personality",
    ".hidden rust_eh_personality",
    ".set rust_eh_personality, {}",
    sym continue_unwinding,
);
