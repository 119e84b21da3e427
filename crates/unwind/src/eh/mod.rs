//! The unwind tables of ELF files: `.eh_frame`, and its index `.eh_frame_hdr`.

mod evaluate;
mod frame;
mod generated;
mod index;

pub use frame::EhTables;
pub use generated::{EhSection, FunctionEntries, FunctionEntry};
pub use index::eh_frame_address;
