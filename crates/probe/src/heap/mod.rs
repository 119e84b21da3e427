//! Sampling allocations. Everything here may be called from an allocator, and so from anywhere.
//!
//! The fast paths are a countdown of bytes for each thread, and one byte of a filter for each free. Behind them are
//! up to two [`Store`]s: this copy's own and, in a program that runs under `tickscope record`, the agent's.

mod chunks;
mod filter;
mod store;

use core::cell::Cell;
use core::ffi::c_void;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_wire::event::ThreadKey;

pub use self::filter::may_be_sampled;
use self::store::{Allocation, Ticket};
pub(crate) use self::store::{OWN, withdraw_chunk};
pub use self::store::{Quiet, Store, activity, blocks, hide_frames_in, open_in_arena, open_private};
use crate::block::Block;
use crate::capture::RegisterValues;
use crate::os::sys;
use crate::{arch, gaps, link};

/// The heap of `malloc`.
pub const NATIVE: u32 = 0;
/// The heap of Rust's global allocator.
pub const RUST: u32 = 1;

/// Counts changes of interval, after which every gap has to be drawn again.
static EPOCH: AtomicU64 = AtomicU64::new(1);

/// The bytes until the next sample. All zeros is valid.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Countdown {
    left: Cell<u64>,
    epoch: Cell<u64>,
    /// That at which the gap was drawn.
    interval: Cell<u64>,
    random: Cell<u64>,
}

/// What a thread keeps for sampling allocations. All zeros is valid.
#[repr(C)]
pub(crate) struct OfThread {
    countdown: Countdown,
    /// How many [`Quiet`]s it holds.
    quiet: Cell<u16>,
    has_allocated: Cell<bool>,
    samples: Cell<u32>,
    /// The sink that has been told of it.
    known_to: Cell<u32>,
    /// Its key, if it has needed one while it had no record.
    key: Cell<ThreadKey>,
}

/// The calling thread's. The reference must not leave the thread.
#[inline(always)]
pub fn countdown<'a>() -> &'a Countdown {
    &Block::current().heap.countdown
}

fn stores() -> [Option<&'static Store>; 2] {
    [Some(&OWN), link::known_agent().map(|agent| agent.heap)]
}

/// Samples at this interval from now on, or with zero stops. A store must have been opened.
pub fn set_interval(interval: u64) {
    store::set_interval(interval);
    redraw_gaps();
    if interval == 0 {
        let live = blocks().into_iter().flat_map(|blocks| blocks.iter());
        live.for_each(|(tag, address)| {
            address.into_iter().for_each(|address| free_in(&OWN, tag.heap(), address))
        });
    }
}

/// Blocks that are live stay so in the recording.
pub(crate) fn stop_sampling() {
    store::set_interval(0);
    store::close();
    redraw_gaps();
}

pub(crate) fn redraw_gaps() {
    EPOCH.fetch_add(1, Relaxed);
}

impl Countdown {
    /// Counts an allocation that is not to be sampled. If it returns false, it has counted nothing.
    #[inline(always)]
    pub fn passes(&self, size: u64) -> bool {
        self.epoch.get() == EPOCH.load(Relaxed) && self.passes_at_fixed_interval(size)
    }

    #[inline(always)]
    pub fn passes_at_fixed_interval(&self, size: u64) -> bool {
        let left = self.left.get();
        if size < left {
            self.left.set(left.wrapping_sub(size));
        }
        size < left
    }

    /// Whether allocations were being sampled when the gap was drawn.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.interval.get() != 0
    }

    /// How many bytes can be allocated before one has to be looked at.
    pub fn room(&self) -> u64 {
        self.refresh();
        self.left.get().saturating_sub(1)
    }

    /// Counts bytes that were within [`Self::room`].
    pub fn skip(&self, bytes: u64) {
        self.left.set(self.left.get().saturating_sub(bytes).max(self.left.get().min(1)));
    }

    /// Makes the next allocation fail even [`Self::passes_at_fixed_interval`], after a change of interval.
    pub fn expire(&self) {
        self.left.set(0);
    }

    fn refresh(&self) {
        let epoch = EPOCH.load(Relaxed);
        if self.epoch.replace(epoch) != epoch {
            // Threads, forked children and countdowns that reuse an address must not share their gaps.
            self.random
                .set(self.random.get() ^ sys::now_ns() ^ (core::ptr::from_ref(self) as u64).rotate_left(32));
            self.redraw();
            store::note_allocating(stores());
        }
    }

    fn redraw(&self) {
        let wanted = stores().into_iter().flatten().map(|store| (store.interval)());
        let (interval, mut random) =
            (wanted.filter(|&interval| interval != 0).min().unwrap_or(0), self.random.get());
        self.left.set(gaps::draw(interval, &mut random));
        self.interval.set(interval);
        self.random.set(random);
    }

    /// For an allocation that did not pass. Returns the interval at which it is sampled, if it is.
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
pub fn agents_mallocs() -> u64 {
    link::known_agent().map_or(0, |agent| (agent.heap.activity)())
}

/// Records it with the stack of the function that this is inlined into, less `skip` machine frames.
/// Returns whether any store took it.
#[inline(always)]
pub fn record(sampled: Sampled, skip: usize) -> bool {
    // The borrow keeps this frame alive.
    record_from(&sampled, &arch::register_values_here(), skip)
}

#[inline(never)]
fn record_from(sampled: &Sampled, registers: &RegisterValues, skip: usize) -> bool {
    let &Sampled { heap, class, address, size, interval, came_from_malloc } = sampled;
    if Quiet::is_held() {
        return false;
    }
    // Whatever is still listed at this address was freed in some way that we did not see.
    freed(heap, address);
    let allocation = Allocation { heap, class, address, size, interval, registers, skip };
    let wanted = stores().into_iter().take(if came_from_malloc { 1 } else { 2 }).flatten();
    // SAFETY: the registers are those of a frame of this thread that is still live.
    wanted.filter(|store| unsafe { (store.add)(&allocation) }).inspect(|_| filter::add(address)).count() > 0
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
    if let Some(agent) = link::known_agent().filter(|agent| agent.size >= size_of::<link::Table>()) {
        (agent.withdraw_chunk)(address);
    }
}

/// Call it before the address can be used again.
#[inline(always)]
pub fn freed(heap: u32, address: u64) {
    if may_be_sampled(address) {
        freed_if_sampled(heap, address);
    }
}

#[cold]
#[inline(never)]
fn freed_if_sampled(heap: u32, address: u64) {
    stores().into_iter().flatten().for_each(|store| free_in(store, heap, address));
}

fn free_in(store: &Store, heap: u32, address: u64) {
    let ticket = (store.take)(heap, address);
    if ticket != Ticket::NONE {
        filter::remove(address);
        (store.end)(ticket, 0, Quiet::is_held());
    }
}

/// A block whose fate is not yet known. Its address can be used again meanwhile.
#[must_use]
pub struct Pending {
    tickets: [Ticket; 2],
    heap: u32,
    time_ns: u64,
}

impl Pending {
    /// Returns `None` unless the block was sampled.
    #[inline(always)]
    pub fn take(heap: u32, address: u64) -> Option<Self> {
        may_be_sampled(address).then(|| Self::take_if_sampled(heap, address))?
    }

    #[cold]
    fn take_if_sampled(heap: u32, address: u64) -> Option<Self> {
        let tickets = stores().map(|store| store.map_or(Ticket::NONE, |store| (store.take)(heap, address)));
        let held =
            tickets.iter().filter(|&&ticket| ticket != Ticket::NONE).inspect(|_| filter::remove(address));
        (held.count() > 0).then(|| Self { tickets, heap, time_ns: sys::now_ns() })
    }

    /// The block lives on at this address, or with `None` was freed when it was taken.
    pub fn settle(self, address: Option<u64>) {
        address.into_iter().for_each(|address| freed(self.heap, address));
        let held = stores().into_iter().zip(self.tickets).filter(|&(_, ticket)| ticket != Ticket::NONE);
        for (store, ticket) in held.filter_map(|(store, ticket)| Some((store?, ticket))) {
            match address.filter(|&address| (store.put)(ticket, address)) {
                Some(address) => filter::add(address),
                None => (store.end)(ticket, self.time_ns, Quiet::is_held()),
            }
        }
    }
}

/// Visits the address of each of a heap's sampled blocks, once for each store that has it.
pub fn for_each_sampled<F: FnMut(u64)>(heap: u32, mut visit: F) {
    unsafe extern "C" fn one<F: FnMut(u64)>(visit: *mut c_void, address: u64) {
        // SAFETY: this is the closure from below, which outlives the call.
        unsafe { (*visit.cast::<F>())(address) }
    }
    // SAFETY: `one` is given what it expects.
    stores()
        .into_iter()
        .flatten()
        .for_each(|store| unsafe { (store.list)(heap, one::<F>, (&raw mut visit).cast()) });
}

/// The child's recording has only the blocks that the child allocates.
pub(crate) fn forget_parent() {
    if store::close() {
        filter::clear();
    }
    redraw_gaps();
    let thread = &Block::current().heap;
    thread.countdown.expire();
    thread.has_allocated.set(false);
    thread.key.take();
}
