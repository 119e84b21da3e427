//! Finds `.eh_frame` by its contents, in a module whose linker made no index that points to it. `musl-gcc` makes none.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use memchr::memmem;

use super::loaded::{Loaded, addresses};

/// What follows the length in the entry that begins the section: a CIE's id, its version, and the start of its augmentation.
const FIRST_ENTRY: &[u8] = b"\0\0\0\0\x01z";
const LENGTH_BYTES: usize = 4;

/// The addresses from the start of the section to the end of its segment.
pub(super) fn search(loaded: &Loaded) -> Option<Range<u64>> {
    loaded.constant().map(addresses).find_map(|segment| {
        let places = memmem::find_iter(loaded.bytes_at(&segment), FIRST_ENTRY);
        let starts = places.filter_map(|place| place.checked_sub(LENGTH_BYTES));
        starts
            .map(|start| segment.start + start as u64..segment.end)
            .find(|rest| describes_code(loaded, rest))
    })
}

/// Whether the entry after the first one is that of a function in this module.
fn describes_code(loaded: &Loaded, candidate: &Range<u64>) -> bool {
    let mut section = EhFrame::new(loaded.bytes_at(candidate), gimli::LittleEndian);
    section.set_address_size(8);
    let bases = BaseAddresses::default().set_eh_frame(candidate.start);
    let mut entries = section.entries(&bases);
    let (Ok(Some(CieOrFde::Cie(_))), Ok(Some(CieOrFde::Fde(partial)))) = (entries.next(), entries.next())
    else {
        return false;
    };
    partial
        .parse(EhFrame::cie_from_offset)
        .is_ok_and(|entry| loaded.code().any(|code| addresses(code).contains(&entry.initial_address())))
}
