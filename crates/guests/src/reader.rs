//! The seam between sampling and the code that understands one interpreter.
//!
//! A reader has three jobs. It *detects* its interpreter in a binary, once. It *walks* the interpreter's frames at each
//! sample. And it *describes* a function, and finds a line, the first time that a sample meets them. That happens
//! during the sample, while the live frame keeps the function from being freed.

use core::fmt;
use core::ops::Range;

use tickscope_unwind::Caller;

use crate::binary::Binary;
use crate::frames::{NativeFrame, NativeStack, RawFrame, RawFrames};
use crate::layout::{Layout, Words};
use crate::text::Text;
use crate::thread::Thread;

pub trait Reader: Sync {
    /// Returns `None` if this interpreter is not in the binary. It runs for every library as every process starts, so
    /// it begins by asking for a function's symbol.
    fn detect(&self, binary: &dyn Binary) -> Option<Detection>;

    /// Like [`Self::detect`], for a binary with no symbol of the interpreter's. Only the collector calls it.
    fn detect_stripped(&self, _binary: &dyn Binary) -> Option<Detection> {
        None
    }

    /// Our own binaries hold every text by which a reader knows an interpreter. This is a method so that the linker keeps
    /// its mark in exactly the binaries in which it keeps those texts.
    fn detect_stripped_unless_ours(&self, binary: &dyn Binary) -> Option<Detection> {
        let detection = self.detect_stripped(binary)?;
        if binary.find_text(b"Tickscope's readers of interpreters are here").is_some() {
            None
        } else {
            Some(detection)
        }
    }

    /// Pushes and places the thread's frames. A thread that runs no guest code has none.
    ///
    /// It returns `None` if the chain broke before its end, and the sample then marks the gap. A frame that is half built
    /// or half gone is no such break: the reader leaves it out, and goes on with its caller.
    fn walk(
        &self,
        target: &mut Target<'_>,
        native: NativeStack<'_>,
        frames: &mut RawFrames<'_>,
    ) -> Option<()>;

    /// Fills in `function`, which is empty. It returns `None` if the frame turns out to be no function's.
    fn describe(&self, target: &mut Target<'_>, frame: &RawFrame, function: &mut Function) -> Option<()>;

    /// The line that the frame is running, if it is known.
    fn line(&self, target: &mut Target<'_>, frame: &RawFrame) -> Option<u32>;

    /// The caller of a native frame that is in no module, if this interpreter generated its code. `is_leaf` says that the
    /// thread's registers are the frame's own.
    fn step(&self, _target: &mut Target<'_>, _frame: NativeFrame, _is_leaf: bool) -> Option<Caller> {
        None
    }

    /// Like [`Self::step`], for a frame in the interpreter's own module whose unwind tables are wrong, as they can be in
    /// assembly. The sample leaves that frame out too.
    fn step_in_module(&self, _target: &mut Target<'_>, _frame: NativeFrame) -> Option<Caller> {
        None
    }

    /// The name that the program has given the thread, if the interpreter does not pass it on to the kernel in full.
    /// It is asked now and then, after a walk that found frames.
    fn thread_name(&self, _target: &mut Target<'_>, _name: &mut Text<128>) -> Option<()> {
        None
    }
}

/// Words that a reader keeps from one sample to the next, to spare it a search. They begin as zeros, and the last
/// sample may have been of another thread, so they have to be checked.
pub type Notes = [u64; 16];

/// One interpreter on one thread, for the length of one sample.
pub struct Target<'a> {
    pub thread: &'a dyn Thread,
    pub version: Version,
    /// The code of the module that holds the interpreter.
    pub code: Range<u64>,
    pub notes: &'a mut Notes,
    pub(crate) layout: &'a Words,
}

impl Target<'_> {
    #[inline]
    pub fn layout<L: Layout>(&self) -> L {
        L::from_words(self.layout)
    }
}

/// All zeros is an empty one.
#[derive(Default)]
pub struct Function {
    /// Qualified by its class or package, as the language's own tools write it.
    pub name: Text<256>,
    /// Empty for a function that is built in.
    pub file: Text<1024>,
    pub first_line: u32,
    /// The interpreter lacks all or part of the name, so the collector looks for a better one in the source.
    pub has_partial_name: bool,
}

impl Function {
    pub fn clear(&mut self) {
        self.name.truncate(0);
        self.file.truncate(0);
        self.first_line = 0;
        self.has_partial_name = false;
    }
}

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
