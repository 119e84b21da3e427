//! Looking up the extents of functions in the unwind tables, for code that has no symbols.

use std::ops::Range;

use gimli::{BaseAddresses, EhFrame, EhFrameOffset, Reader, UnwindSection};
use object::LittleEndian;
use object::read::elf::ProgramHeader;

use crate::eh_frame;
use crate::file::ModuleFile;
use crate::section::Bytes;

/// How every linker begins `.eh_frame_hdr`: a version, and that its pointer, count and rows are all of four bytes.
const USUAL_ENCODINGS: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const ROW_BYTES: usize = 8;

pub(crate) enum UnwindRanges {
    /// These are in order, and do not overlap.
    Listed(Vec<Range<u64>>),
    Indexed(Index),
}

/// The file's own index, which spares reading all the entries.
pub(crate) struct Index {
    address: u64,
    /// Each is the address of a function and that of its entry, less `address`.
    rows: Bytes,
    frames_address: u64,
    frames: EhFrame<Bytes>,
}

impl UnwindRanges {
    pub fn of(file: &ModuleFile) -> Self {
        Index::of(file).map_or_else(|| Self::Listed(eh_frame::unwind_ranges(file)), Self::Indexed)
    }

    /// The last function that starts at or before `address`, and where the one after it starts.
    pub fn around(&self, address: u64) -> (Option<Range<u64>>, Option<u64>) {
        match self {
            Self::Listed(ranges) => {
                let next = ranges.partition_point(|range| range.start <= address);
                (ranges[..next].last().cloned(), ranges.get(next).map(|range| range.start))
            }
            Self::Indexed(index) => {
                let next = index.count_up_to(address);
                let next_start = index.row(next).map(|[start, _]| start);
                let before = next.checked_sub(1).and_then(|number| index.extent(number));
                (before.map(|range| range.start..range.end.min(next_start.unwrap_or(u64::MAX))), next_start)
            }
        }
    }
}

impl Index {
    fn of(file: &ModuleFile) -> Option<Self> {
        let header = file.elf()?.unwind_index()?;
        let mut rows = Bytes::in_file(file, header.p_offset(LittleEndian), header.p_filesz(LittleEndian))?;
        if rows.read_u8_array().ok() != Some(USUAL_ENCODINGS) {
            return None;
        }
        rows.skip(4).ok()?;
        let count = rows.read_u32().ok()? as usize;
        rows.truncate(count.checked_mul(ROW_BYTES)?).ok()?;
        let (frames_address, offset, length) = eh_frame::place(file)?;
        let mut frames = EhFrame::from(Bytes::in_file(file, offset, length)?);
        frames.set_address_size(8);
        Some(Self { address: header.p_vaddr(LittleEndian), rows, frames_address, frames })
    }

    fn row(&self, number: usize) -> Option<[u64; 2]> {
        let mut row = self.rows.after(number * ROW_BYTES)?;
        Some(
            [row.read_i32().ok()?, row.read_i32().ok()?]
                .map(|step| self.address.wrapping_add_signed(step.into())),
        )
    }

    /// How many functions start at or before `address`.
    fn count_up_to(&self, address: u64) -> usize {
        let (mut low, mut high) = (0, self.rows.len() / ROW_BYTES);
        while low < high {
            let middle = low.midpoint(high);
            if self.row(middle).is_some_and(|[start, _]| start <= address) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    fn extent(&self, number: usize) -> Option<Range<u64>> {
        let [_, entry] = self.row(number)?;
        let bases = BaseAddresses::default().set_eh_frame(self.frames_address);
        let offset = EhFrameOffset(entry.checked_sub(self.frames_address)? as usize);
        let entry = self.frames.fde_from_offset(&bases, offset, EhFrame::cie_from_offset).ok()?;
        Some(entry.initial_address()..entry.end_address())
    }
}
