//! A rule's offsets: a flag in bit 3, the CFA's words in bits 4..17, and the return address's slot in bits 17..30.
//!
//! A frame record can lie anywhere in its frame, but its two words are always neighbours.

use crate::rule::{Kind, Rule};

/// The frame pointer is saved. In a rule that is `Linked`: the CFA is a guess.
const FLAG: u32 = 1 << 3;
const CFA_SHIFT: u32 = 4;
const PC_SLOT_SHIFT: u32 = 17;
const MAX_WORDS: u32 = (1 << 13) - 1;

impl Rule {
    /// For code that no table covers.
    pub(super) const fn loosely_linked(cfa_words: u8) -> Self {
        Self(Kind::Linked as u32 | FLAG | (cfa_words as u32) << CFA_SHIFT)
    }

    /// Returns `COMPLEX` for what does not fit.
    pub(super) fn offsets(kind: Kind, cfa_offset: i64, pc_below_cfa: i64, saves_fp: bool) -> Self {
        let words =
            |bytes: i64| u32::try_from(bytes / 8).ok().filter(|&words| bytes % 8 == 0 && words <= MAX_WORDS);
        match (words(cfa_offset), words(pc_below_cfa)) {
            (Some(cfa), Some(slot)) => {
                Self(kind as u32 | if saves_fp { FLAG } else { 0 } | cfa << CFA_SHIFT | slot << PC_SLOT_SHIFT)
            }
            _ => Self::COMPLEX,
        }
    }

    #[inline]
    pub(crate) fn cfa_offset(self) -> u64 {
        u64::from(self.0 >> CFA_SHIFT & MAX_WORDS) << 3
    }

    #[inline]
    pub(crate) fn pc_below_cfa(self) -> u64 {
        u64::from(self.0 >> PC_SLOT_SHIFT) << 3
    }

    #[inline]
    pub(crate) fn fp_below_cfa(self) -> Option<u64> {
        (self.0 & FLAG != 0).then(|| self.pc_below_cfa().wrapping_add(8))
    }

    /// Whether the CFA may be too low.
    #[inline]
    pub(crate) fn is_loose(self) -> bool {
        self.is(Kind::Guess) || (self.is(Kind::Linked) && self.0 & FLAG != 0)
    }
}
