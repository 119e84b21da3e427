//! How aarch64 packs a rule's offsets: a flag in bit 3, the CFA's words in bits 4..17, and the return address's slot in
//! bits 17..30.
//!
//! A frame record can lie anywhere in its frame, but its two words are always neighbours.

use crate::rule::{Kind, Rule};

const SAVES_FP: u32 = 1 << 3;
/// A rule that is [`Kind::Linked`] saves nothing, so there the same bit says that the CFA is a guess.
const CFA_IS_GUESSED: u32 = SAVES_FP;
const CFA_SHIFT: u32 = 4;
const PC_SLOT_SHIFT: u32 = 17;
const MAX_WORDS: u32 = (1 << 13) - 1;

/// For code that no table covers: the caller is in the link register, and the CFA is likely sp + 8 × `cfa_words`.
pub const fn guessed_link(cfa_words: u8) -> Rule {
    Rule(Kind::Linked as u32 | CFA_IS_GUESSED | (cfa_words as u32) << CFA_SHIFT)
}

/// Returns [`Rule::COMPLEX`] for what does not fit.
pub fn pack(kind: Kind, cfa_offset: i64, pc_below_cfa: i64, saves_fp: bool) -> Rule {
    let words =
        |bytes: i64| u32::try_from(bytes / 8).ok().filter(|&words| bytes % 8 == 0 && words <= MAX_WORDS);
    let flag = if saves_fp { SAVES_FP } else { 0 };
    match (words(cfa_offset), words(pc_below_cfa)) {
        (Some(cfa), Some(slot)) => Rule(kind as u32 | flag | cfa << CFA_SHIFT | slot << PC_SLOT_SHIFT),
        _ => Rule::COMPLEX,
    }
}

#[inline]
pub fn cfa_offset(rule: Rule) -> u64 {
    u64::from(rule.0 >> CFA_SHIFT & MAX_WORDS) << 3
}

#[inline]
pub fn pc_below_cfa(rule: Rule) -> u64 {
    u64::from(rule.0 >> PC_SLOT_SHIFT) << 3
}

#[inline]
pub fn fp_below_cfa(rule: Rule) -> Option<u64> {
    (rule.0 & SAVES_FP != 0).then(|| pc_below_cfa(rule).wrapping_add(8))
}

#[inline]
pub fn cfa_may_be_low(rule: Rule) -> bool {
    rule.is(Kind::Guess) || (rule.is(Kind::Linked) && rule.0 & CFA_IS_GUESSED != 0)
}
