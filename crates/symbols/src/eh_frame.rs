//! Finds the extents of functions in an ELF file's unwind tables, which stripping leaves in place.

use std::ops::Range;
use std::sync::Arc;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, UnwindSection};
use object::LittleEndian;
use object::read::elf::{ProgramHeader, SectionHeader};

use crate::elf::Segment;
use crate::file::ModuleFile;

/// The address and the bytes of `.eh_frame`.
pub(crate) fn section(file: &ModuleFile) -> Option<(u64, Arc<[u8]>)> {
    let (address, offset, length) = place(file)?;
    Some((address, file.read_at(offset, length)?))
}

/// The address of `.eh_frame`, its offset in the file, and its length.
pub(crate) fn place(file: &ModuleFile) -> Option<(u64, u64, u64)> {
    let by_section = || {
        let section = file.elf()?.section(".eh_frame")?;
        let (offset, length) = section.file_range(LittleEndian).filter(|&(_, length)| length > 0)?;
        Some((section.sh_addr(LittleEndian), offset, length))
    };
    by_section().or_else(|| find_by_segment(file))
}

/// The extent of each function that the section has an entry for, with the entry's offset.
pub(crate) fn entries(address: u64, bytes: &[u8]) -> Vec<(Range<u64>, usize)> {
    let mut section = EhFrame::new(bytes, gimli::LittleEndian);
    section.set_address_size(8);
    let bases = BaseAddresses::default().set_eh_frame(address);
    let mut entries = section.entries(&bases);
    let mut found = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
            && entry.initial_address() < entry.end_address()
        {
            found.push((entry.initial_address()..entry.end_address(), entry.offset()));
        }
    }
    found
}

/// The extents are in order, and do not overlap.
pub(crate) fn unwind_ranges(file: &ModuleFile) -> Vec<Range<u64>> {
    let Some((address, bytes)) = section(file) else { return Vec::new() };
    let mut ranges = Vec::from_iter(entries(address, &bytes).into_iter().map(|(function, _)| function));
    ranges.sort_unstable_by_key(|range| (range.start, range.end));
    ranges.dedup_by(|later, earlier| {
        if later.start != earlier.start {
            earlier.end = earlier.end.min(later.start);
        }
        later.start == earlier.start
    });
    ranges
}

/// In a file that has no section headers, `.eh_frame` is taken to reach the end of its segment.
fn find_by_segment(file: &ModuleFile) -> Option<(u64, u64, u64)> {
    let elf = file.elf()?;
    let index = elf.unwind_index()?;
    let bytes = &file.read_at(index.p_offset(LittleEndian), index.p_filesz(LittleEndian))?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.p_vaddr(LittleEndian));
    let header = EhFrameHdr::new(bytes, gimli::LittleEndian).parse(&bases, 8).ok()?;
    let address = header.eh_frame_ptr().direct().ok()?;
    let segment = elf.loaded().map(Segment::of).find(|segment| segment.addresses.contains(&address))?;
    Some((address, segment.offset_of(address)?, segment.addresses.end - address))
}
