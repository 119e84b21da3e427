//! Recordings that are well formed, but have extreme numbers in them.

use crate::recording::{HEADER_BYTES, reseal, seed};

/// Numbers at the edges of their types, also as steps.
pub const VALUES: [u64; 6] = [0, u32::MAX as u64, 1 << 62, 1 << 63, u64::MAX - 1, u64::MAX];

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
    let (mut bytes, mut places) = (seed()[..HEADER_BYTES].to_vec(), 0..);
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
        bytes.push(tag);
        put_number(changed.len() as u64, &mut bytes);
        bytes.extend(changed);
    }
    reseal(&mut bytes);
    bytes
}

pub fn number_count() -> usize {
    seed_records().iter().map(|(_, body)| numbers(body).count()).sum()
}

/// The letters of texts count too.
fn numbers(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte < 0x80)
}

fn seed_records() -> Vec<(u8, Vec<u8>)> {
    let (seed, mut records) = (seed(), Vec::new());
    let mut rest = &seed[HEADER_BYTES..];
    while let Some(frame) = rest.split_off(..8) {
        let mut chunk = rest.split_off(..u32::from_le_bytes(*frame.first_chunk().unwrap()) as usize).unwrap();
        while let Some(&tag) = chunk.split_off_first() {
            let digits = chunk.split_off(..numbers(chunk).next().unwrap().len()).unwrap();
            let length = digits.iter().rfold(0, |length, digit| length << 7 | usize::from(digit & 0x7f));
            records.push((tag, chunk.split_off(..length).unwrap().into()));
        }
    }
    records
}
