//! The probe where there is no port. Everything compiles, and nothing can be started.

mod request;
mod system;
pub(crate) mod tls;
mod walk;

pub use request::{sample_context, sample_thread};
pub use system::memory::{OwnMemory, checked_copy};
pub use system::sys;
pub(crate) use system::{memory, pages};
pub use walk::modules;
pub(crate) use walk::{stack, thread};

pub(crate) use crate::absent::{agent, walk_stack};
pub use crate::absent::{learn_clock, signal};

pub const IS_SUPPORTED: bool = false;
pub const HAS_TIMERS: bool = false;
