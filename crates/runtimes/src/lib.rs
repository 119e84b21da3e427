//! What unmodified runtimes say about their code. Their files come torn, stale and wrong, and are read as they grow.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

pub mod hotspot;
pub mod java;
mod jitdump;
mod ll_log;
mod names;
mod perf_map;

pub use self::names::Dialect;
use tickscope_format::records::CodeInfo;

/// No line or record is longer. Each is held in memory until it is whole.
pub const MAX_ENTRY_BYTES: usize = 64 << 20;
/// Frames use the top bits of an address for themselves.
const MAX_ADDRESS: u64 = 1 << 62;
const MAX_CODE_BYTES: u64 = 1 << 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    PerfMap,
    Jitdump,
    LowLevelLog,
}

impl Format {
    /// By a file's first bytes.
    pub fn of(head: &[u8]) -> Self {
        match head {
            _ if head.starts_with(&jitdump::MAGIC.to_le_bytes())
                || head.starts_with(&jitdump::MAGIC.to_be_bytes()) =>
            {
                Self::Jitdump
            }
            _ if ll_log::architecture(head).is_some() => Self::LowLevelLog,
            _ => Self::PerfMap,
        }
    }
}

/// Times are on the monotonic clock, where the file has them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Logged {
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
    /// What follows happened after the next marker in perf's recording.
    Marker,
}

impl Logged {
    pub fn time_ns(&self) -> Option<u64> {
        match *self {
            Self::Code { time_ns, .. } | Self::Move { time_ns, .. } => time_ns,
            Self::Delete { .. } | Self::Marker => None,
        }
    }

    fn code(time_ns: Option<u64>, start: u64, length: u64, info: CodeInfo) -> Step {
        match start.checked_add(length) {
            _ if length == 0 => Step::Nothing,
            Some(..=MAX_ADDRESS) if length <= MAX_CODE_BYTES => {
                Step::Found(Self::Code { time_ns, start, length, info: info.into() })
            }
            _ => Step::Bad,
        }
    }
}

/// What one line or record turned out to be.
enum Step {
    Found(Logged),
    Nothing,
    Bad,
    /// There is no telling where the next one begins.
    Fatal,
}

/// Takes an entry from the front of `input`, or returns `None` and leaves it if none is whole yet.
trait Parser: Send {
    fn next(&mut self, input: &mut &[u8], dialect: &mut Dialect, is_last: bool) -> Option<Step>;

    /// The process that the file says it is of.
    fn pid(&self) -> Option<u32> {
        None
    }
}

pub struct LogReader {
    parser: Box<dyn Parser>,
    pending: Vec<u8>,
    is_broken: bool,
    pub dialect: Dialect,
    /// How many entries could not be used.
    pub skipped: u64,
}

impl LogReader {
    pub fn new(format: Format, dialect: Dialect) -> Self {
        let parser: Box<dyn Parser> = match format {
            Format::PerfMap => Box::<perf_map::PerfMap>::default(),
            Format::Jitdump => Box::<jitdump::Jitdump>::default(),
            Format::LowLevelLog => Box::<ll_log::LowLevelLog>::default(),
        };
        Self { parser, pending: Vec::new(), is_broken: false, dialect, skipped: 0 }
    }

    pub fn pid(&self) -> Option<u32> {
        self.parser.pid()
    }

    /// Takes the file's next bytes. `is_last` says that no more will come.
    pub fn feed(&mut self, bytes: &[u8], is_last: bool, found: &mut Vec<Logged>) {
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

/// Little-endian fields at fixed offsets.
fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
}
