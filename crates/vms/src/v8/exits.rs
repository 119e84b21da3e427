//! The exits of optimised code, which say more than Maglev's table of positions does.
//!
//! Code has an *exit* for each check that can fail and each call that can invalidate it, and V8 notes where the interpreter
//! would go on from there. That is exact for a call. Any other instruction goes by the next exit that it leads to, whose place
//! is the first check since the last side effect.

use tickscope_reader::Fields;

use super::code::Code;
use super::heap::{ARRAY_DATA, Heap};
use super::positions::Position;
use super::safepoints;
use crate::instructions::{Action, decode};

/// They come last in the code, and each is one instruction.
#[derive(Clone, Copy)]
pub struct Exits {
    pub first: u64,
    pub count: u64,
}

impl Exits {
    /// The offset of the exit for an instruction. `offset` is that of its start, or of the last byte of a call.
    pub fn near(self, heap: &Heap<'_>, code: &Code, offset: u64) -> Option<u64> {
        let after = offset.wrapping_add(1);
        match safepoints::find(heap, code, |safepoint| safepoint.after_call == after) {
            Some(call) => call.exit.or_else(|| self.next(heap, code, after)),
            None => self.next(heap, code, offset),
        }
    }

    pub fn index(self, exit: u64) -> Option<u64> {
        const EXIT_BYTES: u64 = 4;
        Some(exit.checked_sub(self.first)? / EXIT_BYTES).filter(|&index| index < self.count)
    }

    /// The first exit on the way on from an instruction, if no branch is taken.
    fn next(self, heap: &Heap<'_>, code: &Code, mut offset: u64) -> Option<u64> {
        const MAX_INSTRUCTIONS: usize = 200;
        let mut last_branch = None;
        for _ in 0..MAX_INSTRUCTIONS {
            if offset >= self.first {
                return Some(offset);
            }
            let instruction = decode(&heap.thread.bytes_at::<16>(code.start, offset)?)?;
            let after = offset.wrapping_add(instruction.length);
            let target = |distance: i32| after.wrapping_add_signed(distance.into());
            offset = match instruction.action {
                Action::Branch(distance) if target(distance) >= self.first => target(distance),
                Action::Branch(distance) => {
                    last_branch = Some(target(distance));
                    after
                }
                // A loop may have no check. But it ends with a branch to a call that serves interrupts.
                Action::Jump(distance @ ..0) => last_branch.take().unwrap_or(target(distance)),
                Action::Jump(distance) => target(distance),
                Action::Call(_) => safepoints::find(heap, code, |safepoint| safepoint.after_call == after)
                    .and_then(|call| call.exit)
                    .unwrap_or(after),
                Action::Return | Action::Trap | Action::Switch | Action::JumpTo(_) => return None,
                _ => after,
            };
        }
        None
    }

    /// The code's relocations are written backwards, and so begin with four for each exit, from the last exit to the first.
    pub fn position(self, heap: &Heap<'_>, code: &Code, exit: u64) -> Option<Position> {
        const STREAM_RELOCATIONS: u64 = 16;
        const RECORD_BYTES: usize = 21;
        let index = self.index(exit)?;
        let from_last = self.count.checked_sub(index)?.checked_sub(1)?;
        let relocations = heap.field(code.start.wrapping_sub(heap.known.code.header), STREAM_RELOCATIONS)?;
        let place = from_last.checked_mul(RECORD_BYTES as u64)?.checked_add(ARRAY_DATA)?;
        let record = heap.thread.bytes_at::<RECORD_BYTES>(relocations.address, place)?;
        let number = |at: usize| u32::try_from(i32::from_be_bytes(*record.get(at..)?.first_chunk()?)).ok();
        // The numbers are the exit's index, the inlined call and the offset in the source.
        if number(0) != Some(index as u32) {
            return None;
        }
        Some(Position { offset: number(15), inlining: number(9).map(u64::from) })
    }
}
