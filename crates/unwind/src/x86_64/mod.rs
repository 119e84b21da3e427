//! What the unwinder knows about x86-64.

mod code;
mod packing;
mod pe;
mod processor;

pub use pe::PeTables;
pub use processor::X86_64;
