//! Making packed rules, from a table's row or from the code itself.

use gimli::{CfaRule, Register, RegisterRule};

use super::{FP, SP};
use crate::Memory;
use crate::eh_frame::Found;
use crate::rule::{Kind, Rule};

/// A prologue or an epilogue is never this far from code that has no frame, except in a long leaf.
const MAX_LOOK_AHEAD: usize = 96;

pub(crate) fn condense(found: &Found<'_, '_>) -> Rule {
    // Kernels before 5.8 have a table for the trampoline that leaves the interrupted function out.
    if found.is_signal_frame {
        return Rule::GUESS;
    }
    let changed =
        |register: Register| found.row.register(register).filter(|rule| *rule != RegisterRule::SameValue);
    let (kind, offset) = match (found.row.cfa(), changed(found.return_address), changed(Register(SP))) {
        (_, Some(RegisterRule::Undefined), _) => return Rule::ROOT,
        (&CfaRule::RegisterAndOffset { register: Register(SP), offset }, _, None) => (Kind::FromSp, offset),
        (&CfaRule::RegisterAndOffset { register: Register(FP), offset }, _, None) => (Kind::FromFp, offset),
        _ => return Rule::COMPLEX,
    };
    match (changed(found.return_address), changed(Register(FP))) {
        (None, None) if kind == Kind::FromSp => Rule::offsets(Kind::Linked, offset, 0, false),
        // glibc's table for lazy binding leaves out what the PLT has pushed. A frame holds its own return address.
        (Some(RegisterRule::Offset(pc @ 0..)), None) => {
            Rule::offsets(kind, offset.saturating_add(pc).saturating_add(8), 8, false)
        }
        (Some(RegisterRule::Offset(pc)), None) => Rule::offsets(kind, offset, pc.wrapping_neg(), false),
        (Some(RegisterRule::Offset(pc)), Some(RegisterRule::Offset(fp))) if fp.wrapping_add(8) == pc => {
            Rule::offsets(kind, offset, pc.wrapping_neg(), true)
        }
        _ => Rule::COMPLEX,
    }
}

/// The return address is in the link register.
pub(crate) const NO_FRAME: Rule = Rule::loosely_linked(0);

/// The rule for an interrupted instruction of generated code.
#[inline]
pub(crate) fn generated_leaf(pc: u64, memory: &mut impl Memory) -> Rule {
    look_ahead(pc, false, memory).map_or(Rule::GUESS, linked)
}

/// The same for a module's code that no table covers, such as PLT stubs and the vDSO.
pub(crate) fn leaf_without_table(pc: u64, memory: &mut impl Memory) -> Rule {
    look_ahead(pc, true, memory).map_or(Rule::GUESS, linked)
}

/// CPython's trampolines build a frame record here, as other generated code does.
pub(crate) fn trampoline_leaf(_pc: u64, _: &mut impl Memory) -> Option<Rule> {
    None
}

pub(crate) use trampoline_leaf as trampoline_caller;

fn linked(cfa_offset: i64) -> Rule {
    Rule::loosely_linked((cfa_offset / 8).clamp(0, u8::MAX.into()) as u8)
}

/// What an instruction tells of the frame.
enum Deed {
    Nothing,
    MovesSp(i64),
    /// It stores the frame record, or points the frame pointer at it, so far above the stack pointer.
    BuildsRecord(i64),
    /// It returns, or signs or checks the link register.
    UsesLink,
    /// It calls, or loads or leans on the frame record, or leads where we cannot follow.
    NeedsFrame,
    /// Through x16 or x17, as a linker's stubs do.
    JumpsOn,
    Jumps(i64),
    Branches(i64),
}

/// The signed field of so many bits from bit `low` up.
fn field(word: u32, low: u32, bits: u32) -> i64 {
    (word.wrapping_shl(32_u32.wrapping_sub(low).wrapping_sub(bits)) as i32)
        .wrapping_shr(32_u32.wrapping_sub(bits))
        .into()
}

fn deed_of(word: u32) -> Deed {
    let is = |mask: u32, value: u32| word & mask == value;
    let (target, base, second) = (word & 31, word >> 5 & 31, word >> 10 & 31);
    let immediate = i64::from(word >> 10 & 0xfff).wrapping_shl(if word >> 22 & 1 == 1 { 12 } else { 0 });
    let is_load = word >> 22 & 1 == 1;
    if is(0xfe00_0000, 0xa800_0000) || is(0xfe00_0000, 0x6c00_0000) {
        // A pair of general or vector registers. With bit 23, it moves its base too.
        let (offset, moves_base, is_general) =
            (field(word, 15, 7) << 3, word >> 23 & 1 == 1, word >> 26 & 1 == 0);
        return match (is_general && (target >= 29 && target != 31 || second >= 29 && second != 31), is_load) {
            (true, true) => Deed::NeedsFrame,
            (true, false) if (target, second, base) == (29, 30, 31) => Deed::BuildsRecord(offset),
            _ if base == 31 && moves_base => Deed::MovesSp(offset),
            _ => Deed::Nothing,
        };
    }
    match () {
        // ret, retaa and retab; paciasp, pacibsp, autiasp and autibsp
        _ if word == 0xd65f_03c0 || is(0xffff_fbff, 0xd65f_0bff) || is(0xffff_ff3f, 0xd503_233f) => {
            Deed::UsesLink
        }
        _ if is(0xffff_ffdf, 0xd61f_0200) => Deed::JumpsOn,
        // bl; any other branch through a register; brk, hlt and udf
        _ if is(0xfc00_0000, 0x9400_0000) || is(0xfe00_0000, 0xd600_0000) => Deed::NeedsFrame,
        _ if is(0xff80_001f, 0xd400_0000) || is(0xffff_0000, 0) => Deed::NeedsFrame,
        _ if is(0xfc00_0000, 0x1400_0000) => Deed::Jumps(field(word, 0, 26) << 2),
        // b.cond, cbz and cbnz; tbz and tbnz
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Deed::Branches(field(word, 5, 19) << 2)
        }
        _ if is(0x7e00_0000, 0x3600_0000) => Deed::Branches(field(word, 5, 14) << 2),
        // add and sub of a constant
        _ if is(0xbf80_0000, 0x9100_0000) => {
            let amount = if word >> 30 & 1 == 1 { immediate.wrapping_neg() } else { immediate };
            match (target, base) {
                (31, 31) => Deed::MovesSp(amount),
                (29, 31) => Deed::BuildsRecord(amount),
                (31, _) | (_, 29) => Deed::NeedsFrame,
                _ => Deed::Nothing,
            }
        }
        // ldr or ldur of the frame pointer or the link register; mov to the link register
        _ if (is(0xfec0_0000, 0xf840_0000) || is(0xffe0_ffe0, 0xaa00_03e0)) && (29..31).contains(&target) => {
            Deed::NeedsFrame
        }
        // ldr or str that moves the stack pointer
        _ if is(0x3b20_07e0, 0x3800_07e0) => Deed::MovesSp(field(word, 12, 9)),
        _ => Deed::Nothing,
    }
}

/// Follows the code until it shows whether the frame pointer is this function's own. If it is not, the caller is in the link
/// register, and this returns the CFA's likely offset from the stack pointer.
fn look_ahead(pc: u64, is_in_module: bool, memory: &mut impl Memory) -> Option<i64> {
    let (mut address, mut word, mut rise) = (pc, memory.read_code(pc)? as u32, 0_i64);
    // A loop that jumps back at its end is left by a branch further up.
    let mut way_out = None;
    for _ in 0..MAX_LOOK_AHEAD {
        let mut next = address.wrapping_add(4);
        match deed_of(word) {
            Deed::Nothing => {}
            Deed::MovesSp(bytes) => rise = rise.saturating_add(bytes),
            Deed::BuildsRecord(offset) => return Some(rise.saturating_add(offset).saturating_add(16)),
            Deed::UsesLink => return Some(rise),
            // A bytecode handler dispatches in this way, with its interpreter's frame in place.
            Deed::JumpsOn => return is_in_module.then_some(rise),
            Deed::NeedsFrame => return None,
            Deed::Branches(distance) => {
                way_out =
                    Some((address.wrapping_add_signed(distance), rise)).filter(|_| distance > 0).or(way_out)
            }
            Deed::Jumps(distance) => {
                let target = (address.wrapping_add_signed(distance), rise);
                (next, rise) =
                    way_out.take_if(|&mut (exit, _)| distance <= 0 && exit > address).unwrap_or(target);
            }
        }
        address = next;
        word = memory.read(address & !7)?.wrapping_shr((address as u32 & 4) << 3) as u32;
    }
    None
}
