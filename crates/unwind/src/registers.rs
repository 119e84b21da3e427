//! A frame's registers, by DWARF number. The leaf's are all known, and a caller's only as far as they were recovered.

use crate::processor::Processor;

#[derive(Clone, Copy, Debug)]
pub struct FrameRegisters<P: Processor> {
    values: P::RegisterValues,
    /// A bit for each register whose value is known.
    known: u64,
}

impl<P: Processor> Default for FrameRegisters<P> {
    #[inline]
    fn default() -> Self {
        Self { values: P::ZEROS, known: 0 }
    }
}

impl<P: Processor> FrameRegisters<P> {
    #[inline]
    pub fn all(values: P::RegisterValues) -> Self {
        Self { values, known: u64::MAX }
    }

    #[inline]
    pub fn minimal(pc: u64, sp: u64, fp: u64) -> Self {
        let mut registers = Self::default();
        registers.set(P::PC, pc);
        registers.set(P::SP, sp);
        registers.set(P::FP, fp);
        registers
    }

    #[inline]
    pub fn get(&self, number: u16) -> Option<u64> {
        let value = *self.values.as_ref().get(usize::from(number))?;
        (self.known.wrapping_shr(number.into()) & 1 == 1).then_some(value)
    }

    /// Ignores registers that a walk does not follow, such as the vector registers.
    #[inline]
    pub fn set(&mut self, number: u16, value: u64) {
        if let Some(slot) = self.values.as_mut().get_mut(usize::from(number)) {
            *slot = value;
            self.known |= 1_u64.wrapping_shl(number.into());
        }
    }
}
