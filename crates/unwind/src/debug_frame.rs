//! Turning a file's `.debug_frame` into rules. That section is not loaded, so this is done outside the walk.

use core::ops::Range;

use gimli::{BaseAddresses, CieOrFde, DebugFrame, EhFrame, LittleEndian, UnwindContext, UnwindSection};

use crate::cfi::{CfiRow, OnStack};
use crate::processor::Processor;
use crate::rule::{Kind, Rule};

/// Gives `accept` each row that a rule can stand for, in the section's order. It stops at an entry that is malformed.
pub fn debug_frame_rules<P: Processor>(bytes: &[u8], mut accept: impl FnMut(Range<u64>, Rule)) {
    let mut section = DebugFrame::new(bytes, LittleEndian);
    section.set_address_size(8);
    section.set_vendor(P::VENDOR);
    let (bases, mut context) = (BaseAddresses::default(), UnwindContext::<usize, OnStack>::new_in());
    let mut entries = section.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        // A linker gives the address zero to a function that it has discarded.
        let function = partial.parse(DebugFrame::cie_from_offset).ok();
        let Some(function) = function.filter(|function| function.initial_address() != 0) else { continue };
        let Ok(mut rows) = function.rows(&section, &bases, &mut context) else { continue };
        while let Ok(Some(row)) = rows.next_row() {
            let rule = P::rule_from_row(&CfiRow {
                rules: row,
                section: EhFrame::new(&[], LittleEndian),
                encoding: function.cie().encoding(),
                return_address: function.cie().return_address_register(),
                is_signal_frame: function.is_signal_trampoline(),
                is_last_byte: false,
            });
            if !rule.is(Kind::Complex) {
                accept(row.start_address()..row.end_address(), rule);
            }
        }
    }
}
