//! The engines of the command. [`RecordEngine`] samples each process by its agent, or from outside where it has none.

mod combined;
mod go_children;
mod memory;
mod outside;
mod preloaded;

pub use combined::{RecordEngine, RunningProcesses};
pub use memory::MemoryReader;
pub use outside::OutsideEngine;
pub use preloaded::{Outcome, PreloadedEngine, Unhosted};
