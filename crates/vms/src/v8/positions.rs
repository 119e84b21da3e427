//! Reading a table of source positions, which maps offsets in bytecode or machine code to offsets in a script.
//!
//! Each entry is two numbers of variable length: how much the offset in the code grows, and how the position changes.

use super::bytes::Bytes;
use super::heap::{Heap, Object};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The offset in the source.
    pub offset: Option<u32>,
    /// Which of the code's inlined calls the position is in.
    pub inlining: Option<u64>,
}

impl Position {
    /// Both fields are stored plus one, so that zero stands for none.
    pub fn from_word(word: u64) -> Self {
        let is_in_v8_itself = word & 1 != 0;
        let offset = if is_in_v8_itself { None } else { ((word >> 1) as u32 & 0x3fff_ffff).checked_sub(1) };
        Self { offset, inlining: (word >> 31 & 0xffff).checked_sub(1) }
    }
}

/// The lowest bit is the sign.
fn signed(number: u64) -> i64 {
    (number >> 1) as i64 ^ (number as i64 & 1).wrapping_neg()
}

/// Each entry's offset in the code, and its position. That of a function's entry has the offset -1.
pub fn entries(heap: &Heap<'_>, mut table: Bytes<'_>) -> impl Iterator<Item = (i64, Position)> {
    // The lowest bits are flags, which tell statements from expressions.
    let flag_bits = if heap.known.is_at_least(14, 0) { 2 } else { 1 };
    let (mut code_offset, mut word) = (-1_i64, 0_u64);
    core::iter::from_fn(move || {
        code_offset = code_offset.saturating_add_unsigned(table.variable_length_number()? >> flag_bits);
        word = word.wrapping_add_signed(signed(table.variable_length_number()?));
        Some((code_offset, Position::from_word(word)))
    })
}

/// The position of the last entry that is not after `wanted`.
pub fn find(heap: &Heap<'_>, table: Object, wanted: u64) -> Option<Position> {
    let before = entries(heap, heap.bytes(table)?).take_while(|&(offset, _)| offset <= wanted as i64);
    Some(before.last().map(|(_, position)| position).unwrap_or_default())
}
