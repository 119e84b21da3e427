//! Making packed rules, from a table's row or from the code itself.

use gimli::{CfaRule, Register, RegisterRule};

use super::{FP, SP};
use crate::rule::{Kind, Rule};
use crate::tables::Found;

pub(crate) fn condense(found: &Found<'_, '_>) -> Rule {
    match found.row.register(found.return_address) {
        None | Some(RegisterRule::Undefined) => return Rule::ROOT,
        Some(RegisterRule::Offset(-8)) if !found.is_signal_frame => {}
        Some(_) => return Rule::COMPLEX,
    }
    let fp_below_cfa = match found.row.register(Register(FP)) {
        None | Some(RegisterRule::SameValue) => 0,
        Some(RegisterRule::Offset(offset)) if offset < 0 => offset.wrapping_neg(),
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

/// The rule for an interrupted instruction that no table covers, from the eight bytes at it.
///
/// The frame pointer is still the caller's at a function's edges and in a PLT stub, for which
/// some linkers write no table.
pub(crate) fn leaf_without_table(code: u64) -> Rule {
    let pushed_words = match code.to_le_bytes() {
        // ret; rep ret; endbr64
        [0xc3, ..] | [0xf3, 0xc3, ..] | [0xf3, 0x0f, 0x1e, 0xfa, ..] => 0,
        // push rbp, then mov rbp, rsp
        [0x55, 0x48, 0x89, 0xe5, ..] => 0,
        // jmp [rip + n], alone or after bnd
        [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..] => 0,
        // mov r11d, n, then jmp [rip + n]
        [0x41, 0xbb, _, _, _, _, 0xff, 0x25] => 0,
        // test rax, rax; jl; jz; ret: glibc's clone, whose table ends before the system call
        [0x48, 0x85, 0xc0, 0x7c, _, 0x74, 0x01, 0xc3] => 0,
        // mov rbp, rsp
        [0x48, 0x89, 0xe5, ..] => 1,
        _ => return Rule::GUESS,
    };
    Rule::offsets(Kind::FromSp, if pushed_words == 0 { 8 } else { 16 }, 0)
}
