//! Looking into a recording by docs/format.md alone.

use std::io::Read;

/// Its records, inflated.
pub fn records(recording: &[u8]) -> Vec<u8> {
    let (mut rest, mut records) = (&recording[12..], Vec::new());
    while let Some((&[a, b, c, d, ..], after)) = rest.split_first_chunk::<8>() {
        let stored;
        (stored, rest) = after.split_at(u32::from_le_bytes([a, b, c, d & 0x7f]) as usize);
        match d >> 7 {
            0 => records.extend(stored),
            _ => _ = flate2::read::DeflateDecoder::new(stored).read_to_end(&mut records).expect("DEFLATE"),
        }
    }
    records
}

pub fn holds(recording: &[u8], wanted: &[u8]) -> bool {
    records(recording).windows(wanted.len()).any(|window| window == wanted)
}
