//! The word that shared memory is made of. Under `--cfg loom` it is the model checker's.

#[cfg(not(loom))]
pub use core::sync::atomic::AtomicU64;
#[cfg(loom)]
pub use loom::sync::atomic::AtomicU64;
