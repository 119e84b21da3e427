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
use crate::cache::Landmarks;
use crate::cfi::{CfiRow, OnStack};
use crate::memory::Memory;
use crate::processor::Processor;
use crate::registers::FrameRegisters;
use crate::rule::{Kind, Rule};
use crate::tables::{Evaluated, LookupError, TableSource, Tables};

/// Room for a CIE. Compilers write under 40 bytes.
pub(super) const CIE_BYTES: usize = 128;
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
    fn rule(
        &self,
        address: u64,
        is_interrupted: bool,
        landmarks: Option<Landmarks<'_>>,
        memory: &mut impl Memory,
    ) -> Result<Rule, LookupError> {
        let found = self.with_row::<P, _>(address, landmarks, |row| {
            let rule = P::rule_from_row(row);
            let is_return = rule.is(Kind::FromSp) && P::cfa_offset(rule) == 8;
            // A planted function can begin right after another one, which then seems to have made a call.
            let precedes_planted = row.is_last_byte
                && (is_return || (rule.is_ordinary() && !is_interrupted))
                && P::is_return_address(address.wrapping_add(1), &mut |pc| memory.read_code(pc))
                    == Some(false);
            match (precedes_planted, is_return) {
                (true, true) => Rule::RETURN_OR_PLANTED,
                (true, false) => Rule::PLANTED,
                (false, _) => rule,
            }
        });
        match found {
            Err(LookupError::Unreadable) => Err(LookupError::Unreadable),
            found if is_interrupted => found,
            // No call leaves the link register as it was, so this is no return address.
            Ok(rule) if !rule.is(Kind::Linked) => Ok(rule),
            // Before Linux 5.8, the table of aarch64's signal trampoline begins right at its return address.
            _ => self.with_row::<P, _>(address.wrapping_add(1), landmarks, |row| {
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
        self.fde_for(address, None).ok()?.evaluate(address, is_interrupted, callee, memory)
    }
}

impl<S: TableSource> EhTables<S> {
    fn fde_for(&self, address: u64, landmarks: Option<Landmarks<'_>>) -> Result<Fde<'_, S>, LookupError> {
        let fde = SearchTable::at(&self.source, &self.index)?.fde_for(address, landmarks)?;
        Ok(Fde { source: &self.source, frames: self.frames.clone(), address: fde, function_start: None })
    }

    fn with_row<P: Processor, T>(
        &self,
        address: u64,
        landmarks: Option<Landmarks<'_>>,
        use_row: impl FnOnce(&CfiRow<'_>) -> T,
    ) -> Result<T, LookupError> {
        self.fde_for(address, landmarks)?.with_row::<P, _>(address, use_row)
    }
}

/// Where an FDE is.
pub(super) struct Fde<'a, S> {
    pub source: &'a S,
    /// The addresses that may be read for it and for its CIE.
    pub frames: Range<u64>,
    pub address: u64,
    /// Where its function begins, if the FDE's own word for that is relative to some other place than its own.
    pub function_start: Option<u64>,
}

/// What the first two 32-bit words of an FDE say.
struct FdeHeader {
    /// The length of the whole FDE.
    length: usize,
    /// The address of its CIE.
    cie: u64,
}

impl<S: TableSource> Fde<'_, S> {
    pub fn evaluate<P: Processor>(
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

    /// Calls `use_row` with the row for `address`.
    pub fn with_row<P: Processor, T>(
        &self,
        address: u64,
        use_row: impl FnOnce(&CfiRow<'_>) -> T,
    ) -> Result<T, LookupError> {
        let mut buffer = [0; USUAL_BYTES];
        let header = self.copy_fde(&mut buffer)?;
        if header.length > const { USUAL_BYTES - CIE_BYTES } {
            return self.with_row_of_long_fde::<P, _>(address, use_row);
        }
        self.with_row_in_copy::<P, _>(&mut buffer, &header, address, use_row)
    }

    #[cold]
    #[inline(never)]
    fn with_row_of_long_fde<P: Processor, T>(
        &self,
        address: u64,
        use_row: impl FnOnce(&CfiRow<'_>) -> T,
    ) -> Result<T, LookupError> {
        let mut buffer = [0; LARGEST_BYTES];
        let header = self.copy_fde(&mut buffer)?;
        self.with_row_in_copy::<P, _>(&mut buffer, &header, address, use_row)
    }

    /// Fills `buffer` from `address`, or as much of it as `.eh_frame` has.
    fn copy_frames(&self, address: u64, buffer: &mut [u8]) -> Result<(), LookupError> {
        if !self.frames.contains(&address) {
            return Err(LookupError::NotCovered);
        }
        let length = self.frames.end.wrapping_sub(address).min(buffer.len() as u64) as usize;
        self.source.copy(address, buffer.get_mut(..length).unwrap_or_default()).ok_or(LookupError::Unreadable)
    }

    /// Copies the FDE into `buffer`, after the room for the CIE.
    fn copy_fde(&self, buffer: &mut [u8]) -> Result<FdeHeader, LookupError> {
        let room = buffer.get_mut(CIE_BYTES..).unwrap_or_default();
        self.copy_frames(self.address, room)?;
        let words = u64::from_le_bytes(*room.first_chunk().ok_or(LookupError::NotCovered)?);
        // Neither number counts the first word.
        Ok(FdeHeader {
            length: (words as u32 as usize).saturating_add(4),
            cie: self.address.wrapping_add(4).wrapping_sub(words >> 32),
        })
    }

    /// Copies the CIE before the FDE, which makes `buffer` a section of two entries, and looks the row up there.
    fn with_row_in_copy<P: Processor, T>(
        &self,
        buffer: &mut [u8],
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
        let bases =
            BaseAddresses::default().set_eh_frame(self.address.wrapping_sub(CIE_BYTES as u64)).set_text(0);
        let mut section = EhFrame::new(buffer, LittleEndian);
        section.set_address_size(8);
        section.set_vendor(P::VENDOR);
        let function = section
            .fde_from_offset(&bases, EhFrameOffset(CIE_BYTES), EhFrame::cie_from_offset)
            .or(Err(LookupError::NotCovered))?;
        let address = match self.function_start {
            Some(start) => address.wrapping_sub(start).wrapping_add(function.initial_address()),
            None => address,
        };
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
            is_last_byte: address.wrapping_add(1) == function.end_address(),
        }))
    }
}
