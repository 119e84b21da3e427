//! How x86-64 packs a rule's offsets: the frame pointer's slot in bits 3..11, and the CFA's words in bits 11..30.
//!
//! A call pushes the return address, so that is always just below the CFA.

use crate::rule::{Kind, Rule};

const FP_SLOT_SHIFT: u32 = 3;
const CFA_SHIFT: u32 = 11;
/// Slots count down from this far above the CFA: Windows code can save registers in its caller's frame. Slot zero means
/// that the frame pointer is not saved.
const FIRST_SLOT: i64 = 40;

/// CFA = sp + 8 × `words`, with the frame pointer unchanged.
pub const fn above_sp(words: u8) -> Rule {
    Rule(Kind::FromSp as u32 | (words as u32) << CFA_SHIFT)
}

/// Returns [`Rule::COMPLEX`] for what does not fit.
pub fn pack(kind: Kind, cfa_offset: i64, fp_below_cfa: Option<i64>) -> Rule {
    let words = |bytes: i64, range: core::ops::Range<u32>| {
        u32::try_from(bytes / 8).ok().filter(|words| bytes % 8 == 0 && range.contains(words))
    };
    let slot = fp_below_cfa.map_or(Some(0), |below| words(below.saturating_add(FIRST_SLOT), 1..1 << 8));
    match (words(cfa_offset, 0..1 << (Rule::BITS - CFA_SHIFT)), slot) {
        (Some(cfa), Some(slot)) => Rule(kind as u32 | slot << FP_SLOT_SHIFT | cfa << CFA_SHIFT),
        _ => Rule::COMPLEX,
    }
}

#[inline]
pub fn cfa_offset(rule: Rule) -> u64 {
    u64::from(rule.0 >> CFA_SHIFT) << 3
}

/// The distance wraps round for a slot above the CFA.
#[inline]
pub fn fp_below_cfa(rule: Rule) -> Option<u64> {
    let slot = u64::from(rule.0 >> FP_SLOT_SHIFT & 0xff);
    (slot != 0).then(|| (slot << 3).wrapping_sub(FIRST_SLOT as u64))
}
