//! The reasons why a recording can be refused.

use std::{fmt, io};

use super::header::VERSION;

/// A limit that a recording has passed. The `limits` module has the numbers and the messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// A stack has too many frames.
    Depth,
    /// The names of one stack are too long.
    StackNames,
    /// What is built from the file is out of proportion to its size.
    Expansion,
    /// So are its stacks, when each is written out in full.
    FullStacks,
}

/// Why a recording could not be read.
#[derive(Debug)]
pub enum ReadError {
    Io(io::Error),
    NotARecording,
    NewerVersion(u32),
    /// The file ends, or is damaged, before its first record.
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
