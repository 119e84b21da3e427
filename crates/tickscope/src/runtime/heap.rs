//! A runtime reports the objects of its managed heaps, pools and arenas to a [`Heap`].

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_probe::heap::{self, NoSampling, Sampled, TakenBlock};
use tickscope_probe::link;

use super::class::{Class, is_any_traced};

/// A runtime calls us again after at most this many bytes, and so notices a session that has started.
const MAX_ROOM: u64 = 256 << 10;

/// The numbers of heaps that have been dropped. Nobody waits for the lock, which a forked child may find held for good.
static SPARE_NUMBERS: Mutex<Vec<u32>> = Mutex::new(Vec::new());

/// Memory that a runtime or a pool hands out itself. Dropping a heap frees all its objects.
///
/// Only sampled objects are remembered, so each call costs about a nanosecond for any other object. Addresses are
/// never read, and two heaps can use the same ones.
///
/// ```
/// use tickscope::{Class, Heap};
///
/// let (heap, pair) = (Heap::new(), Class::new("Pair"));
/// heap.allocated(0x1000, 16, pair, 0);
/// heap.moved(0x1000, 0x9000);
/// heap.freed(0x9000);
/// ```
#[derive(Debug)]
pub struct Heap {
    number: u32,
    has_sampled: AtomicBool,
}

/// The bytes until the next sample, for a runtime that folds them into its bump pointer's limit. Keep one with each
/// bump pointer. The [guide](crate::guide#managed-heaps) shows how.
#[derive(Clone, Debug, Default)]
#[repr(transparent)]
pub struct Countdown(heap::Countdown);

impl Default for Heap {
    fn default() -> Self {
        Self::new()
    }
}

impl Heap {
    /// Makes an empty heap.
    pub fn new() -> Self {
        let spare = SPARE_NUMBERS.try_lock().ok().and_then(|mut spare| spare.pop());
        // These ids are unique among the copies of this library in a process, and lie between the built-in heaps'
        // numbers.
        let number = spare.unwrap_or_else(|| (link::get().next_id)(true) as u32 % heap::COLLECTED);
        Self { number, has_sampled: AtomicBool::new(false) }
    }

    /// Reports an allocation. Its stack begins at the caller, less `skip` machine frames.
    ///
    /// This takes no lock and allocates nothing, like [`freed`](Self::freed) and [`moved`](Self::moved).
    #[inline(always)]
    pub fn allocated(&self, address: u64, size: usize, class: Class, skip: usize) {
        self.count(heap::countdown(), address, size, class, skip);
    }

    #[inline(always)]
    fn count(&self, countdown: &heap::Countdown, address: u64, size: usize, class: Class, skip: usize) {
        heap::note_object(address);
        if is_any_traced() || !countdown.passes(size as u64) {
            self.sample(countdown, address, size as u64, class, skip);
            // This keeps `sample` from being a tail call, which would remove the caller's frame from the stack.
            std::hint::black_box(());
        }
    }

    #[cold]
    #[inline(never)]
    fn sample(&self, countdown: &heap::Countdown, address: u64, size: u64, class: Class, skip: usize) {
        let chosen = countdown.decide(size);
        let interval = if class.is_traced() && countdown.is_on() { Some(1) } else { chosen };
        let Some(interval) = interval else { return };
        let sampled = Sampled {
            heap: self.number,
            class: class.as_raw(),
            address,
            size,
            interval,
            came_from_malloc: false,
        };
        if heap::record(sampled, skip.saturating_add(1)) {
            self.has_sampled.store(true, Relaxed);
        }
    }

    /// Reports that an object is gone. Call this before the address is used again.
    #[inline]
    pub fn freed(&self, address: u64) {
        heap::freed(self.number, address);
    }

    /// Reports that an object has moved. Any object that began at `to` is gone.
    #[inline]
    pub fn moved(&self, from: u64, to: u64) {
        match TakenBlock::take(self.number, from) {
            Some(pending) => pending.settle(Some(to)),
            None => self.freed(to),
        }
    }

    /// Reports that all the objects that begin in a range are gone, as when an arena is reset.
    pub fn freed_range(&self, addresses: Range<u64>) {
        if self.has_sampled.load(Relaxed) {
            heap::for_each_sampled(self.number, |address| {
                if addresses.contains(&address) {
                    self.freed(address);
                }
            });
        }
    }

    /// Reports a whole collection at once, in place of each move and free. `fate` is called only for the few objects
    /// that are sampled, in order of address, and gives each one's address from now on, or `None` if it is dead.
    ///
    /// No other thread may move or free this heap's objects meanwhile.
    pub fn sweep(&self, mut fate: impl FnMut(u64) -> Option<u64>) {
        if !self.has_sampled.load(Relaxed) {
            return;
        }
        let no_sampling = NoSampling::begin();
        let mut addresses = Vec::new();
        heap::for_each_sampled(self.number, |address| addresses.push(address));
        addresses.sort_unstable();
        addresses.dedup();
        let mut moves = Vec::with_capacity(addresses.len());
        drop(no_sampling);
        // Every object leaves its address before any arrives, because one can move to where another was.
        for from in addresses {
            let to = fate(from);
            if to != Some(from)
                && let Some(pending) = TakenBlock::take(self.number, from)
            {
                moves.push(Move { pending: Some(pending), to });
            }
        }
    }
}

/// An object that has left its address. It arrives at `to`, or is freed, when this is dropped, so that no object is
/// stranded if `fate` panics.
struct Move {
    pending: Option<TakenBlock>,
    to: Option<u64>,
}

impl Drop for Move {
    fn drop(&mut self) {
        if let Some(pending) = self.pending.take() {
            pending.settle(self.to);
        }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        self.freed_range(0..u64::MAX);
        if let Ok(mut spare) = SPARE_NUMBERS.try_lock() {
            spare.push(self.number);
        }
    }
}

impl Countdown {
    /// Makes a countdown, which starts with no room.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns how many bytes the runtime can allocate without reporting them. The room is zero while any class is
    /// traced.
    #[inline]
    pub fn room(&mut self) -> usize {
        let room = self.0.room().min(MAX_ROOM);
        if is_any_traced() && self.0.is_on() { 0 } else { room as usize }
    }

    /// Counts the bytes that were allocated within the last [`room`](Self::room).
    #[inline]
    pub fn passed(&mut self, bytes: usize) {
        self.0.skip(bytes as u64);
    }

    /// Works like [`Heap::allocated`], for the object that did not fit in the room. Call [`passed`](Self::passed)
    /// first.
    #[inline(always)]
    pub fn allocated(&mut self, heap: &Heap, address: u64, size: usize, class: Class, skip: usize) {
        heap.count(&self.0, address, size, class, skip);
    }
}
