//! This copy's store: its table of live blocks, and the events that tell its collector of them.

use core::ffi::c_void;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use tickscope_unwind::Registers;
use tickscope_wire::Counter;
use tickscope_wire::blocks::{Blocks, Taken};
use tickscope_wire::event::{self, Free, Sample, Tags, ThreadKey};

use super::no_sampling::NoSampling;
use super::store::{Allocation, BlockHandle, RUST, Store};
use super::{chunks, gaps};
use crate::address_space::PAGE;
use crate::block::Block;
use crate::capture::WalkStart;
use crate::errno::Errno;
use crate::mapping::Mapping;
use crate::os::stack::TargetThread;
use crate::os::thread::Thread;
use crate::os::{agent, sys};
use crate::retry::BoundedRetry;
use crate::sink::{self, Lane, NoLane, Room, Sink};
use crate::stacks;

pub(crate) static OWN: Store =
    Store { interval, activity, note_allocating: count_thread, add, take, put, end, list };

/// Says where a table of blocks is. It has a page of its own, which is never unmapped, and is zeros in a forked child.
#[repr(C)]
struct TableHeader {
    words: *const AtomicU64,
    capacity: u32,
    /// The tables of each capacity that has been used make a circular list.
    next: AtomicPtr<TableHeader>,
}

static TABLE: AtomicPtr<TableHeader> = AtomicPtr::new(core::ptr::null_mut());
static INTERVAL: AtomicU64 = AtomicU64::new(0);
/// The start and the end of the code whose frames are left out of stacks.
static HIDDEN: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
static RETRY: BoundedRetry = BoundedRetry::new();

/// This copy's table, if it has one.
#[inline]
pub fn blocks() -> Option<Blocks<'static>> {
    let &TableHeader { words, capacity, .. } = table_in(&TABLE)?;
    // SAFETY: the words stay for as long as their table has a capacity.
    Blocks::new(unsafe { core::slice::from_raw_parts(words, Blocks::words_for(capacity)) }, capacity)
}

#[inline]
fn table_in(place: &AtomicPtr<TableHeader>) -> Option<&'static TableHeader> {
    // SAFETY: the page stays for good. In a forked child the capacity reads as zero.
    unsafe { place.load(Acquire).as_ref() }.filter(|table| table.capacity != 0)
}

fn open(words: *const AtomicU64, capacity: u32) -> Result<(), Errno> {
    let page = Mapping::private(PAGE as usize)?.first_page_wiped_in_children().leak().cast::<TableHeader>();
    let next = table_in(&TABLE).map_or(page, |current| current.next.swap(page, Relaxed));
    // SAFETY: the page is new, and the list is walked only by whoever opens tables.
    unsafe { page.write(TableHeader { words, capacity, next: AtomicPtr::new(next) }) };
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
    let mut tables = core::iter::successors(first, |table| {
        table_in(&table.next).filter(|&next| first.is_some_and(|first| !core::ptr::eq(next, first)))
    });
    if let Some(table) = tables.find(|table| table.capacity == capacity) {
        TABLE.store(core::ptr::from_ref(table).cast_mut(), Release);
        return Ok(());
    }
    let words = Mapping::private(Blocks::words_for(capacity).saturating_mul(8))?.not_inherited();
    open(words.leak().cast(), capacity)
}

/// Stops using the table, and returns whether there was one.
pub(super) fn close() -> bool {
    INTERVAL.store(0, Relaxed);
    RETRY.reset();
    !TABLE.swap(core::ptr::null_mut(), Relaxed).is_null()
}

/// Leaves the frames at these addresses out of allocations' stacks.
pub fn hide_frames_in(addresses: Range<u64>) {
    let [start, end] = &HIDDEN;
    start.store(addresses.start, Relaxed);
    end.store(addresses.end, Relaxed);
}

pub(super) fn set_interval(interval: u64) {
    RETRY.reset();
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

extern "C" fn count_thread() {
    if let Some(blocks) = blocks()
        && interval() != 0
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
    let is_wanted = self::interval() != 0 && (!sink::isolates_only() || agent::context().tags().isolate != 0);
    let Some(blocks) = blocks() else { return false };
    if !is_wanted {
        return false;
    }
    let count_unrecorded = |why: Counter| {
        blocks.count(why, 1);
        blocks.count(Counter::UnrecordedBytes, gaps::rough_weight(size, interval));
    };
    let Some(id) = blocks.insert(heap, address) else {
        count_unrecorded(Counter::UnrecordedStoreFull);
        return false;
    };
    if heap > RUST {
        withdraw_chunk(address);
    } else {
        chunks::remember(address, size, id);
        agent::context().set_last_sampled_block(address, size);
    }
    // SAFETY: passed on to the caller.
    let written =
        sys::keeping_errno(|| unsafe { write_allocation(allocation, event::Block { id, size, interval }) });
    if written == Err(NoLane::Stopped) && sink::is_abandoned() {
        INTERVAL.store(0, Relaxed);
    }
    if written.is_err() {
        if let Some(taken) = blocks.take(heap, address) {
            blocks.remove(taken);
        }
        count_unrecorded(Counter::UnrecordedRingFull);
    }
    written.is_ok()
}

/// The calling thread's key, and the lane that it tries first.
fn this_thread() -> (ThreadKey, u32) {
    if let Some(thread) = Thread::current() {
        return (thread.key(), thread.preferred_lane());
    }
    let key = &Block::current().heap.key;
    if key.get().serial == 0 {
        key.set(Thread::key_without_record());
    }
    (key.get(), sink::preferred_lane_for(key.get().serial))
}

/// # Safety
///
/// As for [`add`].
unsafe fn write_allocation(allocation: &Allocation<'_>, block: event::Block) -> Result<(), NoLane> {
    let state = &Block::current().heap;
    let (key, lane_number) = this_thread();
    let time_ns = sys::now_ns();
    let tags = Tags { class: allocation.class, ..agent::context().tags() };
    let sample = Sample { time_ns, thread: key, tags, block: Some(block), ..Sample::default() };
    let [start, end] = HIDDEN.each_ref().map(|word| word.load(Relaxed));
    let walk_start = WalkStart {
        thread: &TargetThread::this_thread(),
        registers: &Registers::all(*allocation.registers),
        skip: allocation.skip,
    };
    let in_lane = |lane: &mut Lane<'_>| {
        // A thread is often named just after it starts.
        let sink_and_thread = lane.sink_serial ^ key.serial.rotate_left(16);
        if state.announced_to.replace(sink_and_thread) != sink_and_thread
            || state.samples.get().is_power_of_two()
        {
            let thread = event::Thread { key, time_ns, name: sys::thread_name(), wants_timer: false };
            thread.write(&mut lane.state.writer, lane.ring);
        }
        // SAFETY: passed on to the caller.
        unsafe { stacks::write(lane, &walk_start, start..end, sample, |_| 0) }
    };
    // A stack's new names may not all fit at once. Those that did stay defined, so each try gets further.
    RETRY.run_and_reset(|| {
        let mut written = None;
        sink::with_lane_masked(lane_number, Room::Spare, |lane| written = in_lane(lane))?;
        written.ok_or(NoLane::Full)
    })
}

extern "C" fn take(heap: u32, address: u64) -> BlockHandle {
    blocks()
        .and_then(|blocks| blocks.take(heap, address))
        .map_or(BlockHandle::NONE, |Taken(at)| BlockHandle(at))
}

extern "C" fn put(BlockHandle(at): BlockHandle, address: u64) -> bool {
    blocks().and_then(|blocks| blocks.put_back(Taken(at), address)).is_some()
}

extern "C" fn end(BlockHandle(at): BlockHandle, time_ns: u64, must_not_wait: bool) {
    let Some(blocks) = blocks() else { return };
    let Some(id) = blocks.remove(Taken(at)) else { return };
    let free = Free { id, time_ns: if time_ns == 0 { sys::now_ns() } else { time_ns }, is_pool_chunk: false };
    if interval() != 0 && write_free(free, must_not_wait).is_err() {
        blocks.note_late_free(free.time_ns);
        blocks.count(Counter::LateFrees, 1);
    }
}

fn write_free(free: Free, must_not_wait: bool) -> Result<(), NoLane> {
    let (_, lane_number) = this_thread();
    let write = || {
        sink::with_spare_room(lane_number, usize::MAX, |lane| free.write(&mut lane.state.writer, lane.ring))
    };
    if must_not_wait { write() } else { RETRY.run_and_reset(write) }
}

/// Tells the collector not to count the sampled block that holds a pool's object, if there is one. The block stays in the
/// table until it is freed.
pub(crate) extern "C" fn withdraw_chunk(address: u64) {
    if let Some(blocks) = blocks()
        && interval() != 0
        && let Some(id) = chunks::take_holder(address, |id, start| blocks.has(id, start))
    {
        let _ = write_free(Free { id, time_ns: sys::now_ns(), is_pool_chunk: true }, NoSampling::is_held());
    }
}

/// # Safety
///
/// `visit` can be called with `data`.
unsafe extern "C" fn list(heap: u32, visit: unsafe extern "C" fn(*mut c_void, u64), data: *mut c_void) {
    let Some(blocks) = blocks().filter(|blocks| blocks.outstanding() > 0) else { return };
    for (tag, address) in blocks.iter() {
        if let Some(address) = address
            && tag.heap() == heap
        {
            // SAFETY: passed on to the caller.
            unsafe { visit(data, address) };
        }
    }
}
