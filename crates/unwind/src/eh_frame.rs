//! Finding the row of a module's `.eh_frame` that covers an address.

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice, LittleEndian, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use crate::arch::{self, MAX_RULES};
use crate::rule::{Kind, Rule};
use crate::tables::Evaluated;
use crate::{Memory, Registers, Tables, evaluate};

pub(crate) type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub(crate) type Row = UnwindTableRow<usize, OnStack>;

/// Fixed storage, so that `gimli` does not allocate.
pub(crate) struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); MAX_RULES];
    type Stack = [Row; 4];
}

/// Bytes, and the address that they have in the profiled process.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct EhTables<'a> {
    /// `.eh_frame_hdr`.
    pub index: Segment<'a>,
    /// `.eh_frame`. It may run on past the section's end, which the loaded image does not record.
    pub frames: Segment<'a>,
}

/// A row, with what is needed to evaluate it.
pub(crate) struct Found<'a, 'row> {
    pub row: &'row Row,
    pub section: EhFrame<Bytes<'a>>,
    pub encoding: gimli::Encoding,
    pub return_address: Register,
    pub is_signal_frame: bool,
}

impl Tables for EhTables<'_> {
    fn rule(&self, address: u64, is_interrupted: bool, _: &mut impl Memory) -> Option<Rule> {
        match self.with_row(address, arch::condense) {
            found if is_interrupted => found,
            // No call leaves the link register as it was, so this is no return address.
            Some(rule) if !rule.is(Kind::Linked) => Some(rule),
            // Before Linux 5.8, the table of aarch64's signal trampoline begins right at its return address.
            _ => self.with_row(address.wrapping_add(1), |found| {
                if found.is_signal_frame && arch::LINK.is_some() { Rule::GUESS } else { Rule::PLANTED }
            }),
        }
    }

    fn evaluate(
        &self,
        address: u64,
        is_interrupted: bool,
        callee: &Registers,
        memory: &mut impl Memory,
    ) -> Option<Evaluated> {
        self.with_row(address, |found| Evaluated {
            caller: evaluate::caller(found, is_interrupted, callee, memory),
            is_signal_frame: found.is_signal_frame,
        })
    }
}

impl<'a> EhTables<'a> {
    /// Where the `.eh_frame` begins, given the address and first bytes of its `.eh_frame_hdr`.
    pub fn frames_address(index_address: u64, mut head: [u8; 16]) -> Option<u64> {
        // Marks the search table as absent, because it is not among these bytes.
        head[2] = gimli::DW_EH_PE_omit.0;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_address);
        EhFrameHdr::new(&head, LittleEndian).parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()
    }

    /// The search table in the form that linkers write: pairs of four-byte distances from the index, to a function and
    /// to its entry. It needs no decoding at each step.
    fn usual_table(&self) -> Option<&'a [[u8; 8]]> {
        let &[1, 0x1b, 0x03, 0x3b, _, _, _, _, a, b, c, d, ref pairs @ ..] = self.index.bytes else {
            return None;
        };
        pairs.as_chunks().0.get(..u32::from_le_bytes([a, b, c, d]) as usize)
    }

    /// Calls `use_row` with the row for `address`, if there is one that can be read.
    fn with_row<T>(&self, address: u64, use_row: impl FnOnce(&Found<'a, '_>) -> T) -> Option<T> {
        let bases =
            BaseAddresses::default().set_eh_frame_hdr(self.index.address).set_eh_frame(self.frames.address);
        let mut section = EhFrame::new(self.frames.bytes, LittleEndian);
        section.set_address_size(8);
        section.set_vendor(arch::VENDOR);
        let entry = match self.usual_table() {
            Some(table) => {
                let absolute = |half: u64| self.index.address.wrapping_add_signed((half as i32).into());
                let begun = table.partition_point(|&pair| absolute(u64::from_le_bytes(pair)) <= address);
                let place = absolute(u64::from_le_bytes(*table.get(begun.checked_sub(1)?)?) >> 32);
                let offset = EhFrameOffset(place.checked_sub(self.frames.address)? as usize);
                section
                    .fde_from_offset(&bases, offset, EhFrame::cie_from_offset)
                    .ok()
                    .filter(|entry| entry.contains(address))?
            }
            None => {
                let index = EhFrameHdr::new(self.index.bytes, LittleEndian).parse(&bases, 8).ok()?;
                index.table()?.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset).ok()?
            }
        };
        let mut context = UnwindContext::<usize, OnStack>::new_in();
        let row = entry.unwind_info_for_address(&section, &bases, &mut context, address).ok()?;
        Some(use_row(&Found {
            row,
            section,
            encoding: entry.cie().encoding(),
            return_address: entry.cie().return_address_register(),
            is_signal_frame: entry.is_signal_trampoline(),
        }))
    }
}
