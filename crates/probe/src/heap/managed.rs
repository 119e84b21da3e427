//! What only the agent tells its collector: of the heaps of unmodified runtimes, and of mappings.

use core::cell::Cell;

use tickscope_wire::Counter;
use tickscope_wire::event::{self, BlockClass, BlockKind, ManagedHeap, Region};

use super::events::{write_allocation, write_event};
use super::no_sampling::NoSampling;
use super::own_store::blocks;
use super::store::{Allocation, NATIVE};
use crate::arch::{self, RegisterValues};
use crate::block::Block;
use crate::os::sys;
use crate::sink::NoLane;

/// What a thread keeps for a runtime whose allocator the agent stands in front of. All zeros is valid.
#[repr(C)]
pub struct ObjectState {
    /// The bytes until the next sample, or zero if a gap has to be drawn.
    pub left: Cell<u64>,
    /// The interval with which that gap was drawn.
    pub interval: Cell<u64>,
    /// The object that was sampled last, if its class is still to be named.
    pub unnamed: Cell<u64>,
}

/// The calling thread's. The reference must not leave the thread.
#[inline(always)]
pub fn object_state<'a>() -> &'a ObjectState {
    &Block::current().heap.objects
}

/// Names the class of a live block that was recorded with [`BlockClass::FOLLOWS`].
pub fn name_class(heap: u32, address: u64, name: &[u8]) -> Option<()> {
    let class = BlockClass { id: blocks()?.id_at(heap, address)?, name };
    write_event(NoSampling::is_held(), |writer, ring| class.write(writer, ring)).ok()
}

/// Says that a runtime's heap is sampled, or with a refusal why it is not.
pub fn report_managed_heap(runtime: &str, refusal: &str) {
    let heap = ManagedHeap { runtime: runtime.as_bytes(), refusal: refusal.as_bytes() };
    let _ = write_event(false, |writer, ring| heap.write(writer, ring));
}

pub fn note_region(region: Region) {
    count_if_lost(write_event(NoSampling::is_held(), |writer, ring| region.write(writer, ring)));
}

/// Records a mapping with the stack of the function that this is inlined into.
#[inline(always)]
pub fn record_mapping(address: u64, size: u64) {
    // The borrow keeps this frame alive.
    record_mapping_from(address, size, &arch::register_values_here());
}

#[inline(never)]
fn record_mapping_from(address: u64, size: u64, registers: &RegisterValues) {
    if NoSampling::is_held() {
        return;
    }
    let allocation = Allocation { heap: NATIVE, class: 0, address, size, interval: 1, registers, skip: 0 };
    let block = event::Block { id: address, size, interval: 1, kind: BlockKind::Mapping };
    // SAFETY: the registers are those of the caller's frame.
    count_if_lost(sys::keeping_errno(|| unsafe { write_allocation(&allocation, block) }));
}

fn count_if_lost(written: Result<(), NoLane>) {
    if let (Err(NoLane::Full | NoLane::Busy), Some(blocks)) = (written, blocks()) {
        blocks.count(Counter::UnrecordedRingFull, 1);
    }
}
