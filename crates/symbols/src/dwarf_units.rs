//! Choosing how much of a file's DWARF has to be parsed for an address.
//!
//! `addr2line` begins by parsing the head of every unit, and libc has thousands. So it is shown only the unit that
//! `.debug_aranges` gives for the address, where that unit can stand alone. Otherwise it is shown them all.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::ops::Range;

use gimli::{DwAt, DwForm, Reader, SectionId};

use crate::dwarf_sections::Sections;
use crate::section::Bytes;

pub(super) type Context = addr2line::Context<Bytes>;

pub(super) struct Units {
    sections: Sections,
    /// The file in which `dwz` has put what several share.
    supplement: Option<Sections>,
    /// Addresses, each with its index in `listed`. Starts and ends both rise.
    ranges: Vec<(Range<u64>, usize)>,
    /// The offsets of the units that `.debug_aranges` lists, in order. The context is `None` if one cannot stand alone.
    listed: Vec<(usize, OnceCell<Option<Box<Context>>>)>,
    has_unlisted: OnceCell<bool>,
    all: OnceCell<Option<Context>>,
}

impl Units {
    pub fn new(sections: Sections, supplement: Option<Sections>) -> Self {
        let (mut offsets, mut ranges) = (Vec::new(), Vec::new());
        let mut headers = gimli::DebugAranges::from(sections.get(SectionId::DebugAranges).clone()).headers();
        while let Ok(Some(header)) = headers.next() {
            let (offset, mut entries) = (header.debug_info_offset().0, header.entries());
            offsets.push(offset);
            // An entry whose end overflows is an error, after which others can follow.
            while let Some(entry) = entries.next().transpose() {
                // Linkers put the code that they have dropped at zero.
                if let Ok(gimli::Range { begin: begin @ 1.., end }) = entry.map(|entry| entry.range()) {
                    ranges.push((begin..end, offset));
                }
            }
        }
        offsets.sort_unstable();
        offsets.dedup();
        ranges.sort_unstable_by_key(|(range, offset)| (range.start, Reverse(range.end), *offset));
        ranges.dedup_by(|(later, _), (earlier, _)| later.end <= earlier.end);
        for (_, offset) in &mut ranges {
            *offset = offsets.partition_point(|other| other < offset);
        }
        let listed = offsets.into_iter().map(|offset| (offset, OnceCell::new())).collect();
        Self { sections, supplement, ranges, listed, has_unlisted: OnceCell::new(), all: OnceCell::new() }
    }

    /// `None` if no unit can have the address.
    pub fn context_at(&self, address: u64) -> Option<&Context> {
        let before = &self.ranges[..self.ranges.partition_point(|(range, _)| range.start <= address)];
        if let Some((_, index)) = before.last().filter(|(range, _)| range.contains(&address)) {
            let (offset, context) = &self.listed[*index];
            if let Some(context) = context.get_or_init(|| self.alone(*offset)) {
                return Some(context);
            }
        } else if !*self.has_unlisted.get_or_init(|| self.find_unlisted()) {
            return None;
        }
        let read_all = || {
            let mut dwarf = self.sections.all();
            dwarf.sup = self.supplement.as_ref().map(|supplement| supplement.all().into());
            Context::from_dwarf(dwarf).ok()
        };
        self.all.get_or_init(read_all).as_ref()
    }

    fn alone(&self, offset: usize) -> Option<Box<Context>> {
        let mut unit = self.sections.get(SectionId::DebugInfo).after(offset)?;
        let header = gimli::DebugInfo::from(unit.clone()).units().next().ok()??;
        unit.truncate(header.length_including_self()).ok()?;
        let abbreviations =
            self.sections.get(SectionId::DebugAbbrev).after(header.debug_abbrev_offset().0)?;
        if takes_names_from_others(abbreviations).ok()? {
            return None;
        }
        let mut dwarf = self.sections.with_units(Some(unit));
        dwarf.sup = self.supplement.as_ref().map(|supplement| supplement.with_units(None).into());
        Context::from_dwarf(dwarf).ok().map(Box::new)
    }

    /// Clang lists no unit unless it is asked to, and its objects can be linked with those of other compilers.
    fn find_unlisted(&self) -> bool {
        let mut headers = gimli::DebugInfo::from(self.sections.get(SectionId::DebugInfo).clone()).units();
        while let Ok(Some(header)) = headers.next() {
            let offset = header.debug_info_offset().map(|offset| offset.0);
            let may_have_code =
                !matches!(header.type_(), gimli::UnitType::Partial | gimli::UnitType::Type { .. });
            if may_have_code
                && self.listed.binary_search_by_key(&offset, |(offset, _)| Some(*offset)).is_err()
            {
                return true;
            }
        }
        false
    }
}

/// Whether a unit with this table of abbreviations can have a function whose name is in another unit, as after link-time
/// optimisation.
fn takes_names_from_others(mut table: Bytes) -> gimli::Result<bool> {
    use gimli::constants::{
        DW_AT_abstract_origin, DW_AT_specification, DW_FORM_GNU_ref_alt, DW_FORM_implicit_const,
        DW_FORM_indirect, DW_FORM_ref_addr, DW_FORM_ref_sup4, DW_FORM_ref_sup8,
    };
    const OUTWARD: [DwForm; 5] =
        [DW_FORM_ref_addr, DW_FORM_GNU_ref_alt, DW_FORM_ref_sup4, DW_FORM_ref_sup8, DW_FORM_indirect];
    // Each has a code, a tag, whether it has children, and attributes up to a null one.
    while table.read_uleb128()? != 0 {
        table.skip_leb128()?;
        table.skip(1)?;
        loop {
            let (name, form) = (DwAt(table.read_uleb128_u16()?), DwForm(table.read_uleb128_u16()?));
            if name.0 == 0 {
                break;
            } else if form == DW_FORM_implicit_const {
                table.skip_leb128()?;
            } else if [DW_AT_abstract_origin, DW_AT_specification].contains(&name) && OUTWARD.contains(&form)
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
