//! The events that a code log holds, whatever its format.

use tickscope_format::records::CodeInfo;

/// One event of a code log. Times are on the monotonic clock, where the file has them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogEvent {
    Code {
        time_ns: Option<u64>,
        start: u64,
        length: u64,
        info: Box<CodeInfo>,
    },
    Move {
        time_ns: Option<u64>,
        from: u64,
        to: u64,
    },
    Delete {
        start: u64,
    },
    /// The events that follow happened after the next marker in perf's recording.
    Marker,
}

impl LogEvent {
    pub fn time_ns(&self) -> Option<u64> {
        match *self {
            Self::Code { time_ns, .. } | Self::Move { time_ns, .. } => time_ns,
            Self::Delete { .. } | Self::Marker => None,
        }
    }
}
