//! Makes recordings that are well formed, but have extreme numbers in them.

use tickscope_format::Records;

use crate::recording::{HEADER_BYTES, reseal, seed};

/// Numbers at the edges of their types, also as steps.
pub const VALUES: [u64; 6] = [0, u32::MAX as u64, 1 << 62, 1 << 63, u64::MAX - 1, u64::MAX];

/// Appends a number in LEB128.
fn put_number(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// The seed with some of its numbers replaced, each given by its place among [`number_count`]. Changing bytes seldom
/// makes a number longer, because its record's length has to change with it.
pub fn recording_with(changes: &[(usize, u64)]) -> Vec<u8> {
    let mut bytes = seed()[..HEADER_BYTES].to_vec();
    let mut places = 0..;
    // One chunk, for `reseal` to finish.
    bytes.extend([i32::MAX, 0].map(i32::to_le_bytes).concat());
    for (tag, body) in seed_records() {
        let mut changed = Vec::new();
        for (number, place) in numbers(&body).zip(&mut places) {
            match changes.iter().find(|change| change.0 == place) {
                Some(&(_, value)) => put_number(value, &mut changed),
                None => changed.extend(number),
            }
        }
        put_number(tag, &mut bytes);
        put_number(changed.len() as u64, &mut bytes);
        bytes.extend(changed);
    }
    reseal(&mut bytes);
    bytes
}

pub fn number_count() -> usize {
    seed_records().iter().map(|(_, body)| numbers(body).count()).sum()
}

/// Splits bytes into LEB128 numbers. The letters of texts count as numbers too.
fn numbers(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte < 0x80)
}

/// The tag and the body of each of the seed's records.
fn seed_records() -> Vec<(u64, Vec<u8>)> {
    let seed = seed();
    let mut records = Vec::new();
    let mut rest = &seed[HEADER_BYTES..];
    while let Some(prefix) = rest.split_off(..8) {
        let chunk = rest.split_off(..u32::from_le_bytes(*prefix.first_chunk().unwrap()) as usize).unwrap();
        records.extend(Records(chunk).map(Option::unwrap).map(|(tag, body)| (tag, body.to_vec())));
    }
    records
}
