//! Making up for a sleeper's link register on aarch64, which the kernel does not show.

use std::cell::RefCell;

use tickscope_guests::{BlockCache, Prefetching};
use tickscope_os::outside::TaskMemory;
use tickscope_unwind::{FramePlace, LeafCaller, find_leaf_caller};
use tickscope_wire::event::Frame;

use crate::memory::{LiveMemory, Moment, SampledThread};
use crate::modules::ModuleMap;

/// The search reads whole functions, an instruction at a time, and so needs `blocks`.
pub fn find(
    moment: Moment<'_>,
    modules: &ModuleMap,
    blocks: &mut BlockCache,
    leaf: FramePlace,
) -> Option<LeafCaller> {
    let (rest, stack) = (&Prefetching::new(LiveMemory(TaskMemory(moment.task.tid)), blocks), &mut Vec::new());
    let thread = SampledThread { moment, rest, stack: RefCell::new(stack), first_sp: 0, keys: None };
    let function_at = |address: u64| modules.holding(address)?.function_at(address);
    find_leaf_caller(&thread, &function_at, leaf.pc, leaf.sp)
}

/// With several calls of the leaf, the caller's line and inlined functions would be a guess. Its frame then gets the
/// function's first address.
pub fn withhold_guessed_line(caller: LeafCaller, frames: &mut [u64]) {
    let call = Frame::new(caller.link - 1, true);
    if caller.has_other_calls
        && let Some(frame) = frames.iter_mut().find(|frame| **frame == call.0)
    {
        *frame = Frame::new(caller.function, true).0;
    }
}
