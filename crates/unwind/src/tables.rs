//! What a walk asks of a module's unwind tables, whatever their format.

use crate::rule::Rule;
use crate::{Memory, Registers};

/// An address is that of an interrupted instruction, or else a return address less one.
pub trait Tables {
    fn rule(&self, address: u64, is_interrupted: bool, memory: &mut impl Memory) -> Result<Rule, Miss>;

    /// The slow path, for what a rule cannot say.
    fn evaluate(
        &self,
        address: u64,
        is_interrupted: bool,
        callee: &Registers,
        memory: &mut impl Memory,
    ) -> Option<Evaluated>;
}

/// The memory that holds a module's tables. No address may fault, even if the module has just been unloaded.
pub trait TableSource {
    fn copy(&self, address: u64, buffer: &mut [u8]) -> Option<()>;
}

/// Why the tables gave no rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// They say nothing of the address.
    NoEntry,
    /// They could not be read this time.
    Unreadable,
}

pub struct Evaluated {
    /// `None` if the tables say that there is no caller.
    pub caller: Result<Option<Registers>, Failure>,
    /// The system made the frame, and the "caller" is code that it interrupted.
    pub is_signal_frame: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// They use a register whose value in this frame is not known.
    UnknownRegister,
    Unreadable,
    Malformed,
}
