//! Where one module's tables are, and the search for the function at an address.

use core::ops::Range;

use tickscope_unwind::ProcessMemory;

use crate::memory::{element, read_array, word};
use crate::module::{MODULE_DATA_BYTES, Module};

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
/// The newest release whose module data is known to have the trees of inlined calls where they are looked for.
const NEWEST_MINOR: u16 = 26;

/// The addresses of the tables.
#[derive(Clone, Debug)]
pub struct Tables {
    /// The code that they describe. Functions are placed by their offset in it.
    pub code: Range<u64>,
    /// Go 1.20 added a field to the records of functions, and rearranged those of inlined calls.
    pub(crate) is_before_1_20: bool,
    /// Every instruction's length is a multiple of this.
    pub(crate) quantum: u8,
    pub(crate) names: u64,
    /// For each package, the offsets of the names of its files.
    pub(crate) units: u64,
    pub(crate) files: u64,
    pub(crate) runs: u64,
    /// A pair of offsets for each function, of its code and its record, and one more for the end of the code.
    pub(crate) index: u64,
    function_count: u64,
    buckets: u64,
    /// The base of the data that records point to, among which are the trees of inlined calls.
    pub(crate) function_data: Option<u64>,
}

impl Tables {
    /// The module data's pointers must have been relocated.
    pub fn read(memory: &(impl ProcessMemory + ?Sized), module: Module) -> Option<Self> {
        let data: [u8; MODULE_DATA_BYTES] = read_array(memory, module.address)?;
        let word = |index| word(&data, index);
        let [magic @ .., 0, 0, quantum @ (1 | 2 | 4), 8] = read_array::<8>(memory, word(0))? else {
            return None;
        };
        let is_before_1_20 = match u32::from_le_bytes(magic) {
            MAGIC_1_18 => true,
            MAGIC_1_20 => false,
            _ => return None,
        };
        let is_known = module.release.is_none_or(|release| release.minor <= NEWEST_MINOR);
        let tables = Self {
            code: word(22)..word(21),
            is_before_1_20,
            quantum,
            names: word(1),
            units: word(4),
            files: word(7),
            runs: word(10),
            index: word(16),
            function_count: word(17).checked_sub(1)?,
            buckets: word(19),
            function_data: is_known.then(|| word(if is_before_1_20 { 38 } else { 40 })),
        };
        // Offsets do not hold where a linker has put code of its own among Go's, as in huge programs for aarch64.
        let is_in_one_piece = tables.start_of(memory, tables.function_count)? == tables.code.end;
        is_in_one_piece.then_some(tables)
    }

    /// For a signal handler to keep. No tables give all zeros.
    pub fn to_words(&self) -> [u64; 11] {
        [
            self.code.start,
            self.code.end,
            u64::from(self.is_before_1_20) << 8 | u64::from(self.quantum),
            self.names,
            self.units,
            self.files,
            self.runs,
            self.index,
            self.function_count,
            self.buckets,
            self.function_data.unwrap_or(0),
        ]
    }

    pub fn from_words(words: [u64; 11]) -> Self {
        let [start, end, format, names, units, files, runs, index, function_count, buckets, data] = words;
        Self {
            code: start..end,
            is_before_1_20: format >> 8 != 0,
            quantum: format as u8,
            names,
            units,
            files,
            runs,
            index,
            function_count,
            buckets,
            function_data: (data != 0).then_some(data),
        }
    }

    /// Where the function with this number begins.
    fn start_of(&self, memory: &(impl ProcessMemory + ?Sized), number: u64) -> Option<u64> {
        self.code.start.checked_add(element(memory, self.index, number.checked_mul(2)?)?.into())
    }

    /// The addresses of the function at `pc`, with any padding after it, and the address of its record.
    pub(crate) fn search(
        &self,
        memory: &(impl ProcessMemory + ?Sized),
        pc: u64,
    ) -> Option<(Range<u64>, u64)> {
        // A bucket has the number of the first function in 4096 bytes of code, and how far on each sixteenth begins.
        const BUCKET_BYTES: u64 = 20;
        const SIXTEENTH_BYTES: u64 = 256;
        if !self.code.contains(&pc) {
            return None;
        }
        let offset = pc.checked_sub(self.start_of(memory, 0)?)?;
        let bucket = self.buckets.checked_add((offset >> 12).wrapping_mul(BUCKET_BYTES))?;
        let [a, b, c, d, sixteenths @ ..] = read_array::<20>(memory, bucket)?;
        let further = *sixteenths.get((offset >> 8 & 15) as usize)?;
        let first = u64::from(u32::from_le_bytes([a, b, c, d])).wrapping_add(further.into());
        for number in first..first.wrapping_add(SIXTEENTH_BYTES).min(self.function_count) {
            let end = self.start_of(memory, number.wrapping_add(1))?;
            if pc < end {
                let start = self.start_of(memory, number).filter(|&start| start <= pc)?;
                let record = element(memory, self.index, number.wrapping_mul(2).wrapping_add(1))?;
                return Some((start..end, self.index.checked_add(record.into())?));
            }
        }
        None
    }
}
