//! The functions that run at each place in the code of Maglev and TurboFan.

use tickscope_reader::{Fields, RawFrames};

use super::code::{Code, Kind};
use super::exits::Exits;
use super::functions::{self, Place};
use super::heap::{ARRAY_DATA, Heap, Object, small_integer};
use super::positions::{self, Position};
use super::safepoints;
use crate::instructions::{Action, decode};

/// The `DeoptimizationData` of optimised code, which is an array.
pub struct Optimised<'a> {
    heap: &'a Heap<'a>,
    data: Object,
}

impl<'a> Optimised<'a> {
    const RECIPES: u64 = 0;
    const LITERALS: u64 = 2;
    const ID: u64 = 5;
    const SHARED: u64 = 6;
    const INLINED_CALLS: u64 = 7;
    const FIRST_EXIT: u64 = 8;
    /// How many exits there are for checks, and for calls.
    const EXIT_COUNTS: [u64; 2] = [9, 10];
    const EXIT_ENTRIES: u64 = 11;

    pub fn of(heap: &'a Heap<'a>, code: &Code) -> Option<Self> {
        Some(Self { heap, data: heap.field(code.object, heap.known.code.data)? })
    }

    /// An isolate gives each piece of optimised code a new one.
    pub fn id(&self) -> Option<u64> {
        self.element(Self::ID)
    }

    fn element(&self, index: u64) -> Option<u64> {
        // V8 13 has a second array of literals before the first.
        let is_shifted = index >= Self::LITERALS && self.heap.known.is_at_least(13, 0);
        self.heap.element(self.data, index.wrapping_add(is_shifted.into()))
    }

    fn number(&self, index: u64) -> Option<u64> {
        small_integer(self.element(index)?)?.try_into().ok()
    }

    fn object(&self, index: u64) -> Option<Object> {
        self.heap.object(self.element(index)?)
    }

    /// The function that the code was compiled for.
    fn shared(&self) -> Option<u64> {
        const WRAPPED: u64 = 8;
        let object = self.object(Self::SHARED)?;
        if object.instance_type == self.heap.layout.shared_type {
            Some(object.address)
        } else {
            self.heap.typed_field(object.address, WRAPPED, self.heap.layout.shared_type)
        }
    }

    /// The function that an inlined call runs, and the position of the call.
    fn inlined_call(&self, index: u64) -> Option<(u64, Position)> {
        const ENTRY_BYTES: u64 = 16;
        let heap = self.heap;
        let calls = self.object(Self::INLINED_CALLS)?;
        if index >= heap.length(calls)? / ENTRY_BYTES {
            return None;
        }
        let entry = calls.address.wrapping_add(ARRAY_DATA).wrapping_add(index.wrapping_mul(ENTRY_BYTES));
        let position = Position::from_word(heap.thread.read_u64(entry)?);
        // A caller is inlined before its callees. So not even garbage can lead round in a circle.
        if position.inlining >= Some(index) {
            return None;
        }
        // A function that is inlined into itself has the index -1.
        let Ok(literal) = u64::try_from(heap.thread.u32_at(entry, 8)? as i32) else {
            return Some((self.shared()?, position));
        };
        let shared = heap.object(heap.element(self.object(Self::LITERALS)?, literal)?)?;
        if shared.instance_type == heap.layout.shared_type { Some((shared.address, position)) } else { None }
    }

    fn exits(&self) -> Option<Exits> {
        let [for_checks, for_calls] = Self::EXIT_COUNTS.map(|index| self.number(index));
        Some(Exits { first: self.number(Self::FIRST_EXIT)?, count: for_checks?.checked_add(for_calls?)? })
    }

    /// Where the interpreter would go on from an exit, if that is in the bytecode of the innermost of this many functions.
    fn bytecode_offset(&self, exits: Exits, exit: u64, depth: u64) -> Option<u64> {
        const WORDS_FOR_EXIT: u64 = 3;
        let first = exits.index(exit)?.checked_mul(WORDS_FOR_EXIT)?.checked_add(Self::EXIT_ENTRIES)?;
        let [offset, recipe] = [first, first.wrapping_add(1)].map(|index| self.number(index));
        // The recipe for rebuilding the frames begins with two words of no interest here, and twice their number. It has
        // more frames than functions if a builtin is among them, and the offset may then be that builtin's id.
        let mut bytes = self.heap.bytes(self.object(Self::RECIPES)?)?;
        bytes.rest.start = bytes.rest.start.checked_add(recipe?)?.checked_add(1)?;
        bytes.variable_length_number()?;
        if bytes.variable_length_number()? / 2 == depth { offset } else { None }
    }

    /// The position of an offset in the code, and the exit that stands for it in Maglev's code.
    fn position(&self, code: &Code, exits: Exits, mut offset: u64) -> Option<(Position, Option<u64>)> {
        let (heap, next) = (self.heap, offset.wrapping_add(1));
        if next >= exits.first {
            match safepoints::find(heap, code, |safepoint| safepoint.exit == Some(next)) {
                Some(safepoint) => offset = safepoint.after_call.wrapping_sub(1),
                None => return Some(Default::default()),
            }
        }
        if code.kind == Kind::TurboFan && !heap.known.is_at_least(14, 0) {
            offset = self.allocation_served_from(code, offset).unwrap_or(offset);
        }
        let in_table =
            |offset| positions::find(heap, heap.field(code.object, heap.known.code.positions)?, offset);
        if code.kind != Kind::Maglev {
            return Some((in_table(offset)?, None));
        }
        let exit = exits.near(heap, code, offset);
        let of_exit = exit.and_then(|exit| exits.position(heap, code, exit));
        // Maglev makes no table before V8 14.
        let position = if heap.known.is_at_least(14, 0) {
            in_table(self.deferred_from(code, offset).unwrap_or(offset))?
        } else {
            of_exit.unwrap_or_default()
        };
        Some((position, exit.filter(|_| of_exit == Some(position))))
    }

    /// Maglev puts its slow paths, such as the call for room to allocate, after the function's last block, whose position the
    /// table gives them. Each ends with a jump back and a trap. For an offset in one, this gives the place that it serves.
    fn deferred_from(&self, code: &Code, mut offset: u64) -> Option<u64> {
        const MAX_INSTRUCTIONS: usize = 64;
        let after = offset.wrapping_add(1);
        if safepoints::find(self.heap, code, |safepoint| safepoint.after_call == after).is_some() {
            offset = after;
        }
        let decode_at = |offset| decode(&self.heap.thread.bytes_at::<16>(code.start, offset)?);
        for _ in 0..MAX_INSTRUCTIONS {
            let instruction = decode_at(offset)?;
            offset = offset.wrapping_add(instruction.length);
            match instruction.action {
                Action::Jump(distance @ ..0) if decode_at(offset)?.action == Action::Trap => {
                    return offset.checked_add_signed(distance.into())?.checked_sub(1);
                }
                Action::Jump(_)
                | Action::Branch(_)
                | Action::Return
                | Action::Trap
                | Action::Switch
                | Action::JumpTo(_) => break,
                _ => {}
            }
        }
        None
    }

    /// An allocation that does not fit calls for room out of line, where the table has no position for it before V8 14. For
    /// such a call, this gives the place that it goes back to, just after the test of the limit.
    fn allocation_served_from(&self, code: &Code, call: u64) -> Option<u64> {
        const MAX_INSTRUCTIONS: usize = 32;
        const MAX_CALL_DISTANCE: u64 = 128;
        let (thread, mut offset) = (self.heap.thread, call.wrapping_add(1));
        for _ in 0..MAX_INSTRUCTIONS {
            let instruction = decode(&thread.bytes_at::<16>(code.start, offset)?)?;
            offset = offset.wrapping_add(instruction.length);
            if let Action::Jump(distance @ ..0) = instruction.action {
                let back = offset.checked_add_signed(distance.into())?;
                // cmp [r13 + limit], register; jbe distance. The limit's offset has one byte or four.
                let [test @ .., 0x0f, 0x86, a, b, c, d] =
                    thread.bytes_at::<13>(code.start, back.checked_sub(13)?)?
                else {
                    return None;
                };
                if !matches!(test, [0x49 | 0x4d, 0x39, ..] | [_, _, _, 0x49 | 0x4d, 0x39, _, _]) {
                    return None;
                }
                let out_of_line = back.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
                return (call.wrapping_sub(out_of_line) < MAX_CALL_DISTANCE).then_some(back);
            }
        }
        None
    }

    /// The function that a position is in, and how many functions are running there.
    fn innermost(&self, position: Position) -> Option<(u64, u64)> {
        let Some(index) = position.inlining else { return Some((self.shared()?, 1)) };
        let (shared, mut call) = self.inlined_call(index)?;
        let mut depth = 2_u64;
        while let Some(index) = call.inlining {
            (_, call) = self.inlined_call(index)?;
            depth = depth.wrapping_add(1);
        }
        Some((shared, depth))
    }

    pub fn push_calls(&self, code: &Code, offset: u64, calls: &mut RawFrames<'_>) -> Option<()> {
        let (heap, exits) = (self.heap, self.exits()?);
        let in_source = |position: Position| position.offset.map_or(Place::Start, Place::Source);
        let (mut position, exit) = self.position(code, exits, offset)?;
        // Maglev gives all of a loop's body the position of its head, but has the true offsets in the bytecode.
        let in_bytecode = exit.and_then(|exit| {
            let (shared, depth) = self.innermost(position)?;
            Place::in_function(heap, shared, self.bytecode_offset(exits, exit, depth)?)
        });
        let mut place = in_bytecode.unwrap_or(in_source(position));
        while let Some(index) = position.inlining {
            let (shared, call) = self.inlined_call(index)?;
            if !functions::is_wasm(heap, shared) {
                calls.push(functions::frame(heap, shared, place)?)?;
            }
            (position, place) = (call, in_source(call));
        }
        calls.push(functions::frame(heap, self.shared()?, place)?)
    }
}
