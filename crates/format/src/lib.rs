//! Writes, reads and merges `.tks` files. docs/format.md describes the format byte by byte.
//!
//! A file is a header and then checksummed chunks of [`records`]. [`ChunkWriter`] writes one and [`Recording`] opens one.
//! Most records are kept in memory, as [`Contents`]. Samples and other [`TimedRecord`]s can be too many for that, and are
//! streamed from the file when they are wanted.
//!
//! # Adding a record or a field
//!
//! Neither changes [`VERSION`], because older readers skip the tags and the trailing fields that they do not know.
//!
//! 1. Declare it in `records/stored.rs`. A record takes the next free tag. A field goes at the end of its record, and its
//!    zero must mean what older files meant, because a missing field reads as zero.
//! 2. Read it. A record that is kept in memory needs a field in [`Contents`], and an arm in `Contents::add` that checks
//!    every index in it. A timed record goes in `timed.rs` instead.
//! 3. Copy it, with new numbers and times, where one recording is made from others: `merge/`, and `subset` in the
//!    analysis crate.
//! 4. Add a row to docs/format.md, and a new recording that uses it to `golden/`. A test fails until that is there.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

mod chunks;
mod contents;
mod deflate;
mod error;
mod field;
#[cfg(test)]
mod golden;
mod header;
pub mod limits;
mod merge;
mod reader;
pub mod records;
mod timed;

pub use chunks::{ChunkWriter, Records};
pub use contents::{Contents, Ending, StackNode};
pub use error::{Limit, ReadError};
pub use header::{MAGIC, VERSION};
pub use merge::{MergeError, Runs};
pub use reader::Recording;
pub use timed::{AllocationAt, DeltaCoder, FreeAt, MarkAt, SampleAt, SwitchAt, TimedRecord};
