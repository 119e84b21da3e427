//! Writing the events of allocations into lanes. They wait for room, but not for long.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_unwind::Registers;
use tickscope_wire::event::{self, Sample, Tags, ThreadKey};
use tickscope_wire::ring::{Ring, Writer};

use super::store::Allocation;
use crate::block::Block;
use crate::capture::WalkStart;
use crate::os::stack::TargetThread;
use crate::os::thread::Thread;
use crate::os::{agent, sys};
use crate::retry::BoundedRetry;
use crate::sink::{self, Lane, NoLane, Room};
use crate::stacks;

/// The start and the end of the code whose frames are left out of stacks.
static HIDDEN: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
pub(super) static RETRY: BoundedRetry = BoundedRetry::new();

/// Leaves the frames at these addresses out of allocations' stacks.
pub fn hide_frames_in(addresses: Range<u64>) {
    let [start, end] = &HIDDEN;
    start.store(addresses.start, Relaxed);
    end.store(addresses.end, Relaxed);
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
/// The registers are those of a frame of the calling thread that is still live.
pub(super) unsafe fn write_allocation(
    allocation: &Allocation<'_>,
    block: event::Block,
) -> Result<(), NoLane> {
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

pub(super) fn write_event(
    must_not_wait: bool,
    event: impl Fn(&mut Writer, Ring<'_>) -> Option<()>,
) -> Result<(), NoLane> {
    let (_, lane_number) = this_thread();
    let write =
        || sink::with_spare_room(lane_number, usize::MAX, |lane| event(&mut lane.state.writer, lane.ring));
    if must_not_wait { write() } else { RETRY.run_and_reset(write) }
}
