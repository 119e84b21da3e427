//! The frame that a walk has reached, by the three registers that ordinary rules need.

use crate::processor::Processor;
use crate::registers::FrameRegisters;

#[derive(Clone, Copy)]
pub struct Cursor {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// One if `pc` is a return address, and zero if it is an instruction that was about to run. A `bool` would leave
    /// padding, and copying that stalls the processor.
    pc_adjustment: u64,
}

impl Cursor {
    /// A frame that is in a call, so that `pc` is a return address.
    #[inline]
    pub fn caller(pc: u64, sp: u64, fp: u64) -> Self {
        Self { pc, sp, fp, pc_adjustment: 1 }
    }

    #[inline]
    pub fn from_registers<P: Processor>(registers: &FrameRegisters<P>, is_interrupted: bool) -> Self {
        let value = |number: u16| registers.get(number).unwrap_or(0);
        Self { pc: value(P::PC), sp: value(P::SP), fp: value(P::FP), pc_adjustment: (!is_interrupted).into() }
    }

    /// An address inside the instruction that is running. A return address may belong to the next line or function, so
    /// this is then a byte of the call before it.
    #[inline]
    pub fn address(&self) -> u64 {
        self.pc.wrapping_sub(self.pc_adjustment)
    }

    /// Whether the frame was stopped at an arbitrary instruction: it is the leaf, or a signal interrupted it.
    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.pc_adjustment == 0
    }
}
