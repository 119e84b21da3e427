//! The *sampler*: a process of ours that samples others from outside, and writes into arenas as a probe would.
//!
//! It gets at a thread's stack in one of three ways:
//!
//! | Way | For | In |
//! |---|---|---|
//! | A *copy* that perf has made | Native code, and time in the kernel | `copies.rs` |
//! | A *stop* by ptrace | A runtime's frames, a stack too deep for the copy, and everything where perf is refused | `seizing.rs`, `stops.rs` |
//! | Reading a sleeper where it lies | Wall time and dumps | `rounds.rs`, `sleepers.rs` |
//!
//! It is a process apart from the collector so that a stopped thread never waits for a slow disk or a suspended terminal,
//! and so that it can let go in good order when the collector is killed. Start reading at `run.rs`.
//!
//! Beside a probe it only reads sleepers, with their locks (`locks.rs`) and tasks (`tasks.rs`). The library does that
//! on its own thread (`own.rs`).
//!
//! Internal to Tickscope, with no stable API.

#![cfg(all(
    target_os = "linux",
    any(target_env = "gnu", target_env = "musl"),
    target_pointer_width = "64",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]

mod blame;
mod context;
mod copies;
mod cut_calls;
mod deadlocks;
mod exec_guard;
mod following;
mod frame_pointer;
mod go_heaps;
mod images;
mod inheritance;
mod lane;
mod leaving;
mod link_register;
mod locks;
mod memory;
mod modules;
mod own;
mod process;
mod recurring;
mod repairs;
mod rests;
mod rounds;
mod run;
mod sampler;
mod seizing;
mod sleepers;
mod spacing;
mod stalls;
mod steal;
mod stops;
mod tasks;
mod thread;
mod unread;
mod walk;

pub use own::OwnSleepers;
pub use run::run;
pub use sampler::{Options, Purpose};
