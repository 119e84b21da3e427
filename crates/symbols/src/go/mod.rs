//! Names Go's functions, with their lines and inlined calls, from the tables that every Go program keeps for its runtime.
//!
//! These come before symbols and DWARF even where a file has those, so that stripping changes no name. The C code in the
//! same file is left to its own symbols and DWARF.

mod code;
mod image;
mod lines;

pub(crate) use code::GoCode;
pub(crate) use lines::GoLines;
