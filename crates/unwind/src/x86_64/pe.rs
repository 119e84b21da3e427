//! The unwind tables of Windows: `.pdata`, which lists functions, and the codes that undo each one's prologue.
//!
//! The tables are read through [`Memory`], because another thread may be unloading the module.

use core::ops::Range;

use super::packing::pack;
use super::processor::X86_64;
use crate::cache::Landmarks;
use crate::memory::Memory;
use crate::processor::Processor;
use crate::registers::FrameRegisters;
use crate::rule::{Kind, Rule};
use crate::tables::{Evaluated, EvaluationError, LookupError, Tables};

const FP: u16 = X86_64::FP;
const SP: u16 = X86_64::SP;

/// DWARF's number for each register, in the order in which instructions and unwind codes number them.
const DWARF: [u16; 16] = [0, 2, 1, 3, SP, FP, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
const RBP: usize = 5;
const RUNTIME_FUNCTION_BYTES: u64 = 12;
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

/// An entry of `.pdata`: a function, or a piece of one, by its offsets from the base.
#[derive(Clone, Copy)]
struct RuntimeFunction {
    start: u32,
    end: u32,
    codes: u32,
}

/// The value of one of the callee's registers, plus an offset.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    base: u16,
    offset: i64,
}

impl Place {
    const AT_SP: Self = Self { base: SP, offset: 0 };

    fn plus(self, bytes: u64) -> Self {
        Self { offset: self.offset.wrapping_add_unsigned(bytes), ..self }
    }
}

/// Where the caller's registers are.
#[derive(Clone, Copy)]
struct FrameLayout {
    return_address: Place,
    /// The registers that are saved, in the order of [`DWARF`].
    saved: [Option<Place>; 16],
    /// The system has pushed the state of interrupted code, whose stack pointer is three words after its pc.
    is_machine_frame: bool,
}

impl FrameLayout {
    /// The layout at a function's first instruction.
    const AT_ENTRY: Self = Self { return_address: Place::AT_SP, saved: [None; 16], is_machine_frame: false };

    fn save(&mut self, register: u8, place: Place) {
        if let Some(slot) = self.saved.get_mut(usize::from(register)) {
            *slot = Some(place);
        }
    }

    fn pop(&mut self, register: u8) {
        self.save(register, self.return_address);
        self.return_address = self.return_address.plus(8);
    }

    fn rule(&self) -> Rule {
        let Place { base, offset: cfa_offset } = self.return_address.plus(8);
        let fp_below_cfa = match self.saved[RBP] {
            Some(place) if place.base != base => return Rule::COMPLEX,
            place => place.map(|place| cfa_offset.wrapping_sub(place.offset)),
        };
        match base {
            SP if !self.is_machine_frame => pack(Kind::FromSp, cfa_offset, fp_below_cfa),
            FP if !self.is_machine_frame => pack(Kind::FromFp, cfa_offset, fp_below_cfa),
            _ => Rule::COMPLEX,
        }
    }

    fn follow(
        &self,
        callee: &FrameRegisters<X86_64>,
        memory: &mut impl Memory,
    ) -> Result<Option<FrameRegisters<X86_64>>, EvaluationError> {
        let address = |Place { base, offset }| {
            callee
                .get(base)
                .map(|base| base.wrapping_add_signed(offset))
                .ok_or(EvaluationError::UnknownRegister)
        };
        let mut read = |place: Place| memory.read(address(place)?).ok_or(EvaluationError::Unreadable);
        let mut caller = FrameRegisters::default();
        for (number, place) in DWARF.into_iter().zip(self.saved) {
            if let Some(value) = place.map_or(callee.get(number), |place| read(place).ok()) {
                caller.set(number, value);
            }
        }
        caller.set(X86_64::PC, read(self.return_address)?);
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
fn without_entry(pc: u64, memory: &mut impl Memory) -> FrameLayout {
    const PROBE: [u8; 8] = [0x51, 0x50, 0x48, 0x3d, 0, 0x10, 0, 0];
    let into_probe = (1..47).find(|&offset| bytes_at(pc.wrapping_sub(offset), memory) == Some(PROBE));
    FrameLayout {
        return_address: Place::AT_SP.plus(into_probe.unwrap_or(0).min(2) << 3),
        ..FrameLayout::AT_ENTRY
    }
}

impl PeTables {
    fn at(&self, offset: u32) -> u64 {
        self.base.wrapping_add(offset.into())
    }

    fn entry_at(address: u64, memory: &mut impl Memory) -> Option<RuntimeFunction> {
        let first = memory.read(address)?;
        let second = memory.read(address.wrapping_add(4))?;
        Some(RuntimeFunction { start: first as u32, end: second as u32, codes: (second >> 32) as u32 })
    }

    /// The inner `None` is for an address that no entry covers.
    fn entry_for(&self, address: u64, memory: &mut impl Memory) -> Option<Option<RuntimeFunction>> {
        let mut left = 0..self.functions.end.saturating_sub(self.functions.start) / RUNTIME_FUNCTION_BYTES;
        while !left.is_empty() {
            let middle = left.start.midpoint(left.end);
            let entry = Self::entry_at(
                self.functions.start.wrapping_add(middle.wrapping_mul(RUNTIME_FUNCTION_BYTES)),
                memory,
            )?;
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
    fn undo_prologue(
        &self,
        mut entry: RuntimeFunction,
        address: u64,
        memory: &mut impl Memory,
    ) -> Option<FrameLayout> {
        let mut layout = FrameLayout::AT_ENTRY;
        // How many bytes of the entry's code have run.
        let mut progress = address.wrapping_sub(self.at(entry.start));
        for _ in 0..MAX_LINKS {
            // An odd offset leads to another entry, whose codes this piece shares.
            if entry.codes & 1 == 1 {
                entry = Self::entry_at(self.at(entry.codes & !1), memory)?;
                progress = u64::MAX;
                continue;
            }
            let [flags, prologue_bytes, count, frame, ..] = bytes_at(self.at(entry.codes), memory)?;
            let version = flags & 7;
            if !(1..=2).contains(&version) {
                return None;
            }
            let first = self.at(entry.codes).wrapping_add(4);
            let codes = first..first.wrapping_add(u64::from(count) << 1);
            let frame = Place {
                base: *DWARF.get(usize::from(frame & 15))?,
                offset: i64::from(frame & 0xf0).wrapping_neg(),
            };
            let has_run = |code: &UnwindCode| progress >= u64::from(code.ends_at.min(prologue_bytes));
            // Saved registers are found from the bottom of the fixed frame, which only a frame register keeps track of.
            let mut has_frame_register = frame.base != 0;
            UnwindCode::visit_all(codes.clone(), memory, |code| {
                has_frame_register &= code.operation != SET_FRAME || has_run(&code)
            })?;
            let bottom = if has_frame_register { frame } else { layout.return_address };
            UnwindCode::visit_all(codes.clone(), memory, |code| match code.operation {
                _ if !has_run(&code) => {}
                PUSH => layout.pop(code.detail),
                ALLOCATE_LARGE | ALLOCATE_SMALL => {
                    layout.return_address = layout.return_address.plus(code.bytes)
                }
                SET_FRAME => layout.return_address = frame,
                SAVE | SAVE_FAR => layout.save(code.detail, bottom.plus(code.bytes)),
                MACHINE_FRAME => {
                    layout.return_address = layout.return_address.plus(code.bytes);
                    layout.is_machine_frame = true;
                }
                _ => {}
            })?;
            if flags & IS_CHAINED == 0 {
                return Some(layout);
            }
            entry = Self::entry_at(codes.end.checked_next_multiple_of(4)?, memory)?;
            progress = u64::MAX;
        }
        None
    }

    /// No table describes epilogues, so they have a fixed form: pops, and then a return or a jump. Until the first pop, the
    /// prologue's codes still hold.
    fn finish_epilogue(&self, mut pc: u64, memory: &mut impl Memory) -> Option<FrameLayout> {
        let mut layout = FrameLayout::AT_ENTRY;
        for pops in 0..=16 {
            let (register, length) = match bytes_at(pc, memory)? {
                [byte @ 0x58..=0x5f, ..] => (byte & 7, 1),
                [0x41, byte @ 0x58..=0x5f, ..] => (byte & 7 | 8, 2),
                // LLVM puts vzeroupper after the pops.
                [0xc5, 0xf8, 0x77, ..] => {
                    pc = pc.wrapping_add(3);
                    continue;
                }
                // ret, alone or after rep or bnd
                [0xc2 | 0xc3, ..] | [0xf2 | 0xf3, 0xc3, ..] => return Some(layout),
                // An indirect jump that leaves is through rip, or has a REX.W prefix to tell it from a switch.
                [0xff, 0x25, ..]
                | [0x48..=0x4f, 0xff, 0x20..=0x27 | 0x60..=0x67 | 0xa0..=0xa7 | 0xe0..=0xe7, ..] => {
                    return Some(layout);
                }
                [0xff, 0xe0..=0xe7, ..] | [0x41, 0xff, 0xe0..=0xe7, ..] if pops > 0 => return Some(layout),
                [0xe9, a, b, c, d, ..] => {
                    let target =
                        pc.wrapping_add(5).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
                    return self.is_tail_call(target, memory)?.then_some(layout);
                }
                [0xeb, distance, ..] => {
                    let target = pc.wrapping_add(2).wrapping_add_signed((distance as i8).into());
                    return self.is_tail_call(target, memory)?.then_some(layout);
                }
                _ => return None,
            };
            layout.pop(register);
            pc = pc.wrapping_add(length);
        }
        None
    }

    /// Whether a jump to `target` leaves the function. A jump to another piece of the same function finds a frame there.
    fn is_tail_call(&self, target: u64, memory: &mut impl Memory) -> Option<bool> {
        let Some(entry) = self.entry_for(target, memory)? else { return Some(true) };
        Some(self.undo_prologue(entry, target, memory)?.return_address == Place::AT_SP)
    }

    /// The inner `None` is for a thread's first function.
    fn layout(
        &self,
        address: u64,
        is_interrupted: bool,
        memory: &mut impl Memory,
    ) -> Option<Option<FrameLayout>> {
        let entry = self.entry_for(address, memory)?;
        if entry.map_or(address, |entry| self.at(entry.start)) == self.root {
            return Some(None);
        }
        if is_interrupted && let Some(layout) = self.finish_epilogue(address, memory) {
            return Some(Some(layout));
        }
        match entry {
            Some(entry) => Some(Some(self.undo_prologue(entry, address, memory)?)),
            None if is_interrupted => Some(Some(without_entry(address, memory))),
            None => None,
        }
    }
}

/// One step of a prologue.
struct UnwindCode {
    /// The offset of the instruction after it.
    ends_at: u8,
    operation: u8,
    detail: u8,
    bytes: u64,
}

impl UnwindCode {
    /// Calls `visit` with each code at these addresses. The last step of the prologue comes first.
    fn visit_all(mut codes: Range<u64>, memory: &mut impl Memory, mut visit: impl FnMut(Self)) -> Option<()> {
        while !codes.is_empty() {
            let [ends_at, kind, a, b, c, d, ..] = bytes_at(codes.start, memory)?;
            let operation = kind & 15;
            let detail = kind >> 4;
            let near = u64::from(u16::from_le_bytes([a, b])) << 3;
            let far = u32::from_le_bytes([a, b, c, d]).into();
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

impl Tables<X86_64> for PeTables {
    fn rule(
        &self,
        address: u64,
        is_interrupted: bool,
        _: Option<Landmarks<'_>>,
        memory: &mut impl Memory,
    ) -> Result<Rule, LookupError> {
        let layout = self.layout(address, is_interrupted, memory).ok_or(LookupError::NotCovered)?;
        Ok(layout.map_or(Rule::ROOT, |layout| layout.rule()))
    }

    fn evaluate(
        &self,
        address: u64,
        is_interrupted: bool,
        callee: &FrameRegisters<X86_64>,
        memory: &mut impl Memory,
    ) -> Option<Evaluated<X86_64>> {
        let layout = self.layout(address, is_interrupted, memory)?;
        Some(Evaluated {
            caller: layout.map_or(Ok(None), |layout| layout.follow(callee, memory)),
            is_signal_frame: layout.is_some_and(|layout| layout.is_machine_frame),
        })
    }
}
