//! Which inlined WebAssembly functions an instruction belongs to.
//!
//! V8 notes a source position only for calls, and for instructions that can trap, which include most accesses to memory.
//! Any other instruction is taken to be in the inlined calls that the positions on both sides of it share.

use core::ops::Range;

use tickscope_reader::{Fields, Thread};

use super::code::Code;
use crate::v8::bytes::Bytes;
use crate::v8::heap::Heap;
use crate::v8::positions::{self, Position};

const MAX_DEPTH: usize = 64;

/// Calls `visit` with the index of each function at `offset` in the code, innermost first. `is_in_call` says that the
/// instruction there is a call.
pub fn visit_functions(
    heap: &Heap<'_>,
    code: &Code,
    offset: u64,
    is_in_call: bool,
    mut visit: impl FnMut(u32) -> Option<()>,
) -> Option<()> {
    let thread = heap.thread;
    let mut is_replaced = false;
    // Older versions inline only with an experimental flag.
    if heap.known.is_at_least(12, 4)
        && let [positions, inlinings] = code.position_tables(thread)?
        && !inlinings.is_empty()
    {
        let [before, after] = inlinings_around(heap, positions, offset);
        let after = if is_in_call { before } else { after };
        let chain = |first: Option<u64>| {
            let call = |id: Option<u64>| InlinedCall::read(thread, &inlinings, id?);
            core::iter::successors(call(first), move |inner| call(inner.caller)).take(MAX_DEPTH)
        };
        for call in chain(before).skip_while(|call| !chain(after).any(|other| other.id == call.id)) {
            if !is_replaced {
                visit(call.function)?;
            }
            is_replaced = call.is_tail_call;
        }
    }
    if is_replaced { Some(()) } else { visit(code.index(thread)?) }
}

struct InlinedCall {
    id: u64,
    function: u32,
    /// Its caller would be gone from the stack, had it not been inlined.
    is_tail_call: bool,
    /// `None` for the function that the code was compiled for.
    caller: Option<u64>,
}

impl InlinedCall {
    fn read(thread: &dyn Thread, table: &Range<u64>, id: u64) -> Option<Self> {
        const ENTRY_BYTES: u64 = 13;
        let entry =
            table.start.checked_add(id.checked_mul(ENTRY_BYTES)?).filter(|entry| table.contains(entry))?;
        Some(Self {
            id,
            function: thread.u32_at(entry, 0)?,
            is_tail_call: thread.u8_at(entry, 4)? != 0,
            caller: Position::from_word(thread.u64_at(entry, 5)?).inlining,
        })
    }
}

/// The inlined calls of the last position at or before `offset`, and of the first at or after it.
fn inlinings_around(heap: &Heap<'_>, table: Range<u64>, offset: u64) -> [Option<u64>; 2] {
    let table = Bytes::of_table(heap.thread, table.start, table.end.wrapping_sub(table.start));
    let mut before = None;
    for (entry_offset, Position { inlining, .. }) in positions::entries(heap, table) {
        if entry_offset > offset as i64 {
            return [before, inlining];
        } else if entry_offset == offset as i64 {
            return [inlining; 2];
        }
        before = inlining;
    }
    [before, None]
}
