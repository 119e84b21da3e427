//! Reading the `.eh_frame` of generated code. It has no index, so its entries are listed one after another.
//!
//! The program may free such a table at any moment, so it is only ever copied.

use core::ops::Range;

use gimli::{BaseAddresses, CfaRule, DwEhPe, EhFrame, EhFrameOffset, LittleEndian, UnwindSection};

use super::frame::{CIE_BYTES, Fde};
use crate::buffered::Buffered;
use crate::memory::Memory;
use crate::process_memory::ProcessMemory;
use crate::processor::Processor;
use crate::registers::FrameRegisters;
use crate::rule::{Kind, Rule};
use crate::tables::{Evaluated, TableSource};

/// An FDE begins with its length, the distance to its CIE, and its function's address and size.
const HEAD_BYTES: usize = 24;

/// Where a table is, and what the addresses in it are relative to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EhSection {
    /// The table ends here, or earlier at an entry of length zero.
    pub bytes: Range<u64>,
    /// What to add to a place in the table, to get the address that the table was linked for.
    pub bias: u64,
    /// Where `.text` begins.
    pub text: u64,
}

impl EhSection {
    /// A table that is where it was linked to be, and whose length is not known.
    pub fn at(address: u64) -> Self {
        Self { bytes: address..u64::MAX, bias: 0, text: 0 }
    }
}

/// The FDE of one generated function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionEntry {
    pub code: Range<u64>,
    pub fde: u64,
    /// From the start of its CIE to its own end.
    bytes: Range<u64>,
}

impl FunctionEntry {
    fn in_source<'a, S>(&self, source: &'a S) -> Fde<'a, S> {
        Fde { source, frames: self.bytes.clone(), address: self.fde, function_start: Some(self.code.start) }
    }

    /// `None` if the entry cannot be read, or does not say where the caller is.
    pub fn rule<P: Processor>(&self, source: &impl TableSource, address: u64) -> Option<Rule> {
        let rule = self.in_source(source).with_row::<P, _>(address, |row| {
            // LuaJIT registers entries only for their exception handler. Their empty rows must not pass for a root.
            let is_empty = *row.rules.cfa() == CfaRule::default()
                || (P::LINK.is_none() && row.rules.register(row.return_address).is_none());
            if is_empty { Rule::GUESS } else { P::rule_from_row(row) }
        });
        rule.ok().filter(|rule| !rule.is(Kind::Guess))
    }

    /// As [`crate::Tables::evaluate`].
    pub fn evaluate<P: Processor>(
        &self,
        source: &impl TableSource,
        address: u64,
        is_interrupted: bool,
        callee: &FrameRegisters<P>,
        memory: &mut impl Memory,
    ) -> Option<Evaluated<P>> {
        self.in_source(source).evaluate(address, is_interrupted, callee, memory)
    }
}

/// The functions of a table, in its order. The list ends at the first entry that cannot be read or understood.
pub struct FunctionEntries<'a, M> {
    memory: Buffered<'a, M>,
    /// What is left of the table.
    section: EhSection,
    /// The address of the last FDE's CIE, and how that says its FDEs store addresses.
    last_cie: Option<(u64, DwEhPe)>,
}

impl<'a, M: ProcessMemory> FunctionEntries<'a, M> {
    pub fn new(memory: &'a M, section: EhSection) -> Self {
        Self { memory: Buffered::new(memory), section, last_cie: None }
    }

    fn encoding(&mut self, cie: u64) -> Option<DwEhPe> {
        if let Some((last, encoding)) = self.last_cie
            && last == cie
        {
            return Some(encoding);
        }
        let mut section = EhFrame::new(self.memory.bytes_at(cie, CIE_BYTES)?, LittleEndian);
        section.set_address_size(8);
        let bases = BaseAddresses::default().set_eh_frame(cie).set_text(0);
        let parsed = section.cie_from_offset(&bases, EhFrameOffset(0)).ok()?;
        let encoding = parsed.fde_address_encoding().unwrap_or(gimli::DW_EH_PE_absptr);
        self.last_cie = Some((cie, encoding));
        Some(encoding)
    }

    /// The addresses of the function whose FDE is at `fde`.
    fn code_of(&mut self, fde: u64, cie: u64) -> Option<Range<u64>> {
        let encoding = self.encoding(cie)?;
        let base = match encoding.application() {
            gimli::DW_EH_PE_absptr => 0,
            gimli::DW_EH_PE_pcrel => fde.wrapping_add(8).wrapping_add(self.section.bias),
            gimli::DW_EH_PE_textrel => self.section.text,
            _ => return None,
        };
        let mut numbers = self.memory.bytes_at(fde, HEAD_BYTES)?.get(8..)?;
        let start = base.wrapping_add(take_number(&mut numbers, encoding)?);
        Some(start..start.checked_add(take_number(&mut numbers, encoding)?)?)
    }
}

fn take_number(bytes: &mut &[u8], encoding: DwEhPe) -> Option<u64> {
    let (number, rest) = match encoding.format() {
        gimli::DW_EH_PE_udata4 => {
            bytes.split_first_chunk().map(|(first, rest)| (u32::from_le_bytes(*first).into(), rest))
        }
        gimli::DW_EH_PE_sdata4 => bytes
            .split_first_chunk()
            .map(|(first, rest)| (i64::from(i32::from_le_bytes(*first)) as u64, rest)),
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => {
            bytes.split_first_chunk().map(|(first, rest)| (u64::from_le_bytes(*first), rest))
        }
        _ => None,
    }?;
    *bytes = rest;
    Some(number)
}

impl<M: ProcessMemory> Iterator for FunctionEntries<'_, M> {
    type Item = FunctionEntry;

    fn next(&mut self) -> Option<FunctionEntry> {
        loop {
            let start = self.section.bytes.start;
            let words = u64::from_le_bytes(*self.memory.bytes_at(start, 8)?.first_chunk()?);
            // Neither number counts the first word. All ones announces a 64-bit length, which no unwinder takes.
            let (length, to_cie) = (words as u32, words >> 32);
            let end = start.checked_add(4)?.checked_add(length.into())?;
            if length == 0 || length == u32::MAX || end > self.section.bytes.end {
                return None;
            }
            self.section.bytes.start = end;
            if to_cie != 0 {
                let cie = start.wrapping_add(4).checked_sub(to_cie)?;
                return Some(FunctionEntry { code: self.code_of(start, cie)?, fde: start, bytes: cie..end });
            }
        }
    }
}
