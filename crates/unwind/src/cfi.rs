//! One row of DWARF's call frame information (CFI), as `gimli` gives it.
//!
//! A row holds for a range of instructions. It says how to compute the canonical frame address (CFA), which is the
//! caller's stack pointer, and where each of the caller's registers is.

use gimli::{
    EhFrame, EndianSlice, EvaluationStorage, LittleEndian, Piece, Register, RegisterRule,
    UnwindContextStorage, UnwindTableRow, Value,
};

/// On x86-64 a signal frame describes 17 registers, and a function with the Windows convention 19. On aarch64 a function
/// can save 12 general and 8 vector registers, and say that its return address is signed.
const MAX_REGISTER_RULES: usize = 32;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Fixed storage, so that `gimli` does not allocate.
pub struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); MAX_REGISTER_RULES];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

impl<'a> EvaluationStorage<Bytes<'a>> for OnStack {
    type Stack = [Value; 16];
    type ExpressionStack = [(Bytes<'a>, Bytes<'a>); 0];
    type Result = [Piece<Bytes<'a>>; 1];
}

/// A row, with what is needed to evaluate it.
pub struct CfiRow<'a> {
    pub rules: &'a UnwindTableRow<usize, OnStack>,
    /// The section that holds the row's expressions.
    pub section: EhFrame<Bytes<'a>>,
    pub encoding: gimli::Encoding,
    pub return_address: Register,
    pub is_signal_frame: bool,
    /// The address that was looked up is the last of its function.
    pub is_last_byte: bool,
}
