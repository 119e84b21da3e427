//! Finding the row of a module's `.eh_frame` that covers an address.
//!
//! A library can be unloaded at any moment, so its tables are never borrowed. The few entries that a lookup needs are
//! copied through a [`TableSource`], and `gimli` sees only those copies.

use core::ops::Range;

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice, LittleEndian, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use crate::arch::{self, MAX_RULES};
use crate::eh_index::SearchTable;
use crate::rule::{Kind, Rule};
use crate::tables::{Evaluated, Miss, TableSource};
use crate::{Memory, Registers, Tables, evaluate};

/// Room for the entry that functions share (the CIE). Compilers write under 40 bytes.
const COMMON_BYTES: usize = 128;
/// Room for that and a function's own entry (the FDE): enough for nearly all functions, and for the largest known.
const USUAL_BYTES: usize = 512;
const LARGEST_BYTES: usize = 12 << 10;

pub(crate) type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub(crate) type Row = UnwindTableRow<usize, OnStack>;

/// Fixed storage, so that `gimli` does not allocate.
pub(crate) struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); MAX_RULES];
    type Stack = [Row; 4];
}

#[derive(Clone)]
pub struct EhTables<S> {
    pub source: S,
    /// The addresses of `.eh_frame_hdr`.
    pub index: Range<u64>,
    /// Those of `.eh_frame`. They may run on past the section's end, which the loaded image does not record.
    pub frames: Range<u64>,
}

/// A row, with what is needed to evaluate it.
pub(crate) struct Found<'a, 'row> {
    pub row: &'row Row,
    pub section: EhFrame<Bytes<'a>>,
    pub encoding: gimli::Encoding,
    pub return_address: Register,
    pub is_signal_frame: bool,
}

impl<S: TableSource> Tables for EhTables<S> {
    fn rule(&self, address: u64, is_interrupted: bool, _: &mut impl Memory) -> Result<Rule, Miss> {
        match self.with_row(address, arch::condense) {
            Err(Miss::Unreadable) => Err(Miss::Unreadable),
            found if is_interrupted => found,
            // No call leaves the link register as it was, so this is no return address.
            Ok(rule) if !rule.is(Kind::Linked) => Ok(rule),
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
        .ok()
    }
}

/// Where the `.eh_frame` begins, given the address and first bytes of its `.eh_frame_hdr`.
pub fn eh_frame_address(index_address: u64, mut head: [u8; 16]) -> Option<u64> {
    // Marks the search table as absent, because it is not among these bytes.
    head[2] = gimli::DW_EH_PE_omit.0;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index_address);
    EhFrameHdr::new(&head, LittleEndian).parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()
}

/// The first two words of a function's entry.
struct EntryHead {
    /// Of the whole entry.
    length: usize,
    /// The address of the common entry that it refers to.
    common: u64,
}

impl<S: TableSource> EhTables<S> {
    /// Calls `use_row` with the row for `address`.
    fn with_row<T>(&self, address: u64, use_row: impl FnOnce(&Found<'_, '_>) -> T) -> Result<T, Miss> {
        let entry = SearchTable::at(&self.source, &self.index)?.entry_for(address)?;
        let mut buffer = [0; USUAL_BYTES];
        let head = self.copy_entry(entry, &mut buffer)?;
        if head.length > const { USUAL_BYTES - COMMON_BYTES } {
            return self.with_row_of_long_entry(entry, address, use_row);
        }
        self.with_row_in_copy(&mut buffer, entry, &head, address, use_row)
    }

    #[cold]
    #[inline(never)]
    fn with_row_of_long_entry<T>(
        &self,
        entry: u64,
        address: u64,
        use_row: impl FnOnce(&Found<'_, '_>) -> T,
    ) -> Result<T, Miss> {
        let mut buffer = [0; LARGEST_BYTES];
        let head = self.copy_entry(entry, &mut buffer)?;
        self.with_row_in_copy(&mut buffer, entry, &head, address, use_row)
    }

    /// Fills `buffer` from `address`, or as much of it as `.eh_frame` has.
    fn copy_frames(&self, address: u64, buffer: &mut [u8]) -> Result<(), Miss> {
        if !self.frames.contains(&address) {
            return Err(Miss::NoEntry);
        }
        let length = self.frames.end.wrapping_sub(address).min(buffer.len() as u64) as usize;
        self.source.copy(address, buffer.get_mut(..length).unwrap_or_default()).ok_or(Miss::Unreadable)
    }

    /// Copies the function's entry at `entry` into `buffer`, after the room for the common one.
    fn copy_entry(&self, entry: u64, buffer: &mut [u8]) -> Result<EntryHead, Miss> {
        let room = buffer.get_mut(COMMON_BYTES..).unwrap_or_default();
        self.copy_frames(entry, room)?;
        let words = u64::from_le_bytes(*room.first_chunk().ok_or(Miss::NoEntry)?);
        // Neither number counts the first word.
        Ok(EntryHead {
            length: (words as u32 as usize).saturating_add(4),
            common: entry.wrapping_add(4).wrapping_sub(words >> 32),
        })
    }

    /// Makes `buffer` a section of two entries, and looks the row up there.
    fn with_row_in_copy<T>(
        &self,
        buffer: &mut [u8],
        entry: u64,
        head: &EntryHead,
        address: u64,
        use_row: impl FnOnce(&Found<'_, '_>) -> T,
    ) -> Result<T, Miss> {
        let (common, own) = buffer.split_at_mut_checked(COMMON_BYTES).ok_or(Miss::NoEntry)?;
        self.copy_frames(head.common, common)?;
        let length = head.length.min(own.len());
        let new_head = length.wrapping_sub(4) as u64 | const { (COMMON_BYTES as u64 + 4) << 32 };
        *own.first_chunk_mut().ok_or(Miss::NoEntry)? = new_head.to_le_bytes();

        // Addresses in an entry are relative to its place.
        let bases = BaseAddresses::default().set_eh_frame(entry.wrapping_sub(COMMON_BYTES as u64));
        let mut section = EhFrame::new(buffer, LittleEndian);
        section.set_address_size(8);
        section.set_vendor(arch::VENDOR);
        let function = section
            .fde_from_offset(&bases, EhFrameOffset(COMMON_BYTES), EhFrame::cie_from_offset)
            .or(Err(Miss::NoEntry))?;
        if !function.contains(address) {
            return Err(Miss::NoEntry);
        }
        let mut context = UnwindContext::<usize, OnStack>::new_in();
        let row = function
            .unwind_info_for_address(&section, &bases, &mut context, address)
            .or(Err(Miss::NoEntry))?;
        // The last row of an entry that was cut short only seems to reach the function's end.
        if length < head.length && row.end_address() == function.end_address() {
            return Err(Miss::NoEntry);
        }
        Ok(use_row(&Found {
            row,
            section,
            encoding: function.cie().encoding(),
            return_address: function.cie().return_address_register(),
            is_signal_frame: function.is_signal_trampoline(),
        }))
    }
}
