//! Compresses chunks. Names and machine code, which outweigh the samples of a large program, shrink to about a third.

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

/// A smaller chunk gains too little to be worth a compressor's memory.
const MIN_BYTES: usize = 1024;
/// Samples come a few at a time, and the first level would leave a third more of them. Higher ones gain little.
const LEVEL: u32 = 2;
/// A chunk of this size is mostly names and code. There the first level takes half the time, and leaves a tenth more.
const LARGE_BYTES: usize = 32 << 10;
const LEVEL_FOR_LARGE: u32 = 1;
/// A chunk inflates to at most so many times its size, which keeps a small file from standing for a huge one.
const MAX_RATIO: usize = 8;

#[derive(Default)]
pub(super) struct Deflater {
    for_small: Option<Compress>,
    for_large: Option<Compress>,
}

impl Deflater {
    /// Appends `records` deflated, and returns true, unless that gains nothing.
    pub fn append(&mut self, records: &[u8], out: &mut Vec<u8>) -> bool {
        if records.len() < MIN_BYTES {
            return false;
        }
        let (compress, level) = if records.len() < LARGE_BYTES {
            (&mut self.for_small, LEVEL)
        } else {
            (&mut self.for_large, LEVEL_FOR_LARGE)
        };
        let compress = compress.get_or_insert_with(|| Compress::new(Compression::new(level), false));
        compress.reset();
        let start = out.len();
        out.resize(start + records.len() - 1, 0);
        let status = compress.compress(records, &mut out[start..], FlushCompress::Finish);
        let fits = matches!(status, Ok(Status::StreamEnd));
        // A chunk that shrinks past `MAX_RATIO` is padded.
        let length = (compress.total_out() as usize).max(records.len().div_ceil(MAX_RATIO));
        out.truncate(if fits { start + length } else { start });
        fits
    }
}

#[derive(Default)]
pub(super) struct Inflater {
    state: Option<Decompress>,
    records: Vec<u8>,
}

impl Inflater {
    /// Returns `None` if `stored` is malformed, or inflates past `max_bytes` or `MAX_RATIO`.
    pub fn inflate(&mut self, stored: &[u8], max_bytes: usize) -> Option<&[u8]> {
        let state = self.state.get_or_insert_with(|| Decompress::new(false));
        state.reset(false);
        let room = stored.len().saturating_mul(MAX_RATIO).min(max_bytes);
        self.records.resize(room.max(self.records.len()), 0);
        let status = state.decompress(stored, &mut self.records[..room], FlushDecompress::Finish).ok()?;
        (status == Status::StreamEnd).then(|| &self.records[..state.total_out() as usize])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn whatever_is_deflated_comes_back(noise in proptest::collection::vec(any::<u8>(), 0..3000), zeros in 0..40_000_usize) {
            let records = [&noise[..], &vec![0; zeros]].concat();
            let (mut deflater, mut inflater) = (Deflater::default(), Inflater::default());
            for _ in 0..2 {
                let mut out = vec![7];
                let gained = deflater.append(&records, &mut out);
                prop_assert!(gained || zeros < MIN_BYTES);
                let most = if gained { records.len() } else { 1 };
                prop_assert!(out[0] == 7 && out.len() <= most);
                if gained {
                    prop_assert_eq!(inflater.inflate(&out[1..], usize::MAX), Some(&records[..]));
                    prop_assert_eq!(inflater.inflate(&out[1..], records.len() - 1), None);
                }
            }
        }
    }

    #[test]
    fn a_bomb_is_refused() {
        let mut stored = Vec::new();
        assert!(Deflater::default().append(&[0; 80_000], &mut stored));
        assert_eq!(stored.len(), 10_000);
        assert!(Inflater::default().inflate(&stored, usize::MAX).is_some());
        assert_eq!(Inflater::default().inflate(&stored[..9_999], usize::MAX), None);
    }
}
