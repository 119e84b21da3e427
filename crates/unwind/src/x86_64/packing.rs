//! A rule's offsets: the frame pointer's slot in bits 3..11, and the CFA's words in bits 11..30.

use crate::rule::{Kind, Rule};

const FP_SLOT_SHIFT: u32 = 3;
const CFA_SHIFT: u32 = 11;
/// Slots count down from this far above the CFA: Windows code can save registers in its caller's frame.
const FIRST_SLOT: i64 = 40;

impl Rule {
    /// CFA = sp + 8 × `words`, with the frame pointer unchanged.
    pub(super) const fn above_sp(words: u8) -> Self {
        Self(Kind::FromSp as u32 | (words as u32) << CFA_SHIFT)
    }

    /// Returns `COMPLEX` for what does not fit.
    pub(super) fn offsets(kind: Kind, cfa_offset: i64, fp_below_cfa: Option<i64>) -> Self {
        let words = |bytes: i64, range: core::ops::Range<u32>| {
            u32::try_from(bytes / 8).ok().filter(|words| bytes % 8 == 0 && range.contains(words))
        };
        let slot = fp_below_cfa.map_or(Some(0), |below| words(below.saturating_add(FIRST_SLOT), 1..1 << 8));
        match (words(cfa_offset, 0..1 << (Self::BITS - CFA_SHIFT)), slot) {
            (Some(cfa), Some(slot)) => Self(kind as u32 | slot << FP_SLOT_SHIFT | cfa << CFA_SHIFT),
            _ => Self::COMPLEX,
        }
    }

    #[inline]
    pub(crate) fn cfa_offset(self) -> u64 {
        u64::from(self.0 >> CFA_SHIFT) << 3
    }

    #[inline]
    pub(crate) fn pc_below_cfa(self) -> u64 {
        8
    }

    /// It wraps round for a slot above the CFA.
    #[inline]
    pub(crate) fn fp_below_cfa(self) -> Option<u64> {
        let slot = u64::from(self.0 >> FP_SLOT_SHIFT & 0xff);
        (slot != 0).then(|| (slot << 3).wrapping_sub(FIRST_SLOT as u64))
    }

    /// Whether the CFA may be too low. A frame pointer here always lies just below the return address that a call pushed.
    #[inline]
    pub(crate) fn is_loose(self) -> bool {
        false
    }
}
