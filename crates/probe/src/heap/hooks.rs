//! What an allocator's hooks call: deciding which allocations are sampled, and telling every store of them and their frees.

use core::ffi::c_void;

use super::countdown::{Countdown, epoch, redraw_gaps};
use super::filter::{self, may_be_sampled};
use super::gaps;
use super::no_sampling::NoSampling;
use super::own_store::{self, OWN, blocks, withdraw_chunk};
use super::store::{Allocation, BlockHandle, Store};
use crate::arch::{self, RegisterValues};
use crate::block::Block;
use crate::link;
use crate::os::sys;

/// The calling thread's countdown. The reference must not leave the thread.
#[inline(always)]
pub fn countdown<'a>() -> &'a Countdown {
    &Block::current().heap.countdown
}

/// This copy's store, and the agent's if the program runs under one.
fn stores() -> [Option<&'static Store>; 2] {
    [Some(&OWN), link::known_agent().map(|agent| agent.heap)]
}

/// Samples from now on at an interval that grows from `first` to `last`, or with zeros stops. A store must have been opened.
pub fn set_interval(first: u64, last: u64) {
    own_store::set_interval(first, last);
    redraw_gaps();
    if last == 0
        && let Some(blocks) = blocks()
    {
        for (tag, address) in blocks.iter() {
            if let Some(address) = address {
                free_in(&OWN, tag.heap(), address);
            }
        }
    }
}

/// Stops for good. Blocks that are live stay so in the recording.
pub fn stop_sampling() {
    own_store::close();
    redraw_gaps();
}

/// The countdown's slow paths, which ask the stores for their interval.
impl Countdown {
    /// How many bytes can be allocated before one has to be looked at.
    pub fn room(&self) -> u64 {
        self.refresh();
        self.left.get().saturating_sub(1)
    }

    /// Draws a new gap if the interval has changed.
    fn refresh(&self) {
        let epoch = epoch();
        if self.epoch.replace(epoch) == epoch {
            return;
        }
        // Threads, forked children and countdowns that reuse an address must not share their gaps.
        let address = core::ptr::from_ref(self) as u64;
        self.random.set(self.random.get() ^ sys::now_ns() ^ address.rotate_left(32));
        self.redraw();
        if !NoSampling::is_held() {
            for store in stores().into_iter().flatten() {
                (store.note_allocating)();
            }
        }
    }

    fn redraw(&self) {
        let wanted = stores().into_iter().flatten().map(|store| (store.interval)());
        let interval = wanted.filter(|&interval| interval != 0).min().unwrap_or(0);
        let mut random = self.random.get();
        self.left.set(gaps::draw(interval, &mut random));
        self.interval.set(interval);
        self.random.set(random);
    }

    /// A gap for some other count of bytes, from this countdown's generator.
    pub fn draw_gap(&self, interval: u64) -> u64 {
        self.refresh();
        let mut random = self.random.get();
        let gap = gaps::draw(interval, &mut random);
        self.random.set(random);
        gap
    }

    /// Counts an allocation that did not pass. Returns the interval at which it is sampled, if it is.
    pub fn decide(&self, size: u64) -> Option<u64> {
        self.refresh();
        if self.passes_at_fixed_interval(size) {
            return None;
        }
        let interval = self.interval.get();
        self.redraw();
        (interval != 0).then_some(interval)
    }
}

/// An allocation that is to be recorded.
#[derive(Clone, Copy)]
pub struct Sampled {
    pub heap: u32,
    pub class: u32,
    pub address: u64,
    pub size: u64,
    pub interval: u64,
    /// The agent's `malloc` has seen it too, and answers for it in the agent's recording.
    pub came_from_malloc: bool,
}

/// A number that changes whenever this thread allocates through the agent.
pub fn agent_activity() -> u64 {
    link::known_agent().map_or(0, |agent| (agent.heap.activity)())
}

/// Records an allocation with the stack of the function that this is inlined into, less `skip` machine frames.
/// Returns whether any store took it.
#[inline(always)]
pub fn record(sampled: Sampled, skip: usize) -> bool {
    // The borrow keeps this frame alive.
    record_from(&sampled, &arch::register_values_here(), skip)
}

#[inline(never)]
fn record_from(sampled: &Sampled, registers: &RegisterValues, skip: usize) -> bool {
    let &Sampled { heap, class, address, size, interval, came_from_malloc } = sampled;
    if NoSampling::is_held() {
        return false;
    }
    // Whatever is still listed at this address was freed in some way that we did not see.
    freed(heap, address);
    let allocation = Allocation { heap, class, address, size, interval, registers, skip };
    let mut is_recorded = false;
    for store in stores().into_iter().take(if came_from_malloc { 1 } else { 2 }).flatten() {
        // SAFETY: the registers are those of a frame of this thread that is still live.
        if unsafe { (store.add)(&allocation) } {
            filter::add(address);
            is_recorded = true;
        }
    }
    is_recorded
}

/// Call it for every object of a pool, so that the chunk that it lies in is not counted too.
#[inline(always)]
pub fn note_object(address: u64) {
    if link::context().is_in_last_sampled_block(address) {
        withdraw_last_sampled_block(address);
    }
}

#[cold]
#[inline(never)]
fn withdraw_last_sampled_block(address: u64) {
    link::context().set_last_sampled_block(0, 0);
    withdraw_chunk(address);
    if let Some(agent) =
        link::known_agent().filter(|agent| agent.size > core::mem::offset_of!(link::Table, withdraw_chunk))
    {
        (agent.withdraw_chunk)(address);
    }
}

/// Records a free, if the block was sampled. Call it before the address can be used again.
#[inline(always)]
pub fn freed(heap: u32, address: u64) {
    if may_be_sampled(address) {
        freed_if_sampled(heap, address);
    }
}

#[cold]
#[inline(never)]
fn freed_if_sampled(heap: u32, address: u64) {
    for store in stores().into_iter().flatten() {
        free_in(store, heap, address);
    }
}

fn free_in(store: &Store, heap: u32, address: u64) {
    let handle = (store.take)(heap, address);
    if handle != BlockHandle::NONE {
        filter::remove(address);
        (store.end)(handle, 0, NoSampling::is_held());
    }
}

/// A sampled block that may be about to move or be freed, as in `realloc`. Its address can be used again meanwhile.
#[must_use]
pub struct TakenBlock {
    handles: [BlockHandle; 2],
    heap: u32,
    time_ns: u64,
}

impl TakenBlock {
    /// Returns `None` unless the block was sampled.
    #[inline(always)]
    pub fn take(heap: u32, address: u64) -> Option<Self> {
        if may_be_sampled(address) { Self::take_if_sampled(heap, address) } else { None }
    }

    #[cold]
    fn take_if_sampled(heap: u32, address: u64) -> Option<Self> {
        let handles =
            stores().map(|store| store.map_or(BlockHandle::NONE, |store| (store.take)(heap, address)));
        if handles == [BlockHandle::NONE; 2] {
            return None;
        }
        for handle in handles {
            if handle != BlockHandle::NONE {
                filter::remove(address);
            }
        }
        Some(Self { handles, heap, time_ns: sys::now_ns() })
    }

    /// The block lives on at this address, or with `None` was freed when it was taken.
    pub fn settle(self, address: Option<u64>) {
        if let Some(address) = address {
            freed(self.heap, address);
        }
        for (store, handle) in stores().into_iter().zip(self.handles) {
            if let Some(store) = store
                && handle != BlockHandle::NONE
            {
                match address {
                    Some(address) if (store.put)(handle, address) => filter::add(address),
                    _ => (store.end)(handle, self.time_ns, NoSampling::is_held()),
                }
            }
        }
    }
}

/// Visits the address of each of a heap's sampled blocks, once for each store that has it.
pub fn for_each_sampled<F: FnMut(u64)>(heap: u32, mut visit: F) {
    unsafe extern "C" fn visit_one<F: FnMut(u64)>(visit: *mut c_void, address: u64) {
        // SAFETY: this is the closure from below, which outlives the call.
        unsafe { (*visit.cast::<F>())(address) }
    }
    for store in stores().into_iter().flatten() {
        // SAFETY: `visit_one` is given the closure that it expects.
        unsafe { (store.list)(heap, visit_one::<F>, (&raw mut visit).cast()) };
    }
}

/// The child's recording has only the blocks that the child allocates.
pub(crate) fn forget_parent() {
    if own_store::close() {
        filter::clear();
    }
    redraw_gaps();
    let thread = &Block::current().heap;
    thread.countdown.expire();
    thread.has_allocated.set(false);
    thread.key.take();
}
