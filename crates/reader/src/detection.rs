//! What detection finds: a version, and a layout or the reason why there is none.

use core::fmt;

use crate::layout::{Layout, Words};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Detection {
    pub version: Version,
    pub layout: Result<Words, Refusal>,
}

impl Detection {
    pub fn new(version: Version, layout: Result<impl Layout, Refusal>) -> Self {
        Self { version, layout: layout.map(|layout| layout.to_words()) }
    }
}

/// Why an interpreter is not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    UnknownVersion = 1,
    UnknownBuild = 2,
    MissingSymbol = 3,
    UnknownProcessor = 4,
    /// This one and the next are not found by detection, but at a sample.
    Sandboxed = 5,
    NoMemory = 6,
}

impl Refusal {
    pub const ALL: [Self; 6] = [
        Self::UnknownVersion,
        Self::UnknownBuild,
        Self::MissingSymbol,
        Self::UnknownProcessor,
        Self::Sandboxed,
        Self::NoMemory,
    ];

    pub fn reason(self) -> &'static str {
        match self {
            Self::UnknownVersion => "this version's layout is not known",
            Self::UnknownBuild => "it was built with options whose layout is not known",
            Self::MissingSymbol => "a symbol that leads to its frames has been stripped or hidden",
            Self::UnknownProcessor => "its layout on this processor is not known",
            Self::Sandboxed => "it has several threads, and a sandbox refuses process_vm_readv",
            Self::NoMemory => "a limit such as `ulimit -v` leaves no memory to read it with",
        }
    }
}

/// All zeros stands for a version that could not be found out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u16,
    pub minor: u16,
    pub patch: u32,
}

impl Version {
    pub const fn new(major: u16, minor: u16, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// Parses `3.11.2` or `5.4` at the start of a text, whatever follows.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let end = text.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b'.')).unwrap_or(text.len());
        let mut numbers = core::str::from_utf8(text.get(..end)?).ok()?.split('.');
        let major = numbers.next()?.parse().ok()?;
        let minor = numbers.next()?.parse().ok()?;
        let patch = numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0);
        Some(Self { major, minor, patch })
    }

    pub fn is_at_least(self, major: u16, minor: u16) -> bool {
        (self.major, self.minor) >= (major, minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::default() {
            return Ok(());
        }
        write!(out, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}
