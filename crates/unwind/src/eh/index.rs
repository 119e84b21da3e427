//! Searching `.eh_frame_hdr`, the sorted list of a module's functions and their entries in `.eh_frame`.

use core::ops::Range;

use gimli::DwEhPe;

use crate::tables::{Miss, TableSource};

/// A copy can cost a system call, so the search ends by copying this much at once.
const BATCH_BYTES: usize = 1024;

/// How a number in the index is stored.
#[derive(Clone, Copy)]
struct Encoding {
    bytes: usize,
    is_signed: bool,
    /// It is a distance from the start of the index.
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

/// Pairs of addresses: a function's, and its entry's.
pub(crate) struct SearchTable<'a, S> {
    source: &'a S,
    index_start: u64,
    first_pair: u64,
    pairs: usize,
    encoding: Encoding,
}

impl<'a, S: TableSource> SearchTable<'a, S> {
    pub fn at(source: &'a S, index: &Range<u64>) -> Result<Self, Miss> {
        // The shortest index with a function in it is as long as the longest header.
        let mut header = [0; 20];
        if index.end.saturating_sub(index.start) < header.len() as u64 {
            return Err(Miss::NoEntry);
        }
        source.copy(index.start, &mut header).ok_or(Miss::Unreadable)?;
        Self::from_header(source, index, &header).ok_or(Miss::NoEntry)
    }

    /// After a version and three encodings come the address of `.eh_frame`, the number of pairs, and the pairs.
    fn from_header(source: &'a S, index: &Range<u64>, header: &[u8]) -> Option<Self> {
        let &[1, pointer, count, pair, ..] = header else { return None };
        let (count, encoding) = (Encoding::new(count)?, Encoding::new(pair)?);
        let count_at = Encoding::new(pointer)?.bytes.wrapping_add(4);
        let pairs = count.decode(header.get(count_at..)?, index.start)?;
        let first_pair = index.start.checked_add(count_at.wrapping_add(count.bytes) as u64)?;
        let end = pairs.checked_mul((encoding.bytes as u64) << 1)?.checked_add(first_pair)?;
        (end <= index.end).then_some(Self {
            source,
            index_start: index.start,
            first_pair,
            pairs: pairs as usize,
            encoding,
        })
    }

    /// The address of the entry of the last function that begins at or before `address`.
    pub fn entry_for(&self, address: u64) -> Result<u64, Miss> {
        let pair_bytes = self.encoding.bytes << 1;
        let mut buffer = [0; BATCH_BYTES];
        // The answer is among `count` pairs from `first` on, if there is one.
        let (mut first, mut count) = (0_usize, self.pairs);
        while count.saturating_mul(pair_bytes) > BATCH_BYTES {
            let half = count / 2;
            let middle = self.copy_pairs(first.wrapping_add(half), 1, &mut buffer)?;
            if self.address_in(middle)? <= address {
                (first, count) = (first.wrapping_add(half), count.wrapping_sub(half));
            } else {
                count = half;
            }
        }
        for pair in self.copy_pairs(first, count, &mut buffer)?.rchunks(pair_bytes.max(1)) {
            if self.address_in(pair)? <= address {
                return self.address_in(pair.get(self.encoding.bytes..).unwrap_or_default());
            }
        }
        Err(Miss::NoEntry)
    }

    fn copy_pairs<'b>(&self, first: usize, count: usize, buffer: &'b mut [u8]) -> Result<&'b [u8], Miss> {
        let pair_bytes = self.encoding.bytes << 1;
        let bytes = buffer.get_mut(..count.wrapping_mul(pair_bytes)).ok_or(Miss::NoEntry)?;
        let address = self.first_pair.wrapping_add(first.wrapping_mul(pair_bytes) as u64);
        self.source.copy(address, bytes).ok_or(Miss::Unreadable)?;
        Ok(bytes)
    }

    #[inline]
    fn address_in(&self, bytes: &[u8]) -> Result<u64, Miss> {
        self.encoding.decode(bytes, self.index_start).ok_or(Miss::NoEntry)
    }
}
