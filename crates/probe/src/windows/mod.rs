//! The probe on Windows. It has no signals: a thread is sampled by another, which suspends it.

mod image;
pub(crate) mod memory;
pub mod modules;
pub mod new_threads;
mod ntdll;
pub(crate) mod pages;
mod session_sample;
pub(crate) mod stack;
mod suspend;
pub mod sys;
pub(crate) mod thread;
pub(crate) mod tls;

pub use memory::{OwnMemory, checked_copy};
pub use ntdll::export;
pub use session_sample::sample_for_session;
pub use suspend::{ThreadHandle, sample_context, sample_thread};
pub use thread::attach_this_thread;

pub(crate) use crate::absent::{agent, walk_stack};
pub use crate::absent::{learn_clock, signal};

pub const IS_SUPPORTED: bool = true;
/// Whether there is any engine but the interrupter.
pub const HAS_TIMERS: bool = false;
