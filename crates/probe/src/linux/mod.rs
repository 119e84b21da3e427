//! The probe on Linux, where each thread samples itself in a signal handler.

#[cfg_attr(target_arch = "x86_64", path = "abi/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "abi/aarch64.rs")]
mod abi;
pub(crate) mod agent;
pub mod executable;
pub mod footprint;
pub mod go;
mod handler;
mod handler_state;
pub mod handover;
pub mod held;
mod held_slot;
pub(crate) mod memory;
mod meter;
pub mod modules;
mod owner;
pub(crate) mod pages;
mod request;
mod setup;
pub mod signal;
pub(crate) mod stack;
#[cfg_attr(target_env = "gnu", path = "stack_tops/glibc.rs")]
#[cfg_attr(target_env = "musl", path = "stack_tops/musl.rs")]
mod stack_tops;
mod switching;
pub mod sys;
pub(crate) mod thread;
pub mod timer;
pub(crate) mod tls;
#[cfg_attr(target_arch = "x86_64", path = "ucontext/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "ucontext/aarch64.rs")]
mod ucontext;
pub(crate) mod walk_stack;

pub use abi::thread_pointer;
pub use handover::Route;
pub use memory::{OwnMemory, checked_copy, forgo_kernel_copies, kernel_copies};
pub use owner::is_owner_process;
pub use pages::{commit, reserve};
pub use request::{sample_context, sample_thread};
pub use setup::{after_fork, learn_clock, prepare, withdraw};
pub use signal::install::install;
pub use thread::Thread;

pub const IS_SUPPORTED: bool = true;
/// Whether there is any engine but the interrupter.
pub const HAS_TIMERS: bool = true;
