//! The shape of a frame of generated code that keeps no frame pointer, as its runtime describes it.

/// Offsets are in bytes, upwards from the stack pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameLayout {
    /// How far the code has lowered the stack pointer since its first instruction.
    pub size: u32,
    /// Where the caller's frame pointer is saved, if it has left its register.
    pub frame_pointer: Option<u32>,
    /// The same for the link register, on a processor that has one.
    pub link: Option<u32>,
}

impl FrameLayout {
    pub const MAX_SIZE: u32 = (1 << FIELD_BITS) - 8;

    /// The word by which two copies of the probe pass it, which is never zero. They can be of different releases, so
    /// this never changes. No offset may be above [`Self::MAX_SIZE`].
    pub fn to_word(self) -> u64 {
        let field = |offset: Option<u32>| offset.map_or(0, |offset| u64::from(offset) | 1);
        field(Some(self.size))
            | field(self.frame_pointer) << FIELD_BITS
            | field(self.link) << (2 * FIELD_BITS)
    }

    #[inline]
    pub fn from_word(word: u64) -> Option<Self> {
        let field = |bits: u64| (bits & 1 == 1).then_some(bits as u32 & Self::MAX_SIZE);
        let (frame_pointer, link) = (field(word >> FIELD_BITS), field(word >> (2 * FIELD_BITS)));
        Some(Self { size: field(word)?, frame_pointer, link })
    }
}

/// Offsets are multiples of eight, so the lowest bit of a field can say that it is there.
const FIELD_BITS: u32 = 21;
