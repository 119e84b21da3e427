//! The part of Tickscope that runs inside the profiled process: threads, timers and the signal handler.
//!
//! Internal to Tickscope, with no stable API. Nothing on the signal path or the allocator's takes a lock, allocates or
//! panics; each public function says whether a signal handler may call it.
//!
//! The files at this level serve every platform. They reach the operating system only through `os`, and the processor
//! only through `arch`. `unsupported/` is the shortest list of what a port has to provide.
//!
//! On Linux, a signal arrives in `linux/signal/dispatch.rs`. Then `linux/handler.rs` weighs the sample and takes a lane
//! from `sink.rs`, `capture.rs` walks the stack, and `stacks.rs` writes it into the lane's ring.

#![cfg_attr(
    all(
        target_os = "linux",
        any(target_env = "gnu", target_env = "musl"),
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(any(test, feature = "std"))
    ),
    no_std
)]
#![cfg_attr(
    not(all(
        target_os = "linux",
        any(target_env = "gnu", target_env = "musl"),
        any(target_arch = "x86_64", target_arch = "aarch64")
    )),
    allow(dead_code, reason = "some of what is shared serves only signals and forks")
)]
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

#[macro_use]
mod block_symbol;

cfg_if::cfg_if! {
    if #[cfg(all(
        target_os = "linux",
        any(target_env = "gnu", target_env = "musl"),
        target_pointer_width = "64",
        target_endian = "little",
        any(target_arch = "x86_64", target_arch = "aarch64")
    ))] {
        #[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
        #[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
        mod arch;
        #[path = "linux/mod.rs"]
        mod os;
    } else if #[cfg(all(windows, target_arch = "x86_64"))] {
        mod absent;
        #[path = "arch/x86_64.rs"]
        mod arch;
        #[path = "windows/mod.rs"]
        mod os;
    } else {
        mod absent;
        #[path = "unsupported/arch.rs"]
        mod arch;
        #[path = "unsupported/mod.rs"]
        mod os;
    }
}

mod address_space;
mod announce;
mod block;
mod capture;
mod code_map;
pub mod context;
mod errno;
mod frame_layouts;
mod frameless;
pub mod generated;
mod guest;
pub mod heap;
pub mod interpreters;
pub mod link;
mod mapping;
mod memory;
mod notices;
mod repeats;
mod retry;
mod seq_cell;
mod sink;
mod stacks;
mod window;

pub use arch::{code_position, stack_position};
pub use capture::{Captured, RequestError, sample_here};
pub use errno::Errno;
pub use mapping::Mapping;
pub use notices::{mark, switch_isolate, try_notice_writer};
pub use os::*;
pub use seq_cell::SeqCell;
pub use sink::{MAX_SHARE, Sink, count, is_sampling, perf_fd, with_arena};
