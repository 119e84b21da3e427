//! Packing numbers and bytes into the words of a record.

#[inline]
pub(crate) fn pack(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

#[inline]
pub(crate) fn unpack(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

/// Bytes as they lie in a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackedBytes<'a> {
    words: &'a [u64],
    length: usize,
}

impl<'a> PackedBytes<'a> {
    pub(crate) fn split_from(words: &'a [u64], length: u32, limit: usize) -> Option<(Self, &'a [u64])> {
        let length = length as usize;
        if length > limit {
            return None;
        }
        let (words, rest) = words.split_at_checked(length.div_ceil(8))?;
        Some((Self { words, length }, rest))
    }

    pub fn iter(&self) -> impl Iterator<Item = u8> + 'a {
        self.words.iter().flat_map(|word| word.to_le_bytes()).take(self.length)
    }
}
