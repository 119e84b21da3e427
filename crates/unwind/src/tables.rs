//! What a walk asks of a module's unwind tables, whatever their format.

use crate::cache::Landmarks;
use crate::memory::Memory;
use crate::processor::Processor;
use crate::registers::FrameRegisters;
use crate::rule::Rule;

/// In both methods, `address` is that of an interrupted instruction, or else a return address less one.
pub trait Tables<P: Processor> {
    fn rule(
        &self,
        address: u64,
        is_interrupted: bool,
        landmarks: Option<Landmarks<'_>>,
        memory: &mut impl Memory,
    ) -> Result<Rule, LookupError>;

    /// The slow path, for what a rule cannot say. Returns `None` where [`Self::rule`] would fail.
    fn evaluate(
        &self,
        address: u64,
        is_interrupted: bool,
        callee: &FrameRegisters<P>,
        memory: &mut impl Memory,
    ) -> Option<Evaluated<P>>;
}

/// The memory that holds a module's tables. No address may fault, even if the module has just been unloaded.
pub trait TableSource {
    /// Fills all of `buffer` from `address`, or fails.
    fn copy(&self, address: u64, buffer: &mut [u8]) -> Option<()>;
}

/// Why the tables gave no rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupError {
    /// The tables say nothing of the address.
    NotCovered,
    /// The tables could not be read this time.
    Unreadable,
}

pub struct Evaluated<P: Processor> {
    /// `None` if the tables say that there is no caller.
    pub caller: Result<Option<FrameRegisters<P>>, EvaluationError>,
    /// The system made the frame, and the "caller" is code that it interrupted.
    pub is_signal_frame: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvaluationError {
    /// The tables use a register whose value in this frame is not known.
    UnknownRegister,
    Unreadable,
    Malformed,
}
