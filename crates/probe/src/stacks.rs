//! Walking a stack into a lane, for samples of time and of allocations.

use core::cell::Cell;
use core::ops::Range;

use tickscope_unwind::{Follower, Walk};
use tickscope_wire::event::{Sample, WalkEnd};
use tickscope_wire::ring::Writer;

use crate::announce::ModuleAnnouncer;
use crate::capture::{self, WalkStart};
use crate::interpreters::{self, LaneSample};
use crate::os::modules::ModuleFinder;
use crate::sink::{self, Lane};

/// Every so many samples a lane repeats no frames, so that a reader that lost its place finds it again.
const WHOLE_STACK_EVERY: u32 = 256;

/// Moves the frames that are not hidden to the front, and returns how many they are.
fn remove_hidden(frames: &mut [u64], hidden: &Range<u64>) -> usize {
    let frames = Cell::from_mut(frames).as_slice_of_cells();
    let shown = frames.iter().map(Cell::get).filter(|frame| !hidden.contains(frame));
    let mut count = 0_usize;
    for (frame, place) in shown.zip(frames) {
        place.set(frame);
        count = count.wrapping_add(1);
    }
    count
}

/// How many outermost frames two stacks share. It compares eight at a time, and then the rest one by one.
#[inline]
fn common_ending(new: &[u64], old: &[u64]) -> usize {
    let differ = |(new, old): (&[u64; 8], &[u64; 8])| {
        new.iter().zip(old).fold(0, |bits, (new, old)| bits | new ^ old) != 0
    };
    let eights = new.as_rchunks().1.iter().rev().zip(old.as_rchunks().1.iter().rev());
    let known = eights.take_while(|&pair| !differ(pair)).count().wrapping_mul(8);
    let rest = new.iter().rev().skip(known).zip(old.iter().rev().skip(known));
    known.wrapping_add(rest.take_while(|(new, old)| new == old).count())
}

/// Writes `sample` with its stack filled in, less the frames in `hidden`.
/// `cost_ns` is given the time at which the sample began.
///
/// # Safety
///
/// As for [`capture::walk`].
#[inline]
pub(crate) unsafe fn write(
    lane: &mut Lane<'_>,
    walk_start: &WalkStart<'_>,
    hidden: Range<u64>,
    mut sample: Sample<'_>,
    cost_ns: impl FnOnce(u64) -> u32,
) -> Option<()> {
    let Lane { ring, state, .. } = lane;
    let [first, second] = &mut lane.frames;
    let frames = if state.last_in_second { first } else { second };
    let mut valid_ns = Some(sample.time_ns);
    let mut walk = |follower: Option<&mut dyn Follower>, writer: &mut Writer, frames: &mut [u64]| {
        let announcer = ModuleAnnouncer {
            lane: Some((writer, *ring)),
            arena: Some(&lane.arena),
            sink_serial: lane.sink_serial,
            began_ns: sample.time_ns,
            valid_ns,
        };
        let mut modules = ModuleFinder::new(announcer, walk_start.pc());
        let can_repeat = follower.is_none() && sample.block.is_some();
        // SAFETY: passed on to the caller.
        let walked = unsafe {
            capture::walk(walk_start, &mut modules, lane.copy_buffer, Some(lane.trail), follower, frames)
        };
        if let (true, WalkEnd::Root, Some(repeats)) = (can_repeat, walked.end, &mut lane.repeats)
            && modules.announcer.valid_ns.is_some()
        {
            // SAFETY: that walk has just been made.
            unsafe {
                repeats.learn(walk_start, frames.get(..walked.depth).unwrap_or_default(), &mut modules)
            };
        }
        valid_ns = modules.announcer.valid_ns;
        walked
    };
    let walked = if sink::isolates_only() && sample.tags.isolate == 0 {
        Walk { depth: 0, end: WalkEnd::Root, rule_misses: 0 }
    } else if let Some(hook) = interpreters::hook(lane.arena)
        && !walk_start.thread.context().names_own_frames()
    {
        let sample = LaneSample {
            lane: lane.index,
            arena: lane.arena,
            ring: *ring,
            writer: &mut state.writer,
            thread: sample.thread,
            tags: &mut sample.tags,
            registers: walk_start.registers,
            frames,
        };
        // SAFETY: only the agent sets a hook, and there each thread samples itself in a lane, with signals blocked.
        unsafe { (hook.walk)(sample, &mut walk) }?
    } else {
        walk(None, &mut state.writer, frames)
    };
    let began_ns = core::mem::replace(&mut sample.time_ns, valid_ns?);
    publish(lane, walked, hidden, sample, || cost_ns(began_ns))
}

/// Writes an allocation's `sample`, if its stack is among the lane's repeats. Signals need not be blocked.
///
/// # Safety
///
/// The registers are those of a live frame of the calling thread.
#[inline]
pub(crate) unsafe fn write_repeated(
    lane: &mut Lane<'_>,
    walk_start: &WalkStart<'_>,
    hidden: Range<u64>,
    sample: Sample<'_>,
) -> Option<()> {
    if sink::isolates_only() || interpreters::hook(lane.arena).is_some() {
        return None;
    }
    // SAFETY: passed on to the caller.
    let found = unsafe { lane.repeats.as_ref()?.find(walk_start) }?;
    let [first, second] = &mut lane.frames;
    if lane.state.last_in_second { first } else { second }.get_mut(..found.len())?.copy_from_slice(found);
    let walked = Walk { depth: found.len(), end: WalkEnd::Root, rule_misses: 0 };
    publish(lane, walked, hidden, sample, || 0)
}

/// Writes a sample whose frames are in the lane's spare buffer.
#[inline]
fn publish(
    Lane { ring, state, frames: [first, second], .. }: &mut Lane<'_>,
    mut walked: Walk,
    hidden: Range<u64>,
    sample: Sample<'_>,
    cost_ns: impl FnOnce() -> u32,
) -> Option<()> {
    let (frames, last) = if state.last_in_second { (first, second) } else { (second, first) };
    if !hidden.is_empty() {
        walked.depth = remove_hidden(frames.get_mut(..walked.depth)?, &hidden);
    }
    let frames = frames.get(..walked.depth)?;
    let comparable = if state.samples.is_multiple_of(WHOLE_STACK_EVERY) { 0 } else { state.last_depth };
    let last = last.get(..comparable).unwrap_or_default();
    let shared = common_ending(frames, last);
    let whole = Sample {
        end: walked.end,
        shared_frames: shared as u32,
        new_frames: frames.get(..frames.len().wrapping_sub(shared))?,
        rule_misses: walked.rule_misses,
        ..sample
    };
    whole.write(&mut state.writer, *ring, cost_ns)?;
    state.last_in_second = !state.last_in_second;
    state.last_depth = walked.depth;
    state.samples = state.samples.wrapping_add(1);
    Some(())
}
