//! Finding the instruction that the innermost function is running.
//!
//! Lua 5.2 and 5.3 keep the pc in the call. The others keep it in a register, and save it only before an instruction that
//! may fail or call. A loop of arithmetic never does. Any pointer into the function's code may be that pc, but old copies
//! lie about. The true one is told by the instruction before it, which the interpreter has in another register.

use core::ops::Range;

use tickscope_reader::{Architecture, NativeStack};

use super::calls::Call;
use super::heap::{Heap, element};
use super::layout::VALUE_BYTES;
use super::proto::Proto;

#[derive(Clone, Copy)]
pub struct Position {
    pub index: u32,
    /// Nothing shows that this instruction is running. A jump may have just led to the next one.
    pub may_have_jumped: bool,
}

impl Position {
    pub fn at(index: u32) -> Self {
        Self { index, may_have_jumped: false }
    }

    pub fn to_word(self) -> u64 {
        u64::from(self.index) << 1 | u64::from(self.may_have_jumped)
    }

    pub fn from_word(word: u64) -> Self {
        Self { index: (word >> 1) as u32, may_have_jumped: word & 1 != 0 }
    }

    /// The instruction before a jump's target may be one that never runs, so the target gets the time.
    pub fn settle(self, heap: Heap<'_>, proto: &Proto) -> u32 {
        const REACH: u32 = 256;
        let next = self.index.saturating_add(1);
        if self.may_have_jumped && proto.is_jump_target(heap, next, REACH) { next } else { self.index }
    }
}

/// The general registers by their DWARF numbers, with zero for any that is not known.
struct Registers {
    values: [u64; 31],
    callee_saved: &'static [u16],
    all: Range<u16>,
}

impl Registers {
    fn read(heap: Heap<'_>) -> Self {
        let (callee_saved, all): (&[u16], _) = match heap.thread.architecture() {
            Architecture::X86_64 => (&[3, 6, 12, 13, 14, 15], 0..16),
            Architecture::Aarch64 => (&[19, 20, 21, 22, 23, 24, 25, 26, 27, 28], 0..31),
        };
        let mut values = [0; 31];
        for (value, number) in values.iter_mut().zip(all.clone()) {
            *value = heap.thread.register(number).unwrap_or(0);
        }
        Self { values, callee_saved, all }
    }

    fn get(&self, number: u16) -> u64 {
        self.values.get(usize::from(number)).copied().unwrap_or(0)
    }

    fn hold(&self, value: u64) -> bool {
        value != 0 && self.values.contains(&value)
    }
}

struct Search<'a> {
    heap: Heap<'a>,
    proto: &'a Proto,
    registers: Registers,
}

/// The position of `call`, which the frame at index `execute` runs. `None` if its saved pc is the best there is. `note`
/// keeps the number of the register that had the pc, plus one.
pub fn find(
    heap: Heap<'_>,
    native: NativeStack<'_>,
    execute: usize,
    call: &Call,
    note: &mut u64,
) -> Option<Position> {
    let proto = call.proto.as_ref()?;
    let is_always_saved = matches!(heap.offsets.minor, 2 | 3);
    if is_always_saved && execute != 0 {
        return None;
    }
    let search = Search { heap, proto, registers: Registers::read(heap) };
    if execute != 0 {
        return search.in_helper(native, execute, noted_register(*note)).map(Position::at);
    }
    let index =
        if is_always_saved { search.index_before(call.saved_pc)? } else { search.in_registers(note)? };
    let instruction = proto.instruction(heap, index)?;
    // An instruction needs the address of its result to the end. That of the first slot is in a register anyway, and up to
    // 5.3 a comparison leaves that of the first or the second.
    let is_telling = instruction.a() > u32::from(heap.offsets.minor < 4);
    let is_running = search.registers.hold(instruction.word.into())
        || is_telling && search.registers.hold(element(call.base, instruction.a(), VALUE_BYTES));
    // After a comparison, which saves the pc, Lua 5.1 jumps in two steps. The first falls one short of the target.
    if heap.offsets.minor == 1
        && !is_running
        && let Some(comparison) = call.saved_index()
        && proto.jump_from(heap, comparison.checked_add(1)?) == index.checked_add(2)
    {
        return Some(Position::at(comparison));
    }
    Some(Position { index, may_have_jumped: !is_running })
}

fn noted_register(note: u64) -> Option<u16> {
    Some(note.checked_sub(1)? as u16)
}

impl Search<'_> {
    /// The pc has already been moved past the instruction that is running.
    fn index_before(&self, pc: u64) -> Option<u32> {
        self.proto.count_before(pc)?.checked_sub(1)
    }

    fn index_in(&self, register: u16) -> Option<u32> {
        self.index_before(self.registers.get(register))
    }

    fn proven_index_in(&self, register: u16) -> Option<u32> {
        let index = self.index_in(register)?;
        self.registers.hold(self.proto.instruction(self.heap, index)?.word.into()).then_some(index)
    }

    /// For a thread that is in `luaV_execute` itself.
    fn in_registers(&self, note: &mut u64) -> Option<u32> {
        let noted = noted_register(*note);
        let callee_saved = self.registers.callee_saved.iter().copied();
        for register in noted.into_iter().chain(callee_saved.clone()) {
            if let Some(index) = self.proven_index_in(register) {
                *note = u64::from(register).wrapping_add(1);
                return Some(index);
            }
        }
        // The interpreter often shifts the instruction away as it takes out the operands.
        if let Some(index) =
            noted.into_iter().chain(callee_saved).find_map(|register| self.index_in(register))
        {
            return Some(index);
        }
        self.registers.all.clone().find_map(|register| self.proven_index_in(register))
    }

    /// For a thread in a function that `luaV_execute` has called. The pc is still in its register, or else the first
    /// function that needed the register has saved it.
    fn in_helper(&self, native: NativeStack<'_>, execute: usize, noted: Option<u16>) -> Option<u32> {
        const MAX_FRAMES: usize = 6;
        let frames = (0..execute).rev().take(MAX_FRAMES).filter_map(|frame| native.extent(frame));
        let saved = frames.flat_map(|frame| {
            let words = self.saved_registers(frame, noted);
            (words.start / 8..words.end / 8).rev()
        });
        let in_saved =
            saved.filter_map(|word| self.index_before(self.heap.thread.read_u64(word.wrapping_mul(8))?));
        let in_registers = self.registers.callee_saved.iter().filter_map(|&register| self.index_in(register));
        let mut found = noted
            .and_then(|register| self.index_in(register))
            .into_iter()
            .chain(in_saved)
            .chain(in_registers);
        let first = found.next()?;
        // Compilers often keep a pointer to the running instruction too, beside the one to the next.
        Some(found.find(|&index| index == first.wrapping_add(1)).unwrap_or(first))
    }

    /// The part of a frame in which it may have saved the pc's register. The rest can hold what earlier frames left.
    fn saved_registers(&self, frame: Range<u64>, register: Option<u16>) -> Range<u64> {
        const RBX: u16 = 3;
        if self.heap.thread.architecture() == Architecture::Aarch64 {
            return frame.start..frame.end.min(frame.start.saturating_add(32 * 8));
        }
        // Six registers at most are pushed after the return address. The lowest word is padding, or else it is rbx, which
        // compilers use first and push last.
        let lowest = if register == Some(RBX) { frame.start } else { frame.start.saturating_add(8) };
        lowest.max(frame.end.saturating_sub(7 * 8))..frame.end.saturating_sub(8)
    }
}
