//! What the unwinder knows about x86-64.

mod code;
mod instruction;
mod look_ahead;
mod packing;
mod pe;
mod processor;

pub use pe::PeTables;
pub use processor::X86_64;
