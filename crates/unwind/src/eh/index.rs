//! Searching `.eh_frame_hdr`, the sorted list of a module's functions and their entries (FDEs) in `.eh_frame`.

use core::ops::Range;

use gimli::{BaseAddresses, DwEhPe, EhFrameHdr, LittleEndian};

use crate::cache::Landmarks;
use crate::tables::{LookupError, TableSource};

/// A copy can cost a system call, so the search ends by copying this much at once.
const BATCH_BYTES: usize = 1024;

/// Where the `.eh_frame` begins, given the address and first bytes of its `.eh_frame_hdr`.
pub fn eh_frame_address(index_address: u64, mut head: [u8; 16]) -> Option<u64> {
    // Marks the search table as absent, because it is not among these bytes.
    head[2] = gimli::DW_EH_PE_omit.0;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index_address);
    EhFrameHdr::new(&head, LittleEndian).parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()
}

/// How a number in the index is stored.
#[derive(Clone, Copy)]
struct Encoding {
    bytes: usize,
    is_signed: bool,
    /// The number is a distance from the start of the index.
    is_relative: bool,
}

impl Encoding {
    /// Only numbers of a fixed size can be searched, and linkers write no others.
    fn new(code: u8) -> Option<Self> {
        let (bytes, is_signed) = match DwEhPe(code).format() {
            gimli::DW_EH_PE_udata4 => (4, false),
            gimli::DW_EH_PE_sdata4 => (4, true),
            gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => (8, false),
            _ => return None,
        };
        Some(Self { bytes, is_signed, is_relative: DwEhPe(code).application() == gimli::DW_EH_PE_datarel })
    }

    #[inline]
    fn decode(self, bytes: &[u8], index_start: u64) -> Option<u64> {
        let number = match (self.bytes, self.is_signed) {
            (4, true) => i64::from(i32::from_le_bytes(*bytes.first_chunk()?)) as u64,
            (4, false) => u32::from_le_bytes(*bytes.first_chunk()?).into(),
            _ => u64::from_le_bytes(*bytes.first_chunk()?),
        };
        Some(if self.is_relative { number.wrapping_add(index_start) } else { number })
    }
}

/// Pairs of addresses: a function's, and its FDE's.
pub(crate) struct SearchTable<'a, S> {
    source: &'a S,
    index_start: u64,
    first_pair: u64,
    pairs: usize,
    encoding: Encoding,
}

impl<'a, S: TableSource> SearchTable<'a, S> {
    pub fn at(source: &'a S, index: &Range<u64>) -> Result<Self, LookupError> {
        // The shortest index with a function in it is as long as the longest header.
        let mut header = [0; 20];
        if index.end.saturating_sub(index.start) < header.len() as u64 {
            return Err(LookupError::NotCovered);
        }
        source.copy(index.start, &mut header).ok_or(LookupError::Unreadable)?;
        Self::from_header(source, index, &header).ok_or(LookupError::NotCovered)
    }

    /// After a version and three encodings come the address of `.eh_frame`, the number of pairs, and the pairs.
    fn from_header(source: &'a S, index: &Range<u64>, header: &[u8]) -> Option<Self> {
        let &[1, pointer, count, pair, ..] = header else { return None };
        let count = Encoding::new(count)?;
        let encoding = Encoding::new(pair)?;
        let count_at = Encoding::new(pointer)?.bytes.wrapping_add(4);
        let pairs = count.decode(header.get(count_at..)?, index.start)?;
        let first_pair = index.start.checked_add(count_at.wrapping_add(count.bytes) as u64)?;
        let end = pairs.checked_mul((encoding.bytes as u64) << 1)?.checked_add(first_pair)?;
        if end > index.end {
            return None;
        }
        Some(Self { source, index_start: index.start, first_pair, pairs: pairs as usize, encoding })
    }

    /// The address of the FDE of the last function that begins at or before `address`.
    pub fn fde_for(&self, address: u64, landmarks: Option<Landmarks<'_>>) -> Result<u64, LookupError> {
        let pair_bytes = self.encoding.bytes << 1;
        let mut buffer = [0; BATCH_BYTES];
        // The answer is among `count` pairs from `first` on, if there is one.
        let mut first = 0_usize;
        let mut count = self.pairs;
        let mut step = 1_u64;
        while count.saturating_mul(pair_bytes) > BATCH_BYTES {
            let half = count / 2;
            let middle = match landmarks.and_then(|landmarks| landmarks.get(step)) {
                Some(middle) => middle,
                None => {
                    let middle =
                        self.address_in(self.copy_pairs(first.wrapping_add(half), 1, &mut buffer)?)?;
                    if let Some(landmarks) = landmarks {
                        landmarks.put(step, middle);
                    }
                    middle
                }
            };
            step = step << 1 | u64::from(middle <= address);
            if middle <= address {
                first = first.wrapping_add(half);
                count = count.wrapping_sub(half);
            } else {
                count = half;
            }
        }
        for pair in self.copy_pairs(first, count, &mut buffer)?.rchunks(pair_bytes.max(1)) {
            if self.address_in(pair)? <= address {
                return self.address_in(pair.get(self.encoding.bytes..).unwrap_or_default());
            }
        }
        Err(LookupError::NotCovered)
    }

    fn copy_pairs<'b>(
        &self,
        first: usize,
        count: usize,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], LookupError> {
        let pair_bytes = self.encoding.bytes << 1;
        let bytes = buffer.get_mut(..count.wrapping_mul(pair_bytes)).ok_or(LookupError::NotCovered)?;
        let address = self.first_pair.wrapping_add(first.wrapping_mul(pair_bytes) as u64);
        self.source.copy(address, bytes).ok_or(LookupError::Unreadable)?;
        Ok(bytes)
    }

    #[inline]
    fn address_in(&self, bytes: &[u8]) -> Result<u64, LookupError> {
        self.encoding.decode(bytes, self.index_start).ok_or(LookupError::NotCovered)
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use core::cell::Cell;
    use std::vec::Vec;

    use super::*;
    use crate::cache::RuleCache;
    use crate::modules::Module;

    struct Counted(Vec<u8>, Cell<u32>);

    impl TableSource for Counted {
        fn copy(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
            self.1.set(self.1.get() + 1);
            buffer.copy_from_slice(self.0.get(address as usize..)?.get(..buffer.len())?);
            Some(())
        }
    }

    #[test]
    fn with_landmarks_a_search_finds_the_same_entry_by_one_copy() {
        static CACHE: RuleCache = RuleCache::new();
        const FUNCTIONS: u32 = 10_007;
        // Two modules at one address, whose functions differ in length.
        for (cache_id, length) in [(1, 48), (2, 16)] {
            let pairs = (0..FUNCTIONS).flat_map(|number| [4096 + length * number, number]);
            let words = [u32::from_le_bytes([1, 3, 3, 3]), 0, FUNCTIONS].into_iter().chain(pairs);
            let source = Counted(words.flat_map(u32::to_le_bytes).collect(), Cell::new(0));
            let table = SearchTable::at(&source, &(0..source.0.len() as u64)).unwrap();
            let module = Module { start: 4096, end: (4096 + length * FUNCTIONS).into(), cache_id };
            let landmarks = Some(Landmarks { cache: &CACHE, module: &module });
            for _ in 0..2 {
                source.1.set(0);
                for number in 0..FUNCTIONS {
                    let address = 4096 + length * number + number % 2 * (length - 1);
                    assert_eq!(table.fde_for(address.into(), landmarks), Ok(number.into()));
                }
            }
            assert_eq!(source.1.get(), FUNCTIONS);
        }
    }
}
