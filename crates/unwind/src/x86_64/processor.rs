//! The registers of x86-64, and the rows of its tables that fit in a rule.

use core::ops::Range;

use gimli::{CfaRule, Register, RegisterRule};

use super::{code, look_ahead, packing};
use crate::cfi::CfiRow;
use crate::layout::FrameLayout;
use crate::memory::Memory;
use crate::processor::{Processor, ReadCode};
use crate::rule::{Kind, Rule};

#[derive(Clone, Copy, Debug)]
pub struct X86_64;

impl Processor for X86_64 {
    /// rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15, rip.
    type RegisterValues = [u64; 17];
    const ZEROS: Self::RegisterValues = [0; 17];

    const FP: u16 = 6;
    const SP: u16 = 7;
    const PC: u16 = 16;
    const LINK: Option<u16> = None;
    const CALLEE_SAVED: &[u16] = &[3, Self::FP, 12, 13, 14, 15];
    const RED_ZONE: u64 = 128;
    const VENDOR: gimli::Vendor = gimli::Vendor::Default;
    const NO_FRAME: Rule = code::NO_FRAME;

    /// Five-level paging gives 56 bits.
    #[inline]
    fn could_be_code(address: u64) -> bool {
        (4096..1 << 56).contains(&address)
    }

    #[inline]
    fn cfa_offset(rule: Rule) -> u64 {
        packing::cfa_offset(rule)
    }

    #[inline]
    fn pc_below_cfa(_: Rule) -> u64 {
        8
    }

    #[inline]
    fn fp_below_cfa(rule: Rule) -> Option<u64> {
        packing::fp_below_cfa(rule)
    }

    /// A frame record always ends at the CFA, because a call pushed its return address.
    #[inline]
    fn cfa_may_be_low(_: Rule) -> bool {
        false
    }

    fn rule_from_row(row: &CfiRow<'_>) -> Rule {
        match row.rules.register(row.return_address) {
            None | Some(RegisterRule::Undefined) => return Rule::ROOT,
            Some(RegisterRule::Offset(-8)) if !row.is_signal_frame => {}
            Some(_) => return Rule::COMPLEX,
        }
        let fp_below_cfa = match row.rules.register(Register(Self::FP)) {
            None | Some(RegisterRule::SameValue) => None,
            Some(RegisterRule::Offset(offset)) if offset < 0 => Some(offset.wrapping_neg()),
            Some(_) => return Rule::COMPLEX,
        };
        match (row.rules.cfa(), row.rules.register(Register(Self::SP))) {
            (&CfaRule::RegisterAndOffset { register: Register(Self::SP), offset }, None) => {
                packing::pack(Kind::FromSp, offset, fp_below_cfa)
            }
            (&CfaRule::RegisterAndOffset { register: Register(Self::FP), offset }, None) => {
                packing::pack(Kind::FromFp, offset, fp_below_cfa)
            }
            _ => Rule::COMPLEX,
        }
    }

    fn rule_from_layout(FrameLayout { size, frame_pointer, .. }: FrameLayout) -> Option<Rule> {
        let cfa = i64::from(size).wrapping_add(8);
        let fp_below_cfa = frame_pointer.map(|offset| cfa.wrapping_sub(offset.into()));
        Some(packing::pack(Kind::FromSp, cfa, fp_below_cfa)).filter(|&rule| rule != Rule::COMPLEX)
    }

    #[inline]
    fn rule_in_generated_code(pc: u64, memory: &mut impl Memory) -> Rule {
        memory.read_code(pc).map_or(Rule::GUESS, code::at_function_edge)
    }

    fn rule_in_module_code(pc: u64, memory: &mut impl Memory) -> Rule {
        memory.read_code(pc).map_or(Rule::GUESS, code::in_stub)
    }

    fn look_ahead(pc: u64, is_interrupted: bool, code: &Range<u64>, read: ReadCode<'_>) -> Rule {
        // A return instruction has one byte, so its place in the cache is also that of a planted address after it.
        if is_interrupted
            && read(pc).is_some_and(|code| code as u8 == 0xc3)
            && Self::is_return_address(pc.wrapping_add(1), read) == Some(false)
        {
            return Rule::NEVER_CALLED;
        }
        look_ahead::rule_at(pc, is_interrupted, code, read)
    }

    fn is_return_address(pc: u64, read: ReadCode<'_>) -> Option<bool> {
        Some(code::ends_with_call(read(pc.wrapping_sub(8))?) || code::returns_from_signal(read(pc)?))
    }
}
