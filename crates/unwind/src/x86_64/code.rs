//! Making packed rules, from a table's row or from the code itself.

use gimli::{CfaRule, Register, RegisterRule};

use super::{FP, SP};
use crate::Memory;
use crate::eh_frame::Found;
use crate::rule::{Kind, Rule};

pub(crate) fn condense(found: &Found<'_, '_>) -> Rule {
    match found.row.register(found.return_address) {
        None | Some(RegisterRule::Undefined) => return Rule::ROOT,
        Some(RegisterRule::Offset(-8)) if !found.is_signal_frame => {}
        Some(_) => return Rule::COMPLEX,
    }
    let fp_below_cfa = match found.row.register(Register(FP)) {
        None | Some(RegisterRule::SameValue) => None,
        Some(RegisterRule::Offset(offset)) if offset < 0 => Some(offset.wrapping_neg()),
        Some(_) => return Rule::COMPLEX,
    };
    match (found.row.cfa(), found.row.register(Register(SP))) {
        (&CfaRule::RegisterAndOffset { register: Register(SP), offset }, None) => {
            Rule::offsets(Kind::FromSp, offset, fp_below_cfa)
        }
        (&CfaRule::RegisterAndOffset { register: Register(FP), offset }, None) => {
            Rule::offsets(Kind::FromFp, offset, fp_below_cfa)
        }
        _ => Rule::COMPLEX,
    }
}

/// The return address is at the top of the stack.
pub(crate) const NO_FRAME: Rule = Rule::above_sp(1);

/// The rule for an interrupted instruction of generated code.
#[inline]
pub(crate) fn generated_leaf(pc: u64, memory: &mut impl Memory) -> Rule {
    memory.read_code(pc).map_or(Rule::GUESS, at_edge)
}

/// The same for a module's code that no table covers.
pub(crate) fn leaf_without_table(pc: u64, memory: &mut impl Memory) -> Rule {
    memory.read_code(pc).map_or(Rule::GUESS, in_stub)
}

/// The rule for an interrupted instruction of CPython's older trampoline: `sub rsp, 8; call rcx; add rsp, 8; ret`.
pub(crate) fn trampoline_leaf(pc: u64, memory: &mut impl Memory) -> Option<Rule> {
    match memory.read_code(pc)?.to_le_bytes() {
        // The first instruction, alone or after endbr64
        [0x48, 0x83, 0xec, 8, 0xff, 0xd1, 0x48, 0x83] | [0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x83, 0xec, 8] => {
            Some(NO_FRAME)
        }
        [0xff, 0xd1, 0x48, 0x83, 0xc4, 8, 0xc3, _] | [0x48, 0x83, 0xc4, 8, 0xc3, ..] => {
            Some(Rule::above_sp(2))
        }
        _ => None,
    }
}

/// The rule for a return address in that trampoline, or in the newer one, which ends `call rcx; pop rbp; ret`.
pub(crate) fn trampoline_caller(pc: u64, memory: &mut impl Memory) -> Option<Rule> {
    match memory.read_code(pc.wrapping_sub(2))?.to_le_bytes() {
        [0xff, 0xd1, 0x48, 0x83, 0xc4, 8, 0xc3, _] => Some(Rule::above_sp(2)),
        [0xff, 0xd1, 0x5d, 0xc3, ..] => Some(Rule::GUESS),
        _ => None,
    }
}

/// From the eight bytes at the instruction. The frame pointer is still the caller's at a function's edges.
fn at_edge(code: u64) -> Rule {
    match code.to_le_bytes() {
        // ret; ret n; rep ret
        [0xc3 | 0xc2, ..] | [0xf3, 0xc3, ..] => NO_FRAME,
        // push rbp, then mov rbp, rsp in either encoding
        [0x55, 0x48, 0x89, 0xe5, ..] | [0x55, 0x48, 0x8b, 0xec, ..] => NO_FRAME,
        // HotSpot's probe of the stack, then push rbp
        [0x89, 0x84, 0x24, _, _, _, 0xff, 0x55] => NO_FRAME,
        // HotSpot's safepoint poll after pop rbp: cmp rsp, [r15 + n], then ja, then ret
        [0x49, 0x3b, 0xa7, _, _, 0, 0, 0x0f]
        | [0x49, 0x3b, 0x67, _, 0x0f, 0x87, ..]
        | [0x0f, 0x87, _, _, _, _, 0xc3, _] => NO_FRAME,
        // endbr64, then push rbp
        [0xf3, 0x0f, 0x1e, 0xfa, 0x55, ..] => NO_FRAME,
        // mov rbp, rsp
        [0x48, 0x89, 0xe5, ..] | [0x48, 0x8b, 0xec, ..] => Rule::above_sp(2),
        _ => Rule::GUESS,
    }
}

/// Some linkers write no tables for PLT stubs.
fn in_stub(code: u64) -> Rule {
    match code.to_le_bytes() {
        // endbr64
        [0xf3, 0x0f, 0x1e, 0xfa, ..] => NO_FRAME,
        // jmp [rip + n], alone or after bnd
        [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..] => NO_FRAME,
        // mov r11d, n, then jmp [rip + n]
        [0x41, 0xbb, _, _, _, _, 0xff, 0x25] => NO_FRAME,
        // test rax, rax; jl; jz; ret: glibc's clone, whose table ends before the system call
        [0x48, 0x85, 0xc0, 0x7c, _, 0x74, 0x01, 0xc3] => NO_FRAME,
        _ => at_edge(code),
    }
}
