//! Finds the extents of functions in an ELF file's unwind tables, which stripping leaves in place.

use std::ops::Range;
use std::sync::Arc;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, UnwindSection};
use object::elf::PT_GNU_EH_FRAME;
use object::read::elf::ProgramHeader;
use object::{LittleEndian, Object, ObjectSegment};

use crate::file::{Elf, ModuleFile, Segment};

/// The address and the bytes of `.eh_frame`.
pub(crate) fn section(file: &ModuleFile) -> Option<(u64, Arc<[u8]>)> {
    file.with_elf(|elf| file.section(elf, ".eh_frame").or_else(|| find_by_segment(file, elf)))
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

/// The address and bytes of `.eh_frame` in a file that has no section headers. It is taken to reach the end of its segment.
fn find_by_segment(file: &ModuleFile, elf: &Elf<'_>) -> Option<(u64, Arc<[u8]>)> {
    let index =
        elf.elf_program_headers().iter().find(|header| header.p_type(LittleEndian) == PT_GNU_EH_FRAME)?;
    let bytes = index.data(LittleEndian, elf.data()).ok()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.p_vaddr(LittleEndian));
    let header = EhFrameHdr::new(bytes, gimli::LittleEndian).parse(&bases, 8).ok()?;
    let address = header.eh_frame_ptr().direct().ok()?;
    let offset = Segment::all_of(elf).iter().find_map(|segment| segment.offset_of(address))?;
    let ends = elf.segments().map(|segment| segment.file_range()).map(|(at, size)| at.saturating_add(size));
    let end = ends.filter(|&end| end > offset).min()?;
    Some((address, file.read_at(offset, end - offset)?))
}
