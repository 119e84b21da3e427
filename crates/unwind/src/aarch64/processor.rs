//! The registers of aarch64, and the rows of its tables that fit in a rule.

use gimli::{CfaRule, Register, RegisterRule};

use super::{code, packing, signal_frame};
use crate::cfi::CfiRow;
use crate::layout::FrameLayout;
use crate::memory::Memory;
use crate::processor::{Processor, ReadCode};
use crate::rule::{Kind, Rule};

#[derive(Clone, Copy, Debug)]
pub struct Aarch64;

impl Aarch64 {
    /// The bits of a return address that can hold its signature.
    pub const SIGNATURE_MASK: u64 = !0 << 48;
}

impl Processor for Aarch64 {
    /// x0 to x30, sp, pc.
    type RegisterValues = [u64; 33];
    const ZEROS: Self::RegisterValues = [0; 33];

    const FP: u16 = 29;
    const SP: u16 = 31;
    const PC: u16 = 32;
    const LINK: Option<u16> = Some(30);
    const CALLEE_SAVED: &[u16] = &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, Self::FP];
    const RED_ZONE: u64 = 0;
    /// Its tables have an operation of their own, for signed return addresses.
    const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
    const NO_FRAME: Rule = packing::guessed_link(0);

    #[inline]
    fn could_be_code(address: u64) -> bool {
        (4096..1 << 52).contains(&address) && address & 3 == 0
    }

    #[inline]
    fn cfa_offset(rule: Rule) -> u64 {
        packing::cfa_offset(rule)
    }

    #[inline]
    fn pc_below_cfa(rule: Rule) -> u64 {
        packing::pc_below_cfa(rule)
    }

    #[inline]
    fn fp_below_cfa(rule: Rule) -> Option<u64> {
        packing::fp_below_cfa(rule)
    }

    #[inline]
    fn cfa_may_be_low(rule: Rule) -> bool {
        packing::cfa_may_be_low(rule)
    }

    fn rule_from_row(row: &CfiRow<'_>) -> Rule {
        // Kernels before 5.8 have a table for the trampoline that leaves the interrupted function out.
        if row.is_signal_frame {
            return Rule::GUESS;
        }
        let changed = |register| row.rules.register(register).filter(|rule| *rule != RegisterRule::SameValue);
        let (kind, offset) = match (row.rules.cfa(), changed(row.return_address), changed(Register(Self::SP)))
        {
            (_, Some(RegisterRule::Undefined), _) => return Rule::ROOT,
            (&CfaRule::RegisterAndOffset { register: Register(Self::SP), offset }, _, None) => {
                (Kind::FromSp, offset)
            }
            (&CfaRule::RegisterAndOffset { register: Register(Self::FP), offset }, _, None) => {
                (Kind::FromFp, offset)
            }
            _ => return Rule::COMPLEX,
        };
        match (changed(row.return_address), changed(Register(Self::FP))) {
            (None, None) if kind == Kind::FromSp => packing::pack(Kind::Linked, offset, 0, false),
            // glibc's table for lazy binding leaves out what the PLT has pushed. A frame holds its own return address.
            (Some(RegisterRule::Offset(pc @ 0..)), None) => {
                packing::pack(kind, offset.saturating_add(pc).saturating_add(8), 8, false)
            }
            (Some(RegisterRule::Offset(pc)), None) => packing::pack(kind, offset, pc.wrapping_neg(), false),
            (Some(RegisterRule::Offset(pc)), Some(RegisterRule::Offset(fp))) if fp.wrapping_add(8) == pc => {
                packing::pack(kind, offset, pc.wrapping_neg(), true)
            }
            _ => Rule::COMPLEX,
        }
    }

    fn rule_from_layout(FrameLayout { size, frame_pointer, link }: FrameLayout) -> Option<Rule> {
        let cfa = i64::from(size);
        let rule = match (link, frame_pointer) {
            (None, None) => packing::pack(Kind::Linked, cfa, 0, false),
            (Some(link), fp) if fp.is_none_or(|fp| fp.wrapping_add(8) == link) => {
                packing::pack(Kind::FromSp, cfa, cfa.wrapping_sub(link.into()), fp.is_some())
            }
            _ => return None,
        };
        (rule != Rule::COMPLEX).then_some(rule)
    }

    #[inline]
    fn rule_in_generated_code(pc: u64, memory: &mut impl Memory) -> Rule {
        code::rule_at(pc, false, memory)
    }

    fn rule_in_module_code(pc: u64, memory: &mut impl Memory) -> Rule {
        code::rule_at(pc, true, memory)
    }

    fn is_return_address(pc: u64, read: ReadCode<'_>) -> Option<bool> {
        Some(code::is_return_address(read(pc.wrapping_sub(4))?))
    }

    #[inline]
    fn is_signal_trampoline(pc: u64, sp: u64, fp: u64, memory: &mut impl Memory) -> bool {
        signal_frame::is_trampoline(pc, sp, fp, memory)
    }

    #[inline]
    fn registers_in_signal_frame(
        pc: u64,
        sp: u64,
        fp: u64,
        memory: &mut impl Memory,
    ) -> Option<Self::RegisterValues> {
        signal_frame::saved_registers(pc, sp, fp, memory)
    }
}
