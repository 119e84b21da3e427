//! The unwind rules of ordinary frames, packed small enough to cache.

/// How to get from a frame to its caller. CFA is the caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rule(u32);

// Layout: kind in bits 0..3, `fp_slot` in bits 3..11, `cfa_words` in bits 11..30.
const KIND_MASK: u32 = 7;
const FP_SLOT_SHIFT: u32 = 3;
const CFA_SHIFT: u32 = 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// CFA = sp + offset; pc = \[CFA - 8\]; fp = \[CFA - slot\], or unchanged.
    FromSp = 1,
    /// CFA = fp + offset; the rest as for `FromSp`.
    FromFp = 2,
    /// No table covers the code. Guess CFA = fp + 16; pc = \[fp + 8\]; fp = \[fp\].
    Guess = 3,
    /// The frame has no caller.
    Root = 4,
    /// The table's row needs more than this form can say, so it is evaluated each time.
    Complex = 5,
    /// The return address is a function's first instruction, which `makecontext` and its kin put under a new stack.
    Planted = 6,
}

impl Rule {
    pub const BITS: u32 = 30;
    pub const GUESS: Self = Self(Kind::Guess as u32);
    pub const ROOT: Self = Self(Kind::Root as u32);
    pub const PLANTED: Self = Self(Kind::Planted as u32);
    pub const COMPLEX: Self = Self(Kind::Complex as u32);

    /// CFA = sp + 8 × `words`, with the frame pointer unchanged.
    pub const fn above_sp(words: u8) -> Self {
        Self(Kind::FromSp as u32 | (words as u32) << CFA_SHIFT)
    }

    /// `fp_below_cfa` is zero where the frame pointer is unchanged. Returns `COMPLEX` for what does not fit.
    pub fn offsets(kind: Kind, cfa_offset: i64, fp_below_cfa: i64) -> Self {
        let words = |bytes: i64, limit: u32| {
            u32::try_from(bytes / 8).ok().filter(|&words| bytes % 8 == 0 && words < limit)
        };
        match (words(cfa_offset, 1 << (Self::BITS - CFA_SHIFT)), words(fp_below_cfa, 1 << 8)) {
            (Some(cfa), Some(slot)) => Self(kind as u32 | slot << FP_SLOT_SHIFT | cfa << CFA_SHIFT),
            _ => Self::COMPLEX,
        }
    }

    #[inline]
    pub fn is(self, kind: Kind) -> bool {
        self.0 & KIND_MASK == kind as u32
    }

    #[inline]
    pub fn cfa_offset(self) -> u64 {
        u64::from(self.0 >> CFA_SHIFT) << 3
    }

    #[inline]
    pub fn fp_below_cfa(self) -> u64 {
        u64::from(self.0 >> FP_SLOT_SHIFT & 0xff) << 3
    }

    #[inline]
    pub fn pc_below_cfa(self) -> u64 {
        8
    }

    #[inline]
    pub fn to_bits(self) -> u32 {
        self.0
    }

    /// No rule is all zeros, so that stands for an empty cache entry.
    #[inline]
    pub fn from_bits(bits: u32) -> Option<Self> {
        (bits != 0).then_some(Self(bits))
    }
}
