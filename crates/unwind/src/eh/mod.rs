//! The unwind tables of ELF files: `.eh_frame`, and its index `.eh_frame_hdr`.

mod evaluate;
mod frame;
mod index;

pub use frame::EhTables;
pub use index::eh_frame_address;
