//! These types describe one annotated [`Version`] of a function.

use std::ops::{AddAssign, Range, RangeInclusive};

use crate::model::CodeKind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Intel,
    Att,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub ticks: u64,
    /// The ticks' weight, in the metric's unit.
    pub amount: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The samples with the code at the leaf.
    pub own: Tally,
    /// The samples in what the code called.
    pub called: Tally,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            ticks: self.ticks.saturating_add(other.ticks),
            amount: self.amount.saturating_add(other.amount),
        };
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.own += other.own;
        self.called += other.called;
    }
}

impl Counts {
    pub fn amount(&self) -> u64 {
        self.own.amount.saturating_add(self.called.amount)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLine<'a> {
    pub function: &'a str,
    pub file: &'a str,
    pub line: u32,
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Next,
    /// To this address, or else to the next.
    Branch(u64),
    Jump(u64),
    Stop,
}

#[derive(Clone, Debug, Default)]
pub struct Instruction<'a> {
    pub address: u64,
    pub bytes: Vec<u8>,
    pub text: String,
    /// The function that it calls or jumps to.
    pub target: Option<String>,
    pub flow: Flow,
    pub is_call: bool,
    /// The version's own function, and then each one inlined there. Empty where that is not known.
    pub source: Vec<SourceLine<'a>>,
    pub counts: Counts,
}

/// Why a version has no disassembly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Interpreted,
    NoBytes,
    OtherArchitecture,
}

/// One compilation of a function, or of another that it is inlined into.
pub struct Version<'a> {
    pub function: u32,
    pub kind: CodeKind,
    pub tier: &'a str,
    /// `None` for native code, which processes share, and for an interpreted function that several ran.
    pub pid: Option<u32>,
    /// For native code these are addresses in its file.
    pub addresses: Range<u64>,
    pub times: Range<u64>,
    /// The samples of the function that was asked for. Under recursion, a sample counts once.
    pub counts: Counts,
    pub missing: Option<Missing>,
    /// Without disassembly, only the sampled addresses.
    pub instructions: Vec<Instruction<'a>>,
    /// Each loop is a range of indexes into `instructions`. Outer loops come first.
    pub loops: Vec<RangeInclusive<usize>>,
    /// The sampled source lines, heaviest first.
    pub lines: Vec<(SourceLine<'a>, Counts)>,
}
