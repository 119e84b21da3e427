//! Recognises a code log's format, and reads the file piece by piece as it grows.

use super::event::LogEvent;
use super::names::Dialect;
use super::parser::{Parser, Step};
use super::{jitdump, ll_log, perf_map};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    PerfMap,
    Jitdump,
    LowLevelLog,
}

impl LogFormat {
    /// Recognises a format by a file's first bytes.
    pub fn of(head: &[u8]) -> Self {
        if head.starts_with(&jitdump::MAGIC.to_le_bytes()) || head.starts_with(&jitdump::MAGIC.to_be_bytes())
        {
            Self::Jitdump
        } else if ll_log::Header::parse(head).is_some() {
            Self::LowLevelLog
        } else {
            Self::PerfMap
        }
    }
}

pub struct LogReader {
    parser: Box<dyn Parser>,
    /// The start of a record that is not whole yet.
    pending: Vec<u8>,
    is_broken: bool,
    pub dialect: Dialect,
    /// How many lines or records could not be used.
    pub skipped: u64,
}

impl LogReader {
    pub fn new(format: LogFormat, dialect: Dialect) -> Self {
        let parser: Box<dyn Parser> = match format {
            LogFormat::PerfMap => Box::<perf_map::PerfMap>::default(),
            LogFormat::Jitdump => Box::<jitdump::Jitdump>::default(),
            LogFormat::LowLevelLog => Box::<ll_log::LowLevelLog>::default(),
        };
        Self { parser, pending: Vec::new(), is_broken: false, dialect, skipped: 0 }
    }

    /// The process that the file says it describes.
    pub fn pid(&self) -> Option<u32> {
        self.parser.pid()
    }

    /// Takes the file's next bytes. `is_last` says that no more will come.
    pub fn feed(&mut self, bytes: &[u8], is_last: bool, found: &mut Vec<LogEvent>) {
        if self.is_broken {
            return;
        }
        self.pending.extend_from_slice(bytes);
        let mut rest = &self.pending[..];
        while !self.is_broken
            && let Some(step) = self.parser.next(&mut rest, &mut self.dialect, is_last)
        {
            self.is_broken = matches!(step, Step::Fatal);
            match step {
                Step::Found(logged) => found.push(logged),
                Step::Nothing => {}
                Step::Bad | Step::Fatal => self.skipped += 1,
            }
        }
        // A writer that is killed leaves half a record, which is no fault of the file's.
        let left = if self.is_broken || is_last { 0 } else { rest.len() };
        self.pending.drain(..self.pending.len() - left);
    }
}
