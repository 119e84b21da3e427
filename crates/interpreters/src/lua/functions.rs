//! Where the functions of a binary begin and end, by the sorted table in its `.eh_frame_hdr`. Stripping leaves that.

use core::ops::Range;

use tickscope_reader::{Binary, Fields};

use super::heap::{Record, element};

pub struct Functions<'a> {
    binary: &'a dyn Binary,
    /// The address of `.eh_frame_hdr`, from which the table's offsets count.
    header: u64,
    pub count: u32,
}

impl<'a> Functions<'a> {
    pub fn of(binary: &'a dyn Binary) -> Option<Self> {
        // The version, and the encodings that every linker uses: the table has pairs of signed 32-bit offsets.
        const FORMAT: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        const PAGE_BYTES: u64 = 4096;
        const MAX_PAGES: u32 = 1 << 16;
        // The ELF header begins one of the pages before the code.
        let first_page = binary.code().start & const { !(PAGE_BYTES - 1) };
        let mut pages =
            (0..MAX_PAGES).map_while(|count| first_page.checked_sub(element(0, count, PAGE_BYTES)));
        let header = pages.find_map(|page| eh_frame_header(binary, page))?;
        if binary.bytes_at(header, 0)? != FORMAT {
            return None;
        }
        Some(Self { binary, header, count: binary.u32_at(header, 8)? })
    }

    fn start(&self, number: u32) -> Option<u64> {
        let offset = self.binary.u32_at(element(self.header, number, 8), 12)? as i32;
        self.header.checked_add_signed(offset.into())
    }

    /// A function, with any padding after it.
    pub fn get(&self, number: u32) -> Option<Range<u64>> {
        let next = number.checked_add(1)?;
        Some(self.start(number)?..if next < self.count { self.start(next)? } else { self.binary.code().end })
    }

    pub fn starting_at(&self, address: u64) -> Option<Range<u64>> {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            let start = self.start(middle)?;
            if start == address {
                return self.get(middle);
            } else if start < address {
                low = middle.checked_add(1)?;
            } else {
                high = middle;
            }
        }
        None
    }
}

/// The address of `.eh_frame_hdr`, if the binary's ELF header is at `base`.
fn eh_frame_header(binary: &dyn Binary, base: u64) -> Option<u64> {
    const PT_LOAD: u32 = 1;
    const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
    const SEGMENT_BYTES: u64 = 56;
    if binary.bytes_at(base, 0)? != *b"\x7fELF" {
        return None;
    }
    let segments = base.checked_add(binary.u64_at(base, 32)?)?;
    let mut bias = None;
    for number in 0..binary.u16_at(base, 56)? {
        let segment = Record::<24>::read(binary, element(segments, number.into(), SEGMENT_BYTES), 24)?;
        match (segment.u32(0)?, bias) {
            (PT_LOAD, None) => bias = Some(base.wrapping_sub(segment.u64(16)?)),
            (PT_GNU_EH_FRAME, Some(bias)) => return Some(segment.u64(16)?.wrapping_add(bias)),
            _ => {}
        }
    }
    None
}
