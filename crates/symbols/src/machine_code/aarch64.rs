//! Decodes aarch64's branches, and the instructions that put a branch's target in a register.

use std::ops::Range;

pub use tickscope_unwind::aarch64_encoding::named_address;
use tickscope_unwind::aarch64_encoding::{BTI_C, is_adrp, is_bl, signed_field};

use super::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    Call(Option<Target>),
    Jump(Option<Target>),
    Conditional(u64),
    /// A return or a trap.
    Stop,
}

/// Reads instructions in order, and keeps what the last few put in registers.
#[derive(Default)]
pub struct RegisterTracker {
    registers: [Option<Target>; 32],
}

impl RegisterTracker {
    /// Takes the next instruction, and returns it if it is a branch.
    pub fn step(&mut self, word: u32, address: u64) -> Option<Branch> {
        let is = |mask: u32, value: u32| word & mask == value;
        let base = self.registers[word as usize >> 5 & 31];
        let near = |low: u32, bits: u32| address.wrapping_add_signed(signed_field(word, low, bits) << 2);
        let branch = match () {
            // bl and b
            _ if is_bl(word) => Branch::Call(Some(Target::At(near(0, 26)))),
            _ if is(0xfc00_0000, 0x1400_0000) => Branch::Jump(Some(Target::At(near(0, 26)))),
            // b.cond, cbz and cbnz; tbz and tbnz
            _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
                Branch::Conditional(near(5, 19))
            }
            _ if is(0x7e00_0000, 0x3600_0000) => Branch::Conditional(near(5, 14)),
            // blr and br, with or without authentication
            _ if is(0xfeff_0000, 0xd63f_0000) => Branch::Call(base),
            _ if is(0xfeff_0000, 0xd61f_0000) => Branch::Jump(base),
            // ret and its kin; brk, hlt and udf
            _ if is(0xfe00_0000, 0xd600_0000) || is(0xff80_001f, 0xd400_0000) || is(0xffff_0000, 0) => {
                Branch::Stop
            }
            _ => {
                let register = &mut self.registers[word as usize & 31];
                *register = value_written(word, address, *register, base);
                return None;
            }
        };
        *self = Self::default();
        Some(branch)
    }
}

/// What an instruction leaves in its destination register, given what that and its base register held.
fn value_written(word: u32, address: u64, old: Option<Target>, base: Option<Target>) -> Option<Target> {
    let is = |mask: u32, value: u32| word & mask == value;
    let shift = (word >> 21 & 3) * 16;
    let imm16 = u64::from(word >> 5 & 0xffff) << shift;
    let imm12 = u64::from(word >> 10 & 0xfff);
    match (old, base) {
        // adr and adrp
        _ if is(0x1f00_0000, 0x1000_0000) => named_address(word, address).map(Target::At),
        // movz and movk
        _ if is(0xff80_0000, 0xd280_0000) => Some(Target::At(imm16)),
        (Some(Target::At(old)), _) if is(0xff80_0000, 0xf280_0000) => {
            Some(Target::At(old & !(0xffff << shift) | imm16))
        }
        // add and ldr, with a constant
        (_, Some(Target::At(page))) if is(0xffc0_0000, 0x9100_0000) => {
            Some(Target::At(page.wrapping_add(imm12)))
        }
        (_, Some(Target::At(page))) if is(0xffc0_0000, 0xf940_0000) => {
            Some(Target::Through(page.wrapping_add(8 * imm12)))
        }
        _ => None,
    }
}

/// Each instruction, with its address.
pub fn words(bytes: &[u8], start: u64) -> impl Iterator<Item = (u32, u64)> {
    (0..)
        .zip(bytes.as_chunks().0)
        .map(move |(index, &word)| (u32::from_le_bytes(word), start.wrapping_add(4 * index)))
}

impl Branch {
    pub fn target(self) -> Option<Target> {
        match self {
            Self::Call(target) | Self::Jump(target) => target,
            Self::Conditional(address) => Some(Target::At(address)),
            Self::Stop => None,
        }
    }
}

pub fn possible_targets(bytes: &[u8], start: u64) -> Vec<Target> {
    let mut tracker = RegisterTracker::default();
    words(bytes, start).filter_map(|(word, address)| tracker.step(word, address)?.target()).collect()
}

/// A stub runs from its `adrp`, or a landing pad just before, to its `br`.
pub fn stubs(code: &[u8], start: u64) -> Vec<(u64, Range<u64>)> {
    let mut tracker = RegisterTracker::default();
    let mut stubs = Vec::new();
    let mut stub_start = start;
    let mut last_word = 0;
    for (word, address) in words(code, start) {
        if is_adrp(word) {
            stub_start = if last_word == BTI_C { address.wrapping_sub(4) } else { address };
        }
        if let Some(Branch::Jump(Some(Target::Through(slot)))) = tracker.step(word, address) {
            stubs.push((slot, stub_start..address.saturating_add(4)));
        }
        last_word = word;
    }
    stubs
}
