//! Rules for interrupted aarch64 code that no table covers.
//!
//! The return address is in the link register until a function has built its frame record, and again once it has left it.
//! To tell which is the case, this follows the instructions that would run next until one of them settles it.

use super::encoding::{is_bl, signed_field};
use super::packing::guessed_link;
use crate::memory::Memory;
use crate::rule::Rule;

/// A prologue or an epilogue is never this far from code that has no frame, except in a long leaf.
const MAX_LOOK_AHEAD: usize = 96;
const SMALLEST_PAGE: u64 = 4096;

pub fn rule_at(pc: u64, is_in_module: bool, memory: &mut impl Memory) -> Rule {
    match look_ahead(pc, is_in_module, memory) {
        Some(cfa_offset) => guessed_link((cfa_offset / 8).clamp(0, u8::MAX.into()) as u8),
        None => Rule::GUESS,
    }
}

/// `words` are the instructions before an address and at it.
pub fn is_return_address(words: u64) -> bool {
    let (before, here) = (words as u32, (words >> 32) as u32);
    // bl; blr, with or without authentication; mov x8, 139, which begins a return from a signal
    is_bl(before) || before & 0xfeff_f000 == 0xd63f_0000 || here == 0xd280_1168
}

/// What an instruction tells of the frame.
pub enum Effect {
    Nothing,
    MovesSp(i64),
    /// It stores the frame record, or points the frame pointer at it, this far above the stack pointer.
    BuildsRecord(i64),
    /// It returns, or signs or checks the link register.
    UsesLink,
    /// It calls, or loads or relies on the frame record, or leads where we cannot follow.
    NeedsFrame,
    /// It jumps through x16 or x17, as a linker's stubs do.
    JumpsThroughScratch,
    /// It always jumps, by this many bytes.
    Jumps(i64),
    /// It may jump, by this many bytes.
    Branches(i64),
}

pub fn effect_of(word: u32) -> Effect {
    let is = |mask: u32, value: u32| word & mask == value;
    // Register numbers: 29 is the frame pointer, 30 the link register, and 31 the stack pointer or zero.
    let target = word & 31;
    let base = word >> 5 & 31;
    let immediate = i64::from(word >> 10 & 0xfff).wrapping_shl(if word >> 22 & 1 == 1 { 12 } else { 0 });
    let is_load = word >> 22 & 1 == 1;
    if is(0xfe00_0000, 0xa800_0000) || is(0xfe00_0000, 0x6c00_0000) {
        // A pair of general or vector registers. With bit 23, it moves its base too.
        let second = word >> 10 & 31;
        let offset = signed_field(word, 15, 7) << 3;
        let moves_base = word >> 23 & 1 == 1;
        let is_general = word >> 26 & 1 == 0;
        let has_fp_or_link = is_general && (matches!(target, 29 | 30) || matches!(second, 29 | 30));
        return match (has_fp_or_link, is_load) {
            (true, true) => Effect::NeedsFrame,
            (true, false) if (target, second, base) == (29, 30, 31) => Effect::BuildsRecord(offset),
            _ if base == 31 && moves_base => Effect::MovesSp(offset),
            _ => Effect::Nothing,
        };
    }
    match () {
        // ret, retaa and retab; paciasp, pacibsp, autiasp and autibsp
        _ if word == 0xd65f_03c0 || is(0xffff_fbff, 0xd65f_0bff) || is(0xffff_ff3f, 0xd503_233f) => {
            Effect::UsesLink
        }
        _ if is(0xffff_ffdf, 0xd61f_0200) => Effect::JumpsThroughScratch,
        // bl; any other branch through a register; brk, hlt and udf
        _ if is_bl(word) || is(0xfe00_0000, 0xd600_0000) => Effect::NeedsFrame,
        _ if is(0xff80_001f, 0xd400_0000) || is(0xffff_0000, 0) => Effect::NeedsFrame,
        _ if is(0xfc00_0000, 0x1400_0000) => Effect::Jumps(signed_field(word, 0, 26) << 2),
        // b.cond, cbz and cbnz; tbz and tbnz
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Effect::Branches(signed_field(word, 5, 19) << 2)
        }
        _ if is(0x7e00_0000, 0x3600_0000) => Effect::Branches(signed_field(word, 5, 14) << 2),
        // add and sub of a constant
        _ if is(0xbf80_0000, 0x9100_0000) => {
            let amount = if word >> 30 & 1 == 1 { immediate.wrapping_neg() } else { immediate };
            match (target, base) {
                (31, 31) => Effect::MovesSp(amount),
                (29, 31) => Effect::BuildsRecord(amount),
                (31, _) | (_, 29) => Effect::NeedsFrame,
                _ => Effect::Nothing,
            }
        }
        // ldr or ldur of the frame pointer or the link register; mov to the link register
        _ if (is(0xfec0_0000, 0xf840_0000) || is(0xffe0_ffe0, 0xaa00_03e0)) && (29..31).contains(&target) => {
            Effect::NeedsFrame
        }
        // ldr or str that moves the stack pointer
        _ if is(0x3b20_07e0, 0x3800_07e0) => Effect::MovesSp(signed_field(word, 12, 9)),
        _ => Effect::Nothing,
    }
}

/// Follows the code until it shows whether the frame pointer is this function's own. If it is not, the caller is in the link
/// register, and this returns the CFA's likely offset from the stack pointer.
fn look_ahead(pc: u64, is_in_module: bool, memory: &mut impl Memory) -> Option<i64> {
    let mut address = pc;
    let mut word = memory.read_code(pc)? as u32;
    // How far the stack pointer has risen since `pc`.
    let mut rise = 0_i64;
    // A loop that jumps back at its end is left by a branch further up. This is the last one's target, and the rise there.
    let mut loop_exit = None;
    for _ in 0..MAX_LOOK_AHEAD {
        let mut next = address.wrapping_add(4);
        match effect_of(word) {
            Effect::Nothing => {}
            Effect::MovesSp(bytes) => rise = rise.saturating_add(bytes),
            Effect::BuildsRecord(offset) => return Some(rise.saturating_add(offset).saturating_add(16)),
            Effect::UsesLink => return Some(rise),
            // A bytecode handler dispatches in this way, with its interpreter's frame in place.
            Effect::JumpsThroughScratch => return is_in_module.then_some(rise),
            Effect::NeedsFrame => return None,
            Effect::Branches(distance @ 1..) => {
                loop_exit = Some((address.wrapping_add_signed(distance), rise))
            }
            Effect::Branches(_) => {}
            Effect::Jumps(distance) => match loop_exit {
                Some((exit, rise_at_exit)) if distance <= 0 && exit > address => {
                    next = exit;
                    rise = rise_at_exit;
                    loop_exit = None;
                }
                _ => next = address.wrapping_add_signed(distance),
            },
        }
        address = next;
        // The thread keeps its module and its own page mapped, but generated code elsewhere can be freed at any time.
        if !is_in_module && (address ^ pc) >= SMALLEST_PAGE {
            memory.distrust();
        }
        word = memory.read(address & !7)?.wrapping_shr((address as u32 & 4) << 3) as u32;
    }
    None
}
