//! The encodings of aarch64 that both the unwinder and the readers of machine code need.

/// The landing pad for indirect calls.
pub const BTI_C: u32 = 0xd503_245f;

/// The signed field of `bits` bits from bit `low` up.
pub fn signed_field(word: u32, low: u32, bits: u32) -> i64 {
    (word.wrapping_shl(32_u32.wrapping_sub(low).wrapping_sub(bits)) as i32)
        .wrapping_shr(32_u32.wrapping_sub(bits))
        .into()
}

pub fn is_bl(word: u32) -> bool {
    word & 0xfc00_0000 == 0x9400_0000
}

pub fn is_adrp(word: u32) -> bool {
    word & 0x9f00_0000 == 0x9000_0000
}

/// The address that an `adr`, an `adrp` or a load of a literal names.
pub fn named_address(word: u32, address: u64) -> Option<u64> {
    let distance = signed_field(word, 5, 19) << 2 | i64::from(word >> 29 & 3);
    match word {
        // adr, adrp and ldr
        _ if word & 0x9f00_0000 == 0x1000_0000 => Some(address.wrapping_add_signed(distance)),
        _ if is_adrp(word) => Some((address & !0xfff).wrapping_add_signed(distance << 12)),
        _ if word & 0x3b00_0000 == 0x1800_0000 => Some(address.wrapping_add_signed(distance & !3)),
        _ => None,
    }
}
