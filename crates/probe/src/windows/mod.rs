//! The probe on Windows. It has no signals: a thread is sampled by another, which suspends it.

pub mod clocks;
mod image;
mod memory;
pub mod modules;
pub mod new_threads;
mod ntdll;
pub(crate) mod pages;
mod session_sample;
mod setup;
mod suspend;
pub mod sys;
mod thread;

pub use memory::checked_copy;
pub(crate) use memory::{copy_code, copy_data};
pub use session_sample::{SessionState, sample_for_session};
pub use setup::prepare;
pub use suspend::{ThreadHandle, sample_context, sample_thread};
pub use thread::attach_this_thread;
pub(crate) use thread::{OfThread, Thread, Walked, thread_block};

pub use crate::absent::signal;
pub(crate) use crate::absent::{GUARD_BYTES, STACK_BYTES, agent, run_on_stack, with_signals_blocked};

pub const IS_SUPPORTED: bool = true;
/// Whether there is any engine but the interrupter.
pub const HAS_TIMERS: bool = false;
