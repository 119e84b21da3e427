//! Everything that a walk needs to know about a processor. The folders `x86_64` and `aarch64` each implement it.

use core::fmt::Debug;
use core::ops::Range;

use crate::cfi::CfiRow;
use crate::layout::FrameLayout;
use crate::memory::Memory;
use crate::rule::Rule;

/// Gives the eight bytes at an instruction, as [`Memory::read_code`] does.
pub type ReadCode<'a> = &'a mut dyn FnMut(u64) -> Option<u64>;

/// Registers are given by their DWARF numbers throughout.
pub trait Processor: Copy + Debug {
    /// An array of [`Self::REGISTER_COUNT`] values.
    type RegisterValues: Copy + Debug + AsRef<[u64]> + AsMut<[u64]>;
    const ZEROS: Self::RegisterValues;
    const REGISTER_COUNT: usize = size_of::<Self::RegisterValues>() / 8;

    const FP: u16;
    const SP: u16;
    const PC: u16;
    /// The register in which a call leaves the return address, unless it pushes it.
    const LINK: Option<u16>;
    const CALLEE_SAVED: &[u16];
    /// Bytes below the stack pointer that a signal leaves alone. An epilogue's rules still point there.
    const RED_ZONE: u64;
    /// Whose extensions to DWARF its tables use.
    const VENDOR: gimli::Vendor;

    /// Whether user code can lie at this address, with the largest address space.
    fn could_be_code(address: u64) -> bool;

    // Reading a rule. Each processor packs the offsets in its own way.

    /// How far the CFA lies above the register that the rule's kind names.
    fn cfa_offset(rule: Rule) -> u64;

    /// How far below the CFA the return address is saved.
    fn pc_below_cfa(rule: Rule) -> u64;

    /// How far below the CFA the caller's frame pointer is saved, or `None` if it is still in its register.
    fn fp_below_cfa(rule: Rule) -> Option<u64>;

    /// Whether the rule gives only a lower bound for the CFA.
    fn cfa_may_be_low(rule: Rule) -> bool;

    // Making a rule, from a table or from the code's bytes.

    /// The rule for an instruction at which a function has no frame.
    const NO_FRAME: Rule;

    /// The rule that says what `row` says, or a complex one if no rule can.
    fn rule_from_row(row: &CfiRow<'_>) -> Rule;

    /// The rule that says what `layout` says, if any can.
    fn rule_from_layout(layout: FrameLayout) -> Option<Rule>;

    /// The rule for an interrupted instruction of generated code.
    fn rule_in_generated_code(pc: u64, memory: &mut impl Memory) -> Rule;

    /// The rule for an interrupted instruction of a module that no table covers, as in PLT stubs and the vDSO.
    fn rule_in_module_code(pc: u64, memory: &mut impl Memory) -> Rule;

    /// The guess that the instructions from `pc` on suggest, for code that has no table. Only `code` is followed. This is
    /// slow, and does not depend on the stack, so the result is to be cached.
    fn look_ahead(_pc: u64, _is_interrupted: bool, _code: &Range<u64>, _: ReadCode<'_>) -> Rule {
        Rule::GUESS
    }

    /// Whether a call or a signal handler could return to `pc`. `None` if the code cannot be read.
    fn is_return_address(pc: u64, read: ReadCode<'_>) -> Option<bool>;

    /// Whether this frame is that of a signal trampoline with no table.
    #[inline]
    fn is_signal_trampoline(_pc: u64, _sp: u64, _fp: u64, _: &mut impl Memory) -> bool {
        false
    }

    /// The registers of the code that a signal interrupted, if this frame is that of a signal trampoline with no table.
    #[inline]
    fn registers_in_signal_frame(
        _pc: u64,
        _sp: u64,
        _fp: u64,
        _: &mut impl Memory,
    ) -> Option<Self::RegisterValues> {
        None
    }
}
