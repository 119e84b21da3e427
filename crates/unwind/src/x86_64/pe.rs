//! The unwind tables of Windows: `.pdata`, which lists functions, and the codes that undo each one's prologue.
//!
//! They are read through [`Memory`], because another thread may be unloading the module.

use core::ops::Range;

use super::{FP, PC, SP};
use crate::rule::{Kind, Rule};
use crate::tables::{Evaluated, Failure, Miss};
use crate::{Memory, Registers, Tables};

/// DWARF's number for each of the processor's own.
const DWARF: [u16; 16] = [0, 2, 1, 3, SP, FP, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
const RBP: usize = 5;
const ENTRY_BYTES: u64 = 12;
const IS_CHAINED: u8 = 4 << 3;
/// Real chains have two or three links. This stops one that loops.
const MAX_LINKS: usize = 32;

// The operations in unwind codes.
const PUSH: u8 = 0;
const ALLOCATE_LARGE: u8 = 1;
const ALLOCATE_SMALL: u8 = 2;
const SET_FRAME: u8 = 3;
const SAVE: u8 = 4;
const SAVE_FAR: u8 = 5;
const EPILOGUE: u8 = 6;
const SAVE_VECTOR: u8 = 8;
const SAVE_VECTOR_FAR: u8 = 9;
const MACHINE_FRAME: u8 = 10;

#[derive(Clone, Debug)]
pub struct PeTables {
    pub base: u64,
    /// Where `.pdata` is.
    pub functions: Range<u64>,
    /// The function in which every thread begins.
    pub root: u64,
}

/// A function, or a piece of one, by its offsets from the base.
#[derive(Clone, Copy)]
struct Entry {
    start: u32,
    end: u32,
    codes: u32,
}

/// The value of one of the callee's registers, plus an offset.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place(u16, i64);

impl Place {
    fn plus(self, bytes: u64) -> Self {
        Self(self.0, self.1.wrapping_add_unsigned(bytes))
    }
}

/// Where the caller's registers are.
#[derive(Clone, Copy)]
struct Recipe {
    return_address: Place,
    /// By the processor's numbers.
    saved: [Option<Place>; 16],
    /// The system has pushed the state of interrupted code, whose stack pointer is three words after its pc.
    is_machine_frame: bool,
}

impl Recipe {
    /// As a function is entered.
    const BARE: Self = Self { return_address: Place(SP, 0), saved: [None; 16], is_machine_frame: false };

    fn save(&mut self, register: u8, place: Place) {
        self.saved.get_mut(usize::from(register)).into_iter().for_each(|slot| *slot = Some(place));
    }

    fn pop(&mut self, register: u8) {
        self.save(register, self.return_address);
        self.return_address = self.return_address.plus(8);
    }

    fn condense(&self) -> Rule {
        let Place(base, cfa_offset) = self.return_address.plus(8);
        let fp_below_cfa = match self.saved[RBP] {
            Some(Place(other, _)) if other != base => return Rule::COMPLEX,
            place => place.map(|Place(_, offset)| cfa_offset.wrapping_sub(offset)),
        };
        match base {
            SP if !self.is_machine_frame => Rule::offsets(Kind::FromSp, cfa_offset, fp_below_cfa),
            FP if !self.is_machine_frame => Rule::offsets(Kind::FromFp, cfa_offset, fp_below_cfa),
            _ => Rule::COMPLEX,
        }
    }

    fn follow(&self, callee: &Registers, memory: &mut impl Memory) -> Result<Option<Registers>, Failure> {
        let address = |Place(base, offset)| {
            callee.get(base).map(|base| base.wrapping_add_signed(offset)).ok_or(Failure::UnknownRegister)
        };
        let mut read = |place: Place| memory.read(address(place)?).ok_or(Failure::Unreadable);
        let mut caller = Registers::default();
        for (number, place) in DWARF.into_iter().zip(self.saved) {
            place
                .map_or(callee.get(number), |place| read(place).ok())
                .into_iter()
                .for_each(|value| caller.set(number, value));
        }
        caller.set(PC, read(self.return_address)?);
        let sp = if self.is_machine_frame {
            read(self.return_address.plus(24))
        } else {
            address(self.return_address.plus(8))
        };
        caller.set(SP, sp?);
        Ok(Some(caller))
    }
}

fn bytes_at(address: u64, memory: &mut impl Memory) -> Option<[u8; 8]> {
    memory.read(address).map(u64::to_le_bytes)
}

/// Only a function that calls nothing and leaves the stack alone may go without an entry. MinGW's probe of the stack
/// does so too, although it begins by pushing rcx and rax.
fn without_entry(pc: u64, memory: &mut impl Memory) -> Recipe {
    const PROBE: [u8; 8] = [0x51, 0x50, 0x48, 0x3d, 0, 0x10, 0, 0];
    let into_probe = (1..47).find(|&offset| bytes_at(pc.wrapping_sub(offset), memory) == Some(PROBE));
    Recipe { return_address: Place(SP, 0).plus(into_probe.unwrap_or(0).min(2) << 3), ..Recipe::BARE }
}

impl PeTables {
    fn at(&self, offset: u32) -> u64 {
        self.base.wrapping_add(offset.into())
    }

    fn entry_at(address: u64, memory: &mut impl Memory) -> Option<Entry> {
        let (first, second) = (memory.read(address)?, memory.read(address.wrapping_add(4))?);
        Some(Entry { start: first as u32, end: second as u32, codes: (second >> 32) as u32 })
    }

    /// The inner `None` is for an address that no entry covers.
    fn entry_for(&self, address: u64, memory: &mut impl Memory) -> Option<Option<Entry>> {
        let mut left = 0..self.functions.end.saturating_sub(self.functions.start) / ENTRY_BYTES;
        while !left.is_empty() {
            let middle = left.start.midpoint(left.end);
            let entry =
                Self::entry_at(self.functions.start.wrapping_add(middle.wrapping_mul(ENTRY_BYTES)), memory)?;
            if address < self.at(entry.start) {
                left.end = middle;
            } else if address >= self.at(entry.end) {
                left.start = middle.wrapping_add(1);
            } else {
                return Some(Some(entry));
            }
        }
        Some(None)
    }

    /// Undoes as much of the prologue as has run, and then all of those that the entry is chained to.
    fn undo_prologue(&self, mut entry: Entry, address: u64, memory: &mut impl Memory) -> Option<Recipe> {
        let (mut recipe, mut progress) = (Recipe::BARE, address.wrapping_sub(self.at(entry.start)));
        for _ in 0..MAX_LINKS {
            // An odd offset leads to another entry, whose codes this piece shares.
            if entry.codes & 1 == 1 {
                (entry, progress) = (Self::entry_at(self.at(entry.codes & !1), memory)?, u64::MAX);
                continue;
            }
            let [flags, prologue_bytes, count, frame, ..] = bytes_at(self.at(entry.codes), memory)?;
            (1..=2).contains(&(flags & 7)).then_some(())?;
            let first = self.at(entry.codes).wrapping_add(4);
            let codes = first..first.wrapping_add(u64::from(count) << 1);
            let frame = Place(*DWARF.get(usize::from(frame & 15))?, i64::from(frame & 0xf0).wrapping_neg());
            let has_run = |code: &Code| progress >= u64::from(code.ends_at.min(prologue_bytes));
            // Saved registers are found from the bottom of the fixed frame, which only a frame register keeps track of.
            let mut has_frame_register = frame.0 != 0;
            Code::for_each(codes.clone(), memory, |code| {
                has_frame_register &= code.operation != SET_FRAME || has_run(&code)
            })?;
            let bottom = if has_frame_register { frame } else { recipe.return_address };
            Code::for_each(codes.clone(), memory, |code| match code.operation {
                _ if !has_run(&code) => {}
                PUSH => recipe.pop(code.detail),
                ALLOCATE_LARGE | ALLOCATE_SMALL => {
                    recipe.return_address = recipe.return_address.plus(code.bytes)
                }
                SET_FRAME => recipe.return_address = frame,
                SAVE | SAVE_FAR => recipe.save(code.detail, bottom.plus(code.bytes)),
                MACHINE_FRAME => {
                    (recipe.return_address, recipe.is_machine_frame) =
                        (recipe.return_address.plus(code.bytes), true)
                }
                _ => {}
            })?;
            if flags & IS_CHAINED == 0 {
                return Some(recipe);
            }
            (entry, progress) = (Self::entry_at(codes.end.checked_next_multiple_of(4)?, memory)?, u64::MAX);
        }
        None
    }

    /// No table describes epilogues, so they have a fixed form: pops, and then a way out. Until the first pop, the
    /// prologue's codes still hold.
    fn finish_epilogue(&self, mut pc: u64, memory: &mut impl Memory) -> Option<Recipe> {
        let mut recipe = Recipe::BARE;
        for pops in 0..=16 {
            let leaves_for = |length: u64, distance: i32, memory: &mut _| {
                let target = pc.wrapping_add(length).wrapping_add_signed(distance.into());
                // A jump to another piece of the same function finds a frame there.
                self.entry_for(target, memory)?.map_or(Some(true), |entry| {
                    Some(
                        self.undo_prologue(entry, target, memory)?.return_address
                            == Recipe::BARE.return_address,
                    )
                })
            };
            let (register, length) = match bytes_at(pc, memory)? {
                [byte @ 0x58..=0x5f, ..] => (byte & 7, 1),
                [0x41, byte @ 0x58..=0x5f, ..] => (byte & 7 | 8, 2),
                // LLVM puts vzeroupper after the pops.
                [0xc5, 0xf8, 0x77, ..] => {
                    pc = pc.wrapping_add(3);
                    continue;
                }
                // ret, alone or after rep or bnd
                [0xc2 | 0xc3, ..] | [0xf2 | 0xf3, 0xc3, ..] => return Some(recipe),
                // An indirect jump that leaves is through rip, or has a REX.W prefix to tell it from a switch.
                [0xff, 0x25, ..]
                | [0x48..=0x4f, 0xff, 0x20..=0x27 | 0x60..=0x67 | 0xa0..=0xa7 | 0xe0..=0xe7, ..] => {
                    return Some(recipe);
                }
                [0xff, 0xe0..=0xe7, ..] | [0x41, 0xff, 0xe0..=0xe7, ..] if pops > 0 => return Some(recipe),
                [0xe9, a, b, c, d, ..] => {
                    return leaves_for(5, i32::from_le_bytes([a, b, c, d]), memory)?.then_some(recipe);
                }
                [0xeb, distance, ..] => {
                    return leaves_for(2, (distance as i8).into(), memory)?.then_some(recipe);
                }
                _ => return None,
            };
            recipe.pop(register);
            pc = pc.wrapping_add(length);
        }
        None
    }

    /// The inner `None` is for a thread's first function.
    fn recipe(&self, address: u64, is_interrupted: bool, memory: &mut impl Memory) -> Option<Option<Recipe>> {
        let entry = self.entry_for(address, memory)?;
        if entry.map_or(address, |entry| self.at(entry.start)) == self.root {
            return Some(None);
        }
        let epilogue = is_interrupted.then(|| self.finish_epilogue(address, memory)).flatten();
        match entry {
            Some(entry) => epilogue.or_else(|| self.undo_prologue(entry, address, memory)),

            None => is_interrupted.then(|| epilogue.unwrap_or_else(|| without_entry(address, memory))),
        }
        .map(Some)
    }
}

/// One step of a prologue.
struct Code {
    /// The offset of the instruction after it.
    ends_at: u8,
    operation: u8,
    detail: u8,
    bytes: u64,
}

impl Code {
    /// They come last step first.
    fn for_each(mut codes: Range<u64>, memory: &mut impl Memory, mut visit: impl FnMut(Self)) -> Option<()> {
        while !codes.is_empty() {
            let [ends_at, kind, a, b, c, d, ..] = bytes_at(codes.start, memory)?;
            let (operation, detail) = (kind & 15, kind >> 4);
            let (near, far) =
                (u64::from(u16::from_le_bytes([a, b])) << 3, u32::from_le_bytes([a, b, c, d]).into());
            let (length, bytes) = match (operation, detail) {
                (PUSH | SET_FRAME | EPILOGUE, _) => (2, 0),
                (ALLOCATE_SMALL, _) => (2, u64::from(detail).wrapping_add(1) << 3),
                (MACHINE_FRAME, _) => (2, u64::from(detail) << 3),
                (ALLOCATE_LARGE, 0) | (SAVE | SAVE_VECTOR, _) => (4, near),
                (ALLOCATE_LARGE | SAVE_FAR | SAVE_VECTOR_FAR, _) => (6, far),
                _ => return None,
            };
            visit(Self { ends_at, operation, detail, bytes });
            codes.start = codes.start.saturating_add(length);
        }
        Some(())
    }
}

impl Tables for PeTables {
    fn rule(&self, address: u64, is_interrupted: bool, memory: &mut impl Memory) -> Result<Rule, Miss> {
        let recipe = self.recipe(address, is_interrupted, memory).ok_or(Miss::NoEntry)?;
        Ok(recipe.map_or(Rule::ROOT, |recipe| recipe.condense()))
    }

    fn evaluate(
        &self,
        address: u64,
        is_interrupted: bool,
        callee: &Registers,
        memory: &mut impl Memory,
    ) -> Option<Evaluated> {
        let recipe = self.recipe(address, is_interrupted, memory)?;
        Some(Evaluated {
            caller: recipe.map_or(Ok(None), |recipe| recipe.follow(callee, memory)),
            is_signal_frame: recipe.is_some_and(|recipe| recipe.is_machine_frame),
        })
    }
}
