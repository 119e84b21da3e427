//! Traces, and the frames that they have inlined.
//!
//! A trace is straight-line code through any number of calls, and writes no frames while it runs. It has *snapshots*,
//! from which the interpreter can go on when a guard fails. Each has a pc, and the slots that differ from those in
//! memory, among them the functions and links of the inlined frames. And each says where its machine code begins.
//!
//! The code between two snapshots may return from the frames of the first, and call other functions. So only the frames
//! that both have are reported, and no function is blamed for the time of one that runs after it.

use core::ops::Range;

use tickscope_reader::{Fields, Thread};

use super::objects::{Callee, Prototype, is_object, kind};
use super::stack::{Next, caller_in};
use super::vm::Globals;

/// `GCtrace`
mod field {
    pub const SNAPSHOT_COUNT: u64 = 10;
    pub const IR: u64 = 32;
    pub const SNAPSHOTS: u64 = 48;
    pub const SNAPSHOT_MAP: u64 = 56;
    pub const CODE_SIZE: u64 = 84;
    pub const CODE: u64 = 88;
    pub const LOOP_OFFSET: u64 = 96;
    pub const NUMBER: u64 = 104;
    pub const LINK: u64 = 106;
}

/// `SnapShot`
mod header {
    pub const MAP_INDEX: u64 = 0;
    pub const FIRST_IR: u64 = 4;
    pub const CODE_OFFSET: u64 = 6;
    pub const ENTRY_COUNT: u64 = 10;
    pub const SIZE: u64 = 12;
}

/// References to the trace's intermediate representation (IR) are to constants below this one.
const FIRST_VARIABLE: u16 = 0x8000;
const IR_BYTES: u64 = 8;
/// Snapshots hold 16-bit offsets.
const MAX_CODE_BYTES: u64 = 1 << 16;

#[derive(Clone)]
pub struct Trace {
    address: u64,
    pub number: u32,
    code: Range<u64>,
}

impl Trace {
    pub fn numbered(thread: &dyn Thread, offsets: &Globals, globals: u64, number: u32) -> Option<Self> {
        let number = u16::try_from(number).ok()?;
        let traces = thread.pointer_at(globals, offsets.traces)?;
        let address = thread.pointer_at(traces, u64::from(number).wrapping_mul(8))?;
        if !is_object(thread, address, kind::TRACE) || thread.u16_at(address, field::NUMBER)? != number {
            return None;
        }
        let start = thread.u64_at(address, field::CODE)?;
        let code = start..start.checked_add(thread.u32_at(address, field::CODE_SIZE)?.into())?;
        Some(Self { address, number: number.into(), code })
    }

    /// The trace with this instruction, if it is the one that the global state names, or else `guess`.
    pub fn known(thread: &dyn Thread, offsets: &Globals, globals: u64, pc: u64, guess: u32) -> Option<Self> {
        let numbers = [thread.u32_at(globals, offsets.vmstate)?, guess];
        numbers.into_iter().find_map(|number| {
            Self::numbered(thread, offsets, globals, number).filter(|trace| trace.code.contains(&pc))
        })
    }

    /// The global state does not name a trace in its first instructions, or while it runs the garbage collector. So this
    /// looks for the instruction that stores the trace's number, from a little after `pc` backwards.
    pub fn search(thread: &dyn Thread, offsets: &Globals, globals: u64, pc: u64) -> Option<Self> {
        const PIECE_BYTES: u64 = 256;
        const STORE_BYTES: usize = 11;
        let [a, b, c, d] = (offsets.vmstate.wrapping_sub(offsets.dispatch) as u32).to_le_bytes();
        let store = [0x41, 0xc7, 0x86, a, b, c, d];
        let highest = (pc & !const { PIECE_BYTES - 1 }).checked_add(const { 2 * PIECE_BYTES })?;
        let mut buffer = [0; PIECE_BYTES as usize + STORE_BYTES - 1];
        for start in (pc.saturating_sub(MAX_CODE_BYTES)..=highest).rev().step_by(PIECE_BYTES as usize) {
            let length = thread.read(start, &mut buffer);
            if length == 0 && start <= pc {
                return None;
            }
            for (offset, window) in buffer.get(..length)?.windows(STORE_BYTES).enumerate().rev() {
                // The code of a freed trace stays, and another trace gets its number.
                if window.first() == store.first()
                    && let Some(number) = window.strip_prefix(&store)
                    && let Some(trace) =
                        Self::numbered(thread, offsets, globals, u32::from_le_bytes(number.try_into().ok()?))
                    && trace.code.contains(&start.wrapping_add(offset as u64))
                    && trace.code.start <= pc
                {
                    return trace.code.contains(&pc).then_some(trace);
                }
            }
        }
        None
    }

    /// The snapshot for the instruction at `pc`, and the one that follows it. `base` is the global state's.
    pub fn stretch<'a>(&self, thread: &'a dyn Thread, base: u64, pc: u64) -> Option<[Snapshot<'a>; 2]> {
        let count = u64::from(thread.u16_at(self.address, field::SNAPSHOT_COUNT)?);
        let headers = thread.pointer_at(self.address, field::SNAPSHOTS)?;
        let offset = pc.wrapping_sub(self.code.start);
        let after = partition_point(count, |index| {
            let start =
                thread.u16_at(headers.wrapping_add(index.wrapping_mul(header::SIZE)), header::CODE_OFFSET)?;
            Some(u64::from(start) <= offset)
        })?;
        let mut first = self.snapshot(thread, base, after.checked_sub(1)?)?;
        if after < count {
            return Some([first, self.snapshot(thread, base, after)?]);
        }
        if self.has_moved_base(thread, pc)? {
            (first.top, first.entry_count) = (base, 0);
        }
        Some([first, first])
    }

    /// A trace that links to another ends by writing its frames to the stack, and moving the base up to the innermost.
    /// Only the adjustment of the stack pointer and the jump come after that.
    fn has_moved_base(&self, thread: &dyn Thread, pc: u64) -> Option<bool> {
        if thread.u16_at(self.address, field::LINK)? == 0
            || thread.u32_at(self.address, field::LOOP_OFFSET)? != 0
        {
            return Some(false);
        }
        Some(match self.code.end.wrapping_sub(pc) {
            5 => true,
            9 => thread.bytes_at(pc, 0)? == [0x48, 0x83, 0xc4],
            12 => thread.bytes_at(pc, 0)? == [0x48, 0x81, 0xc4],
            _ => false,
        })
    }

    pub fn snapshot<'a>(&self, thread: &'a dyn Thread, base: u64, index: u64) -> Option<Snapshot<'a>> {
        if index >= thread.u16_at(self.address, field::SNAPSHOT_COUNT)?.into() {
            return None;
        }
        let header =
            thread.pointer_at(self.address, field::SNAPSHOTS)?.wrapping_add(index.wrapping_mul(header::SIZE));
        let map_offset = u64::from(thread.u32_at(header, header::MAP_INDEX)?).wrapping_mul(4);
        let entries = thread.u64_at(self.address, field::SNAPSHOT_MAP)?.wrapping_add(map_offset);
        let entry_count = u64::from(thread.u8_at(header, header::ENTRY_COUNT)?);
        // After the entries comes the pc, above a byte that counts the slots up to the innermost frame.
        let place = thread.u64_at(entries, entry_count.wrapping_mul(4))?;
        Some(Snapshot {
            thread,
            ir: thread.u64_at(self.address, field::IR)?,
            first_ir: thread.u16_at(header, header::FIRST_IR)?,
            entries,
            entry_count,
            base,
            top: base.checked_add((place & 0xff).wrapping_mul(8))?,
            pc: place >> 8,
        })
    }
}

/// The first index below `count` that does not pass the test, in a list where those that do come first.
fn partition_point(count: u64, passes: impl Fn(u64) -> Option<bool>) -> Option<u64> {
    let mut range = 0..count;
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if passes(middle)? { middle.wrapping_add(1)..range.end } else { range.start..middle };
    }
    Some(range.start)
}

#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    thread: &'a dyn Thread,
    ir: u64,
    /// The first IR instruction of its stretch of code.
    first_ir: u16,
    /// Each entry has a slot's number in its top byte, and a reference to the value in its low half. They are sorted.
    entries: u64,
    entry_count: u64,
    /// The base of the outermost frame, which is in memory. Its function is in slot 0.
    pub base: u64,
    /// The base of the innermost frame, and that frame's next instruction.
    pub top: u64,
    pub pc: u64,
}

impl Snapshot<'_> {
    /// The reference to the value for the slot at this address, if the snapshot has one.
    fn reference(&self, address: u64) -> Option<u16> {
        let slot = address.checked_sub(self.base.wrapping_sub(16))? / 8;
        // The link of the outermost frame never changes, and its entry is only a mark.
        if slot == 1 {
            return None;
        }
        let entry_at = |index: u64| self.thread.u32_at(self.entries, index.wrapping_mul(4));
        let index =
            partition_point(self.entry_count, |index| Some(u64::from(entry_at(index)? >> 24) < slot))?;
        let entry = entry_at(index)?;
        if index < self.entry_count && u64::from(entry >> 24) == slot { Some(entry as u16) } else { None }
    }

    fn ir_address(&self, reference: u16) -> u64 {
        self.ir.wrapping_add(u64::from(reference).wrapping_mul(IR_BYTES))
    }

    /// The 64 bits of a constant follow its instruction.
    fn constant(&self, reference: u16) -> Option<u64> {
        if reference < FIRST_VARIABLE {
            self.thread.u64_at(self.ir_address(reference), IR_BYTES)
        } else {
            None
        }
    }

    /// The caller of the frame at `base`. The links of inlined frames are constants.
    pub fn caller(&self, base: u64) -> Option<Next> {
        let slot = |address| match self.reference(address) {
            Some(reference) => self.constant(reference),
            None => self.thread.read_u64(address),
        };
        caller_in(self.thread, slot, base, slot(base.wrapping_sub(8))?)
    }

    /// The function of an inlined frame. One that has many closures is no constant, but its pc leads to it.
    pub fn callee(&self, base: u64, pc: Option<u64>) -> Option<Callee> {
        match self.constant(self.reference(base.wrapping_sub(16))?) {
            Some(function) => Callee::at(self.thread, function),
            None => Prototype::around(self.thread, pc?).map(Callee::Lua),
        }
    }

    /// Whether both snapshots have the same call at this base.
    pub fn shares_frame(&self, other: &Self, base: u64) -> bool {
        let (function, link) = (base.wrapping_sub(16), base.wrapping_sub(8));
        base <= other.top
            && self.reference(function).is_some_and(|own| other.reference(function) == Some(own))
            && self.reference(link) == other.reference(link)
    }

    /// The instruction that the outermost frame is running.
    pub fn outermost_pc(&self) -> Option<u64> {
        let mut next = Next::Frame { base: self.top, pc: Some(self.pc) };
        while let Next::Frame { base, pc } = next {
            if base <= self.base {
                return pc;
            }
            next = self.caller(base)?;
        }
        None
    }

    /// Whether the snapshot was made for a comparison. Its pc is then on the branch that the trace does not take.
    pub fn is_of_comparison(&self) -> bool {
        const OPCODE: u64 = 5;
        const LAST_COMPARISON: u8 = 9;
        let is_comparison = |reference: u16| {
            self.thread
                .u8_at(self.ir_address(reference), OPCODE)
                .is_some_and(|opcode| opcode <= LAST_COMPARISON)
        };
        // Two strings are compared by the arguments of a call, the call, and a test of its result.
        let [arguments, call, test] = [0, 1, 2].map(|offset| self.first_ir.wrapping_add(offset));
        let first_operand = |reference| self.thread.u16_at(self.ir_address(reference), 0);
        is_comparison(self.first_ir)
            || is_comparison(test)
                && first_operand(test) == Some(call)
                && first_operand(call) == Some(arguments)
    }
}
