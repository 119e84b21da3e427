//! A frame's registers, by DWARF number, each known or not.

use crate::arch::{FP, PC, REGISTER_COUNT, SP};

#[derive(Clone, Copy, Debug)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    known: u64,
}

impl Default for Registers {
    #[inline]
    fn default() -> Self {
        Self { values: [0; REGISTER_COUNT], known: 0 }
    }
}

impl Registers {
    #[inline]
    pub fn all(values: [u64; REGISTER_COUNT]) -> Self {
        Self { values, known: u64::MAX }
    }

    #[inline]
    pub fn minimal(pc: u64, sp: u64, fp: u64) -> Self {
        let mut registers = Self::default();
        registers.set(PC, pc);
        registers.set(SP, sp);
        registers.set(FP, fp);
        registers
    }

    #[inline]
    pub fn get(&self, number: u16) -> Option<u64> {
        let value = *self.values.get(usize::from(number))?;
        (self.known.wrapping_shr(number.into()) & 1 == 1).then_some(value)
    }

    #[inline]
    pub fn set(&mut self, number: u16, value: u64) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value;
            self.known |= 1_u64.wrapping_shl(number.into());
        }
    }
}
