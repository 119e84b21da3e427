//! Finding a stack of values that `realloc` has just moved.
//!
//! Until Lua has corrected them, calls point into the old stack. That is unmapped, or else `free` has written over its
//! first two slots, of which the second held the outermost function. An allocation sample of a growing stack is always
//! taken at this moment. The new address is still on its way back to Lua, in a register or a native frame.

use tickscope_reader::{NativeStack, could_be_pointer};

use super::calls::{State, function_in};
use super::heap::Heap;
use super::layout::VALUE_BYTES;

/// How far the state's stack has moved, if its outermost function is not where the call says. The frame at index
/// `execute` is the innermost of `luaV_execute`.
pub fn distance(heap: Heap<'_>, native: NativeStack<'_>, execute: usize, state: &State) -> Option<u64> {
    const MAX_ROOT_OFFSET: u64 = 256 * VALUE_BYTES;
    const MAX_WORDS: usize = 256;
    const REGISTERS: u16 = 31;
    let (slot, saved_pc) = state.outermost_call(heap)?;
    if function_in(heap, slot).is_some() {
        return None;
    }
    // The state's own pointer is the first that Lua corrects.
    let offset =
        slot.checked_sub(state.stack).filter(|&offset| offset < MAX_ROOT_OFFSET).unwrap_or(VALUE_BYTES);
    let in_registers = (0..REGISTERS).filter_map(|number| heap.thread.register(number));
    let frames = native.0.first()?.sp..native.0.get(execute)?.sp;
    let in_frames = frames.step_by(8).take(MAX_WORDS).filter_map(|address| heap.thread.read_u64(address));

    let mut with_c_function = None;
    for stack in
        [state.stack].into_iter().chain(in_registers).chain(in_frames).filter(|&word| could_be_pointer(word))
    {
        let new_slot = stack.checked_add(offset)?;
        let distance = new_slot.wrapping_sub(slot);
        match function_in(heap, new_slot) {
            Some((_, Some(proto))) if proto.count_before(saved_pc).is_some() => return Some(distance),
            // Nothing can confirm a C function, with which the stand-alone interpreter begins.
            Some((_, None)) if state.is_main => with_c_function = with_c_function.or(Some(distance)),
            _ => {}
        }
    }
    with_c_function
}
