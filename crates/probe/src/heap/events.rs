//! Writing the events of allocations into lanes. They wait for room, but not for long.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_unwind::Registers;
use tickscope_wire::event::{self, Sample, Tags, ThreadKey};
use tickscope_wire::ring::{Ring, Writer};

use super::store::Allocation;
use crate::block::{Block, HeapState};
use crate::capture::WalkStart;
use crate::os::stack::TargetThread;
use crate::os::thread::Thread;
use crate::os::{agent, sys};
use crate::retry::BoundedRetry;
use crate::sink::{self, Lane, NoLane, Room};
use crate::stacks;

/// Every so many samples a thread goes back to its own lane, so that the others stay untouched.
const RETURN_EVERY: u32 = 128;

/// The start and the end of the code whose frames are left out of stacks.
static HIDDEN: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
pub(super) static RETRY: BoundedRetry = BoundedRetry::new();

/// Leaves the frames at these addresses out of allocations' stacks.
pub fn hide_frames_in(addresses: Range<u64>) {
    let [start, end] = &HIDDEN;
    start.store(addresses.start, Relaxed);
    end.store(addresses.end, Relaxed);
}

fn thread_key() -> ThreadKey {
    if let Some(thread) = Thread::current() {
        return thread.key();
    }
    let key = &Block::current().heap.key;
    if key.get().serial == 0 {
        key.set(Thread::key_without_record());
    }
    key.get()
}

/// Runs `write` in a lane that has spare room. A thread stays with a lane until that is full, because looking at full ones
/// again would take their cache lines from the collector.
#[inline]
fn in_spare_lane(mut write: impl FnMut(&mut Lane<'_>) -> Option<()>) -> Result<(), NoLane> {
    let HeapState { lane_plus_one: last, samples, .. } = &Block::current().heap;
    let first = match last.get().checked_sub(1).filter(|_| !samples.get().is_multiple_of(RETURN_EVERY)) {
        Some(number) => number.into(),
        None => Thread::current()
            .map_or_else(|| sink::preferred_lane_for(thread_key().serial), Thread::preferred_lane),
    };
    sink::with_spare_room(first, usize::MAX, |lane| {
        last.set((lane.index as u8).wrapping_add(1));
        write(lane)
    })
}

/// # Safety
///
/// The registers are those of a frame of the calling thread that is still live.
pub(super) unsafe fn write_allocation(
    allocation: &Allocation<'_>,
    block: event::Block,
) -> Result<(), NoLane> {
    let state = &Block::current().heap;
    let key = thread_key();
    let time_ns = sys::now_ns();
    let tags = Tags { class: allocation.class, ..agent::context().tags() };
    let sample = Sample { time_ns, thread: key, tags, block: Some(block), ..Sample::default() };
    let [start, end] = HIDDEN.each_ref().map(|word| word.load(Relaxed));
    let walk_start = WalkStart {
        thread: &TargetThread::this_thread(),
        registers: &Registers::all(*allocation.registers),
        skip: allocation.skip,
    };
    // A thread is often named just after it starts.
    let must_announce = |lane: &Lane<'_>| {
        state.announced_to.get() != lane.sink_serial ^ key.serial.rotate_left(16)
            || state.samples.get().is_power_of_two()
    };
    let in_lane = |lane: &mut Lane<'_>| {
        if must_announce(lane) {
            state.announced_to.set(lane.sink_serial ^ key.serial.rotate_left(16));
            let thread = event::Thread { key, time_ns, name: sys::thread_name(), wants_timer: false };
            thread.write(&mut lane.state.writer, lane.ring);
        }
        // SAFETY: passed on to the caller.
        unsafe { stacks::write(lane, &walk_start, start..end, sample, |_| 0) }
    };
    // A stack's new names may not all fit at once. Those that did stay defined, so each try gets further.
    RETRY.run_and_reset(|| {
        let (mut written, mut with_room) = (None, 0);
        in_spare_lane(|lane| {
            with_room = lane.index as u32;
            if !must_announce(lane) {
                // SAFETY: passed on to the caller.
                written = unsafe { stacks::write_repeated(lane, &walk_start, start..end, sample) };
            }
            Some(())
        })?;
        if written.is_none() {
            sink::with_lane_masked(with_room, Room::Spare, |lane| written = in_lane(lane))?;
        }
        written.ok_or(NoLane::Full)
    })
}

pub(super) fn write_event(
    must_not_wait: bool,
    event: impl Fn(&mut Writer, Ring<'_>) -> Option<()>,
) -> Result<(), NoLane> {
    let write = || in_spare_lane(|lane| event(&mut lane.state.writer, lane.ring));
    if must_not_wait { write() } else { RETRY.run_and_reset(write) }
}
