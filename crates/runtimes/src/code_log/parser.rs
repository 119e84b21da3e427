//! The interface that the parser of each format implements.

use tickscope_format::records::CodeInfo;

use super::event::LogEvent;
use super::names::Dialect;

/// The longest record that is accepted, since each is held in memory until it is whole.
pub(super) const MAX_RECORD_BYTES: usize = 64 << 20;
/// Frames use the top bits of an address for flags.
const MAX_ADDRESS: u64 = 1 << 62;
const MAX_CODE_BYTES: u64 = 1 << 32;

/// What one line or record turned out to be.
pub(super) enum Step {
    Found(LogEvent),
    /// The record is sound, but yields no event.
    Nothing,
    /// The record is unusable, but the next can be read.
    Bad,
    /// There is no telling where the next record begins.
    Fatal,
}

impl Step {
    /// The outcome of a record that announces code, once its range has been checked.
    pub fn code(time_ns: Option<u64>, start: u64, length: u64, info: CodeInfo) -> Self {
        if length == 0 {
            return Self::Nothing;
        }
        if length > MAX_CODE_BYTES || start.saturating_add(length) > MAX_ADDRESS {
            return Self::Bad;
        }
        Self::Found(LogEvent::Code { time_ns, start, length, info: info.into() })
    }
}

pub(super) trait Parser: Send {
    /// Takes a record from the front of `input`, or returns `None` and leaves `input` alone if none is whole yet.
    /// `is_last` says that the file ends with `input`.
    fn next(&mut self, input: &mut &[u8], dialect: &mut Dialect, is_last: bool) -> Option<Step>;

    /// The process that the file says it describes.
    fn pid(&self) -> Option<u32> {
        None
    }
}
