//! What the unwinder knows about aarch64.

mod code;
mod packing;
mod processor;
mod signal_frame;

pub use processor::Aarch64;
