//! This copy's table of live blocks, and the events that tell its collector of them.

use core::ffi::c_void;
use core::marker::PhantomData;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use tickscope_unwind::Registers;
use tickscope_wire::Counter;
use tickscope_wire::blocks::{Blocks, Taken};
use tickscope_wire::event::{self, Free, Sample, Tags, ThreadKey};

use super::{RUST, chunks};
use crate::block::Block;
use crate::capture::{Origin, RegisterValues};
use crate::mapping::Mapping;
use crate::memory::PAGE;
use crate::os::{Thread, Walked, sys};
use crate::patience::Patience;
use crate::sink::{self, Lane, NoLane, Room, Sink};
use crate::{Errno, gaps, link, stacks};

/// The other copy of the probe can be of another release, so these layouts never change.
#[repr(C)]
pub struct Store {
    pub(super) interval: extern "C" fn() -> u64,
    pub(super) activity: extern "C" fn() -> u64,
    pub(super) note_allocating: extern "C" fn(),
    pub(super) add: unsafe extern "C" fn(&Allocation<'_>) -> bool,
    pub(super) take: extern "C" fn(heap: u32, address: u64) -> Ticket,
    pub(super) put: extern "C" fn(Ticket, address: u64) -> bool,
    /// A time of zero stands for now.
    pub(super) end: extern "C" fn(Ticket, time_ns: u64, must_not_wait: bool),
    pub(super) list: unsafe extern "C" fn(heap: u32, unsafe extern "C" fn(*mut c_void, u64), *mut c_void),
}

#[repr(C)]
pub(super) struct Allocation<'a> {
    pub heap: u32,
    pub class: u32,
    pub address: u64,
    pub size: u64,
    pub interval: u64,
    pub registers: &'a RegisterValues,
    pub skip: usize,
}

#[cfg(target_pointer_width = "64")]
const _: () = {
    assert!(size_of::<Store>() == 64 && size_of::<Allocation<'_>>() == 48);
    assert!(matches!(size_of::<RegisterValues>() / 8, 17 | 33));
};

/// Stands for a block that has been taken.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Ticket(usize);

impl Ticket {
    pub const NONE: Self = Self(0);
}

pub(crate) static OWN: Store =
    Store { interval, activity, note_allocating: count_thread, add, take, put, end, list };

/// Lies in a page of its own, which is never unmapped. A forked child finds zeros there.
#[repr(C)]
struct Table {
    words: *const AtomicU64,
    capacity: u32,
    /// The tables of each capacity that has been used make a ring.
    next: AtomicPtr<Table>,
}

static TABLE: AtomicPtr<Table> = AtomicPtr::new(core::ptr::null_mut());
static INTERVAL: AtomicU64 = AtomicU64::new(0);
static HIDDEN: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
static PATIENCE: Patience = Patience::new();

/// While a thread holds one, its allocations are not sampled and its frees never wait. That is for the profiler's own
/// work, and for code that the collector may be waiting for.
pub struct Quiet(PhantomData<*const ()>);

impl Quiet {
    #[inline]
    pub fn begin() -> Self {
        let count = &Block::current().heap.quiet;
        count.set(count.get().wrapping_add(1));
        Self(PhantomData)
    }

    pub(super) fn is_held() -> bool {
        Block::current().heap.quiet.get() != 0
    }
}

impl Drop for Quiet {
    #[inline]
    fn drop(&mut self) {
        let count = &Block::current().heap.quiet;
        count.set(count.get().wrapping_sub(1));
    }
}

/// This copy's table, if it has one.
#[inline]
pub fn blocks() -> Option<Blocks<'static>> {
    let &Table { words, capacity, .. } = table_in(&TABLE)?;
    // SAFETY: the words stay for as long as their table has a capacity.
    Blocks::new(unsafe { core::slice::from_raw_parts(words, Blocks::words_for(capacity)) }, capacity)
}

#[inline]
fn table_in(place: &AtomicPtr<Table>) -> Option<&'static Table> {
    // SAFETY: the page stays for good. In a forked child the capacity reads as zero.
    unsafe { place.load(Acquire).as_ref() }.filter(|table| table.capacity != 0)
}

fn open(words: *const AtomicU64, capacity: u32) -> Result<(), Errno> {
    let page = Mapping::private(PAGE as usize)?.first_page_wiped_in_children().leak().cast::<Table>();
    let next = table_in(&TABLE).map_or(page, |current| current.next.swap(page, Relaxed));
    // SAFETY: the page is new, and the ring is walked only by whoever opens tables.
    unsafe { page.write(Table { words, capacity, next: AtomicPtr::new(next) }) };
    TABLE.store(page, Release);
    Ok(())
}

/// Uses the table that a collector in another process can read.
///
/// # Safety
///
/// The sink is never dropped.
pub unsafe fn open_in_arena(sink: &Sink) -> Option<()> {
    let blocks = sink.arena().blocks()?;
    open(blocks.words().as_ptr(), blocks.capacity()).ok()
}

/// Makes a table for a collector in this process, unless there has been one of that capacity. Call it while nothing is sampled.
/// An earlier one keeps its address space, because a free on another thread may still be looking at it.
pub fn open_private(capacity: u32) -> Result<(), Errno> {
    let first = table_in(&TABLE);
    let mut ring = core::iter::successors(first, |table| {
        table_in(&table.next).filter(|&next| first.is_some_and(|first| !core::ptr::eq(next, first)))
    });
    if let Some(table) = ring.find(|table| table.capacity == capacity) {
        TABLE.store(core::ptr::from_ref(table).cast_mut(), Release);
        return Ok(());
    }
    open(
        Mapping::private(Blocks::words_for(capacity).saturating_mul(8))?.not_inherited().leak().cast(),
        capacity,
    )
}

/// Returns whether there was a table.
pub(super) fn close() -> bool {
    INTERVAL.store(0, Relaxed);
    PATIENCE.renew();
    !TABLE.swap(core::ptr::null_mut(), Relaxed).is_null()
}

/// Leaves the frames at these addresses out of allocations' stacks.
pub fn hide_frames_in(addresses: Range<u64>) {
    HIDDEN.iter().zip([addresses.start, addresses.end]).for_each(|(word, value)| word.store(value, Relaxed));
}

pub(super) fn set_interval(interval: u64) {
    PATIENCE.renew();
    INTERVAL.store(interval, Release);
}

extern "C" fn interval() -> u64 {
    INTERVAL.load(Acquire)
}

/// A number that changes whenever this thread's countdown has counted something.
#[inline]
pub extern "C" fn activity() -> u64 {
    let thread = &Block::current().heap;
    thread.countdown.left.get() ^ thread.countdown.epoch.get() << 48 ^ u64::from(thread.samples.get()) << 32
}

pub(super) fn note_allocating(stores: [Option<&Store>; 2]) {
    if !Quiet::is_held() {
        stores.into_iter().flatten().for_each(|store| (store.note_allocating)());
    }
}

extern "C" fn count_thread() {
    if let Some(blocks) = blocks().filter(|_| interval() != 0)
        && !Block::current().heap.has_allocated.replace(true)
    {
        blocks.count(Counter::ThreadsAllocating, 1);
    }
}

/// # Safety
///
/// The registers are those of a frame of the calling thread that is still live.
unsafe extern "C" fn add(allocation: &Allocation<'_>) -> bool {
    let &Allocation { heap, address, size, interval, .. } = allocation;
    let samples = &Block::current().heap.samples;
    samples.set(samples.get().wrapping_add(1));
    let is_wanted = self::interval() != 0 && (!sink::isolates_only() || link::context().tags().isolate != 0);
    let Some(blocks) = blocks().filter(|_| is_wanted) else { return false };
    let left_out = |why: Counter| {
        blocks.count(why, 1);
        blocks.count(Counter::UnrecordedBytes, gaps::rough_weight(size, interval));
        false
    };
    let Some(id) = blocks.insert(heap, address) else { return left_out(Counter::UnrecordedStoreFull) };
    if heap > RUST {
        withdraw_chunk(address);
    } else {
        chunks::remember(address, size, id);
        link::context().set_last_sampled_block(address, size);
    }
    // SAFETY: passed on to the caller.
    let written =
        sys::keeping_errno(|| unsafe { write_allocation(allocation, event::Block { id, size, interval }) });
    if written == Err(NoLane::Stopped) && sink::is_abandoned() {
        INTERVAL.store(0, Relaxed);
    }
    written.is_ok() || {
        blocks.take(heap, address).and_then(|taken| blocks.end(taken));
        left_out(Counter::UnrecordedRingFull)
    }
}

fn this_thread() -> (ThreadKey, u32) {
    if let Some(thread) = Thread::current() {
        return (thread.key(), thread.home_lane());
    }
    let key = &Block::current().heap.key;
    if key.get().serial == 0 {
        key.set(Thread::key_without_record());
    }
    (key.get(), sink::home_lane_for(key.get().serial))
}

/// # Safety
///
/// That of [`add`].
unsafe fn write_allocation(allocation: &Allocation<'_>, block: event::Block) -> Result<(), NoLane> {
    let (own, (key, home), time_ns) = (&Block::current().heap, this_thread(), sys::now_ns());
    let tags = Tags { class: allocation.class, ..link::context().tags() };
    let sample = Sample { time_ns, thread: key, tags, block: Some(block), ..Sample::default() };
    let [start, end] = HIDDEN.each_ref().map(|word| word.load(Relaxed));
    let origin = Origin {
        thread: &Walked::this_thread(),
        registers: &Registers::all(*allocation.registers),
        skip: allocation.skip,
    };
    let mut written = None;
    let mut in_lane = |lane: &mut Lane<'_>| {
        // A thread is often named just after it starts.
        let known = lane.sink_serial ^ key.serial.rotate_left(16);
        if own.known_to.replace(known) != known || own.samples.get().is_power_of_two() {
            let thread = event::Thread { key, time_ns, name: sys::thread_name(), wants_timer: false };
            thread.write(&mut lane.state.writer, lane.ring);
        }
        // SAFETY: passed on to the caller.
        written = unsafe { stacks::write(lane, &origin, start..end, sample, |_| 0) };
    };
    PATIENCE.try_until_written(|| sink::with_lane_masked_from(home, Room::Spare, &mut in_lane))?;
    written.ok_or(NoLane::Full)
}

extern "C" fn take(heap: u32, address: u64) -> Ticket {
    blocks().and_then(|blocks| blocks.take(heap, address)).map_or(Ticket::NONE, |Taken(at)| Ticket(at))
}

extern "C" fn put(Ticket(at): Ticket, address: u64) -> bool {
    blocks().and_then(|blocks| blocks.put(Taken(at), address)).is_some()
}

extern "C" fn end(Ticket(at): Ticket, time_ns: u64, must_not_wait: bool) {
    let Some((blocks, id)) = blocks().and_then(|blocks| Some((blocks, blocks.end(Taken(at))?))) else {
        return;
    };
    let free = Free { id, time_ns: if time_ns == 0 { sys::now_ns() } else { time_ns }, is_pool_chunk: false };
    if interval() != 0 && write_free(free, must_not_wait).is_err() {
        blocks.note_late_free(free.time_ns);
        blocks.count(Counter::LateFrees, 1);
    }
}

fn write_free(free: Free, must_not_wait: bool) -> Result<(), NoLane> {
    let (_, home) = this_thread();
    let write =
        || sink::with_spare_room(home, usize::MAX, |lane| free.write(&mut lane.state.writer, lane.ring));
    if must_not_wait { write() } else { PATIENCE.try_until_written(write) }
}

/// Tells the collector not to count the sampled block that holds a pool's object, if there is one. The block stays in the
/// table until it is freed.
pub(crate) extern "C" fn withdraw_chunk(address: u64) {
    let Some(blocks) = blocks().filter(|_| interval() != 0) else { return };
    if let Some(id) = chunks::take_holder(address, |id, start| blocks.has(id, start)) {
        let _ = write_free(Free { id, time_ns: sys::now_ns(), is_pool_chunk: true }, Quiet::is_held());
    }
}

/// # Safety
///
/// `visit` can be called with `data`.
unsafe extern "C" fn list(heap: u32, visit: unsafe extern "C" fn(*mut c_void, u64), data: *mut c_void) {
    let all = blocks().filter(|blocks| blocks.outstanding() > 0).into_iter().flat_map(|blocks| blocks.iter());
    for address in all.filter_map(|(tag, address)| address.filter(|_| tag.heap() == heap)) {
        // SAFETY: passed on to the caller.
        unsafe { visit(data, address) };
    }
}
