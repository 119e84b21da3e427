//! What the unwinder knows about aarch64.

mod code;
mod packing;
mod processor;

pub use processor::Aarch64;
