//! Finding the row of a module's `.eh_frame` that covers an address.
//!
//! Each function has a frame description entry (FDE), which refers to a common information entry (CIE) that many share.
//!
//! A library can be unloaded at any moment, so its tables are never borrowed. The two entries that a lookup needs are
//! copied through a [`TableSource`], and `gimli` sees only those copies.

use core::ops::Range;

use gimli::{BaseAddresses, EhFrame, EhFrameOffset, LittleEndian, UnwindContext, UnwindSection};

use super::evaluate;
use super::index::SearchTable;
use crate::cfi::{CfiRow, OnStack};
use crate::memory::Memory;
use crate::processor::Processor;
use crate::registers::FrameRegisters;
use crate::rule::{Kind, Rule};
use crate::tables::{Evaluated, LookupError, TableSource, Tables};

/// Room for a CIE. Compilers write under 40 bytes.
const CIE_BYTES: usize = 128;
/// Room for a CIE and an FDE: enough for nearly all functions, and for the largest known.
const USUAL_BYTES: usize = 512;
const LARGEST_BYTES: usize = 12 << 10;

#[derive(Clone)]
pub struct EhTables<S> {
    pub source: S,
    /// The addresses of `.eh_frame_hdr`.
    pub index: Range<u64>,
    /// The addresses of `.eh_frame`. They may run on past the section's end, which the loaded image does not record.
    pub frames: Range<u64>,
}

impl<P: Processor, S: TableSource> Tables<P> for EhTables<S> {
    fn rule(&self, address: u64, is_interrupted: bool, _: &mut impl Memory) -> Result<Rule, LookupError> {
        match self.with_row::<P, _>(address, P::rule_from_row) {
            Err(LookupError::Unreadable) => Err(LookupError::Unreadable),
            found if is_interrupted => found,
            // No call leaves the link register as it was, so this is no return address.
            Ok(rule) if !rule.is(Kind::Linked) => Ok(rule),
            // Before Linux 5.8, the table of aarch64's signal trampoline begins right at its return address.
            _ => self.with_row::<P, _>(address.wrapping_add(1), |row| {
                if row.is_signal_frame && P::LINK.is_some() { Rule::GUESS } else { Rule::PLANTED }
            }),
        }
    }

    fn evaluate(
        &self,
        address: u64,
        is_interrupted: bool,
        callee: &FrameRegisters<P>,
        memory: &mut impl Memory,
    ) -> Option<Evaluated<P>> {
        self.with_row::<P, _>(address, |row| Evaluated {
            caller: evaluate::caller(row, is_interrupted, callee, memory),
            is_signal_frame: row.is_signal_frame,
        })
        .ok()
    }
}

/// What the first two 32-bit words of an FDE say.
struct FdeHeader {
    /// The length of the whole FDE.
    length: usize,
    /// The address of its CIE.
    cie: u64,
}

impl<S: TableSource> EhTables<S> {
    /// Calls `use_row` with the row for `address`.
    fn with_row<P: Processor, T>(
        &self,
        address: u64,
        use_row: impl FnOnce(&CfiRow<'_>) -> T,
    ) -> Result<T, LookupError> {
        let fde = SearchTable::at(&self.source, &self.index)?.fde_for(address)?;
        let mut buffer = [0; USUAL_BYTES];
        let header = self.copy_fde(fde, &mut buffer)?;
        if header.length > const { USUAL_BYTES - CIE_BYTES } {
            return self.with_row_of_long_fde::<P, _>(fde, address, use_row);
        }
        self.with_row_in_copy::<P, _>(&mut buffer, fde, &header, address, use_row)
    }

    #[cold]
    #[inline(never)]
    fn with_row_of_long_fde<P: Processor, T>(
        &self,
        fde: u64,
        address: u64,
        use_row: impl FnOnce(&CfiRow<'_>) -> T,
    ) -> Result<T, LookupError> {
        let mut buffer = [0; LARGEST_BYTES];
        let header = self.copy_fde(fde, &mut buffer)?;
        self.with_row_in_copy::<P, _>(&mut buffer, fde, &header, address, use_row)
    }

    /// Fills `buffer` from `address`, or as much of it as `.eh_frame` has.
    fn copy_frames(&self, address: u64, buffer: &mut [u8]) -> Result<(), LookupError> {
        if !self.frames.contains(&address) {
            return Err(LookupError::NotCovered);
        }
        let length = self.frames.end.wrapping_sub(address).min(buffer.len() as u64) as usize;
        self.source.copy(address, buffer.get_mut(..length).unwrap_or_default()).ok_or(LookupError::Unreadable)
    }

    /// Copies the FDE at address `fde` into `buffer`, after the room for the CIE.
    fn copy_fde(&self, fde: u64, buffer: &mut [u8]) -> Result<FdeHeader, LookupError> {
        let room = buffer.get_mut(CIE_BYTES..).unwrap_or_default();
        self.copy_frames(fde, room)?;
        let words = u64::from_le_bytes(*room.first_chunk().ok_or(LookupError::NotCovered)?);
        // Neither number counts the first word.
        Ok(FdeHeader {
            length: (words as u32 as usize).saturating_add(4),
            cie: fde.wrapping_add(4).wrapping_sub(words >> 32),
        })
    }

    /// Copies the CIE before the FDE, which makes `buffer` a section of two entries, and looks the row up there.
    fn with_row_in_copy<P: Processor, T>(
        &self,
        buffer: &mut [u8],
        fde: u64,
        header: &FdeHeader,
        address: u64,
        use_row: impl FnOnce(&CfiRow<'_>) -> T,
    ) -> Result<T, LookupError> {
        let (cie_copy, fde_copy) = buffer.split_at_mut_checked(CIE_BYTES).ok_or(LookupError::NotCovered)?;
        self.copy_frames(header.cie, cie_copy)?;
        let length = header.length.min(fde_copy.len());
        // The copy gets its own length, and the distance to the copy of the CIE.
        let new_header = length.wrapping_sub(4) as u64 | const { (CIE_BYTES as u64 + 4) << 32 };
        *fde_copy.first_chunk_mut().ok_or(LookupError::NotCovered)? = new_header.to_le_bytes();

        // Addresses in an entry are relative to its place.
        let bases = BaseAddresses::default().set_eh_frame(fde.wrapping_sub(CIE_BYTES as u64));
        let mut section = EhFrame::new(buffer, LittleEndian);
        section.set_address_size(8);
        section.set_vendor(P::VENDOR);
        let function = section
            .fde_from_offset(&bases, EhFrameOffset(CIE_BYTES), EhFrame::cie_from_offset)
            .or(Err(LookupError::NotCovered))?;
        if !function.contains(address) {
            return Err(LookupError::NotCovered);
        }
        let mut context = UnwindContext::<usize, OnStack>::new_in();
        let row = function
            .unwind_info_for_address(&section, &bases, &mut context, address)
            .or(Err(LookupError::NotCovered))?;
        // The last row of an entry that was cut short only seems to reach the function's end.
        if length < header.length && row.end_address() == function.end_address() {
            return Err(LookupError::NotCovered);
        }
        Ok(use_row(&CfiRow {
            rules: row,
            section,
            encoding: function.cie().encoding(),
            return_address: function.cie().return_address_register(),
            is_signal_frame: function.is_signal_trampoline(),
        }))
    }
}
