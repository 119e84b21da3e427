//! The table of safepoints that follows optimised code, which pairs each call with the exit that it may return to instead.
//!
//! When V8 throws code away, frames that run it stay on the stack until their calls return, however long that takes. But
//! their return addresses are changed to those exits, which lie at the end of the code and have no source positions.

use super::bytes::Bytes;
use super::code::{Code, Kind};
use super::heap::Heap;

/// Both are offsets in the code.
#[derive(Clone, Copy)]
pub struct Safepoint {
    pub after_call: u64,
    pub exit: Option<u64>,
}

pub fn find(heap: &Heap<'_>, code: &Code, is_wanted: impl Fn(Safepoint) -> bool) -> Option<Safepoint> {
    const MAGLEV_HEADER_BYTES: u64 = 16;
    let table = code.start.checked_add(code.size)?;
    let mut bytes = Bytes::of_table(heap.thread, table, u64::MAX);
    if heap.known.is_at_least(13, 0) {
        let _stack_slots = bytes.number(4)?;
    }
    let (count, format) = (bytes.number(4)?, bytes.number(4)? as u32);
    let has_exits = format & 1 != 0;
    let [register_bytes, offset_bytes, index_bytes] = [1, 4, 7].map(|shift| format >> shift & 7);
    if !has_exits || offset_bytes == 0 {
        return None;
    }
    let is_maglev = code.kind == Kind::Maglev;
    if is_maglev {
        bytes.rest.start = table.checked_add(MAGLEV_HEADER_BYTES)?;
    }
    for _ in 0..count {
        let after_call = bytes.number(offset_bytes)?;
        bytes.number(index_bytes)?;
        // It is stored plus one, so that zero stands for none.
        let safepoint = Safepoint { after_call, exit: bytes.number(offset_bytes)?.checked_sub(1) };
        if is_wanted(safepoint) {
            return Some(safepoint);
        }
        bytes.number(register_bytes.wrapping_add(is_maglev.into()))?;
    }
    None
}
