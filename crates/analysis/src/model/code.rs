//! These types describe the code that was sampled. They refer to each other by index into a profile's tables.
//!
//! A [`Node`] is one frame of a stack, and is at a [`Site`]. A site is an address in a [`Region`], which is a piece of
//! one [`Function`]'s code in one process. The site's [`Location`] lists the [`Call`]s that are inlined there.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CodeKind {
    /// Generated or interpreted.
    Guest,
    /// Generated, and since retired.
    Collected,
    /// In an executable or library.
    Native,
    Unknown,
}

impl CodeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Guest => "guest",
            Self::Collected => "collected",
            Self::Native => "native",
            Self::Unknown => "unknown",
        }
    }
}

/// All the code that has one name, in one module or one guest source file. Namesakes in a file have their lines in their names.
#[derive(Clone, Debug)]
pub struct Function<'a> {
    pub name: String,
    pub linkage_name: &'a str,
    pub module: Option<u32>,
    /// Only guest functions have a file and tiers.
    pub file: &'a str,
    pub tiers: Vec<&'a str>,
    pub kind: CodeKind,
    /// Whether folding a runtime's machinery takes it out of some stack.
    pub is_folded: bool,
}

impl Function<'_> {
    /// Whether it is native, or one of a runtime's stubs.
    pub(crate) fn is_runtime_code(&self) -> bool {
        self.kind == CodeKind::Native || self.tiers == [tickscope_format::records::BUILTIN]
    }

    /// The name that it has when functions are not split by tier.
    pub(super) fn name_without_tier(&self) -> &str {
        let [tier] = self.tiers[..] else { return &self.name };
        self.name.strip_suffix(&format!(" [{tier}]")).unwrap_or(&self.name)
    }

    pub(super) fn new(name: String, kind: CodeKind) -> Self {
        Self { name, linkage_name: "", module: None, file: "", tiers: Vec::new(), kind, is_folded: false }
    }
}

/// Sampled code that held a range of a process's addresses for a time.
#[derive(Clone, Debug)]
pub struct Region<'a> {
    pub process: u32,
    pub kind: CodeKind,
    pub tier: &'a str,
    /// Empty for an interpreted function.
    pub addresses: Range<u64>,
    pub times: Range<u64>,
    pub function: u32,
    /// The number of its `Code` record, if it has one.
    pub code: Option<u32>,
    pub ticks: Ticks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticks {
    /// Samples with the code at the leaf.
    pub exclusive: u64,
    /// Samples with the code anywhere in the stack, each counted once.
    pub inclusive: u64,
}

/// A sampled address in a region.
#[derive(Clone, Copy, Debug, Default)]
pub struct Site {
    pub region: u32,
    pub address: u64,
    pub location: u32,
    /// Whether a sample of time was taken at this very address, which is then the start of an instruction.
    pub was_running: bool,
    pub ticks: Ticks,
}

/// An address in the terms of its module, so that processes share it.
#[derive(Clone, Debug)]
pub struct Location<'a> {
    pub module: Option<u32>,
    pub address: u64,
    /// The function that holds it and then those inlined there. Never empty.
    pub calls: Vec<Call<'a>>,
}

/// A function, and the line that it had reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Call<'a> {
    pub function: u32,
    /// The file is empty, and the line 0, where they are not known.
    pub file: &'a str,
    pub line: u32,
}

/// A frame in the tree of stacks. Node 0 is the empty stack, and a parent comes before its children.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub parent: u32,
    pub site: u32,
}
