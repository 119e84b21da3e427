//! This copy's store: its table of live blocks, of whose changes it tells its collector.

use core::ffi::c_void;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use tickscope_wire::Counter;
use tickscope_wire::blocks::{Blocks, Taken};
use tickscope_wire::event::{self, BlockKind, Free};

use super::events::{RETRY, write_allocation, write_event};
use super::interval::Interval;
use super::no_sampling::NoSampling;
use super::store::{Allocation, BlockHandle, COLLECTED, NATIVE, RUST, Store};
use super::{chunks, gaps};
use crate::address_space::PAGE;
use crate::block::Block;
use crate::errno::Errno;
use crate::mapping::Mapping;
use crate::os::{agent, sys};
use crate::sink::{self, NoLane, Sink};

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
static INTERVAL: Interval = Interval::off();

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
    INTERVAL.stop();
    RETRY.reset();
    !TABLE.swap(core::ptr::null_mut(), Relaxed).is_null()
}

pub(super) fn set_interval(first: u64, last: u64) {
    RETRY.reset();
    INTERVAL.set(first, last);
}

/// The interval with which to draw the next gap.
pub extern "C" fn interval() -> u64 {
    INTERVAL.get()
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
    // V8 and HotSpot sample at the last interval throughout, and a traced class at none.
    if (2..=self::interval()).contains(&interval) {
        INTERVAL.count_sample();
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
    let kind = match heap {
        NATIVE | RUST => BlockKind::Malloc,
        COLLECTED => BlockKind::Collected,
        _ => BlockKind::Managed,
    };
    // SAFETY: passed on to the caller.
    let written = sys::keeping_errno(|| unsafe {
        write_allocation(allocation, event::Block { id, size, interval, kind })
    });
    if written == Err(NoLane::Stopped) && sink::is_abandoned() {
        INTERVAL.stop();
    }
    if written.is_err() {
        if let Some(taken) = blocks.take(heap, address) {
            blocks.remove(taken);
        }
        count_unrecorded(Counter::UnrecordedRingFull);
    }
    written.is_ok()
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
    write_event(must_not_wait, |writer, ring| free.write(writer, ring))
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
