//! A rule says how to get from a frame to its caller, packed small enough to cache.
//!
//! The canonical frame address (CFA) is the caller's stack pointer. Saved registers are found relative to it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub(crate) u32);

/// The kind is in bits 0..3. Each processor's `packing.rs` has the rest.
const KIND_MASK: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// CFA = sp + offset; pc = \[CFA - one slot\]; fp = \[CFA - another\], or unchanged.
    FromSp = 1,
    /// CFA = fp + offset; pc and fp are as for `FromSp`.
    FromFp = 2,
    /// No table covers the code. Guess CFA = fp + 16; pc = \[fp + 8\]; fp = \[fp\]. The other bits may hold what the
    /// instructions suggest instead, which the walk checks against the stack.
    Guess = 3,
    /// The frame has no caller.
    Root = 4,
    /// The table's row needs more than this form can say, so it is evaluated each time.
    Complex = 5,
    /// The return address is a function's first instruction, which `makecontext` and its kin put under a new stack.
    Planted = 6,
    /// CFA = sp + offset; pc = the link register; fp is unchanged.
    Linked = 7,
}

impl Rule {
    pub(crate) const BITS: u32 = 30;
    pub(crate) const GUESS: Self = Self(Kind::Guess as u32);
    pub(crate) const ROOT: Self = Self(Kind::Root as u32);
    pub(crate) const PLANTED: Self = Self(Kind::Planted as u32);
    /// The last byte of a function is a return instruction. As a call, it stands for the planted address after it.
    pub(crate) const RETURN_OR_PLANTED: Self = Self(Kind::Planted as u32 | 8);
    /// Code with no table, at an address that follows no call. So it may have been planted.
    pub(crate) const NEVER_CALLED: Self = Self(Kind::Guess as u32 | 8);
    /// Code with no table that runs straight into a trap, as what starts a thread or a fiber does.
    pub(crate) const DEAD_END: Self = Self(Kind::Guess as u32 | 16);
    pub(crate) const COMPLEX: Self = Self(Kind::Complex as u32);

    #[inline]
    pub(crate) fn is(self, kind: Kind) -> bool {
        self.0 & KIND_MASK == kind as u32
    }

    /// Whether the return address is on the stack, at a fixed offset from sp or fp.
    #[inline]
    pub(crate) fn is_ordinary(self) -> bool {
        self.is(Kind::FromSp) || self.is(Kind::FromFp)
    }

    /// Turns a [`Kind::FromSp`] rule into a guess that suggests it.
    pub(crate) fn as_suggestion(self) -> Self {
        Self(self.0 & !KIND_MASK | Kind::Guess as u32)
    }

    /// The rule that a guess suggests.
    #[inline]
    pub(crate) fn suggested(self) -> Option<Self> {
        (self.is(Kind::Guess) && self.0 > Self::DEAD_END.0)
            .then_some(Self(self.0 & !KIND_MASK | Kind::FromSp as u32))
    }

    /// No rule is all zeros, so that stands for an empty cache entry.
    #[inline]
    pub fn from_bits(bits: u32) -> Option<Self> {
        (bits != 0).then_some(Self(bits))
    }

    #[inline]
    pub fn to_bits(self) -> u32 {
        self.0
    }
}
