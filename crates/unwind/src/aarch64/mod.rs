//! What the unwinder knows about aarch64.

mod code;
pub mod encoding;
mod packing;
mod processor;
mod signal_frame;
mod sleeper;

pub use processor::Aarch64;
pub use sleeper::{LeafCaller, find_leaf_caller};
