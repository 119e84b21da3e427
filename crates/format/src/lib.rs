//! The `.tks` file. docs/format.md describes it byte by byte.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

mod chunks;
mod contents;
mod deflate;
mod entries;
mod field;
#[cfg(test)]
mod golden;
pub mod limits;
mod merge;
mod reader;
pub mod records;

use std::{fmt, io};

pub use chunks::Records;
pub use chunks::{ChunkWriter, MAGIC, VERSION};
pub use contents::{Contents, Ending, StackNode};
pub use entries::DeltaCoder;
pub use entries::{AllocationAt, FreeAt, SampleAt, SwitchAt, TimedRecord};
pub use limits::Limit;
pub use merge::{MergeError, Runs};
pub use reader::Recording;

/// Why a recording could not be read.
#[derive(Debug)]
pub enum ReadError {
    Io(io::Error),
    NotARecording,
    NewerVersion(u32),
    /// It ends, or is damaged, before its first record.
    NoStart,
    PastLimit(Limit),
}

impl fmt::Display for ReadError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(out),
            Self::NotARecording => {
                out.write_str("it is not a Tickscope recording; make one with `tickscope record`")
            }
            Self::NewerVersion(version) => {
                write!(
                    out,
                    "it has format version {version} and this Tickscope reads up to {VERSION}; upgrade Tickscope"
                )
            }
            Self::PastLimit(limit) => write!(out, "{limit}; record it again, with a smaller depth"),
            Self::NoStart => {
                out.write_str("it is cut short or damaged before its first record; copy or record it again")
            }
        }
    }
}

impl std::error::Error for ReadError {}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
