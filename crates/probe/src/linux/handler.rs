//! Taking a sample. Everything here runs with all signals blocked.

use core::num::NonZeroU32;

use tickscope_unwind::walk;
use tickscope_wire::Counter;
use tickscope_wire::event::{self, Sample, Source};

use super::memory::StackMemory;
use super::modules::{Finder, RULES};
use super::sink::{self, Lane, NoLane};
use super::thread::{Own, Thread};
use super::{arch, sys, timer};
use crate::meter::Reading;

/// A tick this soon after a perf signal began can have landed in that signal's delivery.
const ECHO_NS: u64 = 25_000;
/// Every so many samples a lane repeats no frames, so that a reader that lost its place finds it again.
const WHOLE_STACK_EVERY: u32 = 256;
/// A thread's name is read at ticks 1, 2, 4 and so on, and then at this interval.
const NAME_EVERY: u32 = 64;

/// Handles a tick of `timer`'s, or a perf signal if there is none.
///
/// # Safety
///
/// The caller is our signal handler, and `context` is its own.
#[inline]
pub(crate) unsafe fn sample(timer: Option<&'static Thread>, context: &mut libc::ucontext_t) {
    // SAFETY: passed on to the caller.
    if !sink::is_sampling() || timer.is_some_and(|thread| !unsafe { thread.claim_tick(context) }) {
        return;
    }
    let began = sys::now_ns();
    let Some(thread) = Thread::current() else { return };
    // SAFETY: this is the handler, on the attached thread.
    let Some(own) = (unsafe { thread.own(began) }) else { return };

    // System calls come before the lane is taken, because the thread is often preempted in them.
    let mut name = own.name;
    let reading = if timer.is_some() {
        own.ticks = own.ticks.wrapping_add(1);
        if own.ticks.is_power_of_two() || own.ticks.is_multiple_of(NAME_EVERY) {
            name = sys::thread_name();
        }
        let Ok(clocks) = timer::read_clocks(0) else { return };
        own.meter.on_tick(clocks, has_not_run_since_perf(own, context, began))
    } else {
        (own.perf_context, own.perf_time) = (arch::context_digest(context), began);
        own.meter.on_perf()
    };

    let home = own.lane.get_or_insert_with(|| NonZeroU32::MIN.saturating_add(sink::next_home_lane())).get();
    let in_lane = |lane: &mut Lane<'_>| {
        announce(thread, own, name, began, lane);
        count_skips(&reading, lane);
        match reading.charge {
            Some(charge) => record(thread, own, context, began, charge, lane),
            None => lane.arena.count(Counter::HandlerNs, sys::now_ns().saturating_sub(began)),
        }
    };
    // SAFETY: the handler runs with all signals blocked.
    match (unsafe { sink::with_lane(home.wrapping_sub(1), in_lane) }, reading.charge) {
        (Err(NoLane::Stopped), _) if sink::is_sampling() => thread.disarm(),
        (Err(why @ (NoLane::Full | NoLane::Busy)), Some((weight_ns, _))) => {
            sink::count(if why == NoLane::Full { Counter::LostRingFull } else { Counter::LostLanesBusy }, 1);
            sink::count(Counter::LostNs, weight_ns);
        }
        _ => {}
    }
}

fn has_not_run_since_perf(own: &Own, context: &libc::ucontext_t, now: u64) -> bool {
    // A loop of system calls comes back with the same registers, so there only the time can tell.
    own.perf_context == arch::context_digest(context)
        && (!arch::is_system_call_return(context) || now.saturating_sub(own.perf_time) < ECHO_NS)
}

#[inline]
fn count_skips(reading: &Reading, lane: &Lane<'_>) {
    let skips = [
        (Counter::BlockedNs, reading.blocked_ns),
        (Counter::SkippedEcho, reading.echo.into()),
        (Counter::SkippedThrottled, reading.throttled.into()),
    ];
    for (counter, amount) in skips {
        if amount > 0 {
            lane.arena.count(counter, amount);
        }
    }
}

#[inline]
fn announce(thread: &Thread, own: &mut Own, name: [u8; 16], time_ns: u64, lane: &mut Lane<'_>) {
    if (own.known_to != lane.sink_serial || own.name != name)
        && (event::Thread { key: thread.key(), time_ns, name })
            .write(&mut lane.state.writer, lane.ring)
            .is_some()
    {
        (own.known_to, own.name) = (lane.sink_serial, name);
    }
}

/// For a thread that is exiting, and may have been renamed since its last tick.
pub(crate) fn announce_last_name(key: event::ThreadKey, own: &Own) {
    if own.ticks == 0 {
        return;
    }
    let name = sys::thread_name();
    if name != own.name {
        let renamed = event::Thread { key, time_ns: sys::now_ns(), name };
        sink::with_lane_masked(|lane| _ = renamed.write(&mut lane.state.writer, lane.ring));
    }
}

#[inline]
fn record(
    thread: &Thread,
    own: &mut Own,
    context: &libc::ucontext_t,
    began: u64,
    (weight_ns, source): (u64, Source),
    lane: &mut Lane<'_>,
) {
    let Lane { arena, ring, state, .. } = lane;
    let [first, second] = &mut lane.frames;
    let (frames, last) = if state.last_in_second { (first, second) } else { (second, first) };

    let mut memory = StackMemory::new(&mut own.stack, arch::stack_pointer(context), lane.page);
    let mut modules = Finder::new(&mut state.writer, *ring, lane.sink_serial, began);
    let walked = walk(&arch::registers(context), &mut memory, &mut modules, &RULES, frames);
    let time_ns = modules.finish();

    let frames = frames.get(..walked.depth).unwrap_or_default();
    let comparable = if state.samples.is_multiple_of(WHOLE_STACK_EVERY) { 0 } else { state.last_depth };
    let last = last.get(..comparable).unwrap_or_default();
    let shared = frames.iter().rev().zip(last.iter().rev()).take_while(|(new, old)| new == old).count();

    let mut cost_ns = 0;
    let written = time_ns.and_then(|time_ns| {
        let sample = Sample {
            time_ns,
            weight_ns,
            thread: thread.key(),
            source,
            end: walked.end,
            shared_frames: shared as u32,
            new_frames: frames.get(..frames.len().wrapping_sub(shared))?,
            rule_misses: walked.rule_misses,
        };
        sample.write(&mut state.writer, *ring, || {
            cost_ns = sys::now_ns().saturating_sub(began);
            cost_ns.try_into().unwrap_or(u32::MAX)
        })
    });
    if written.is_none() {
        arena.count(Counter::LostRingFull, 1);
        return arena.count(Counter::LostNs, weight_ns);
    }
    state.last_in_second = !state.last_in_second;
    state.last_depth = walked.depth;
    state.samples = state.samples.wrapping_add(1);
    // Time spent preempted, or in a page fault, says nothing about the next walk. The lesser of two costs rarely holds any.
    own.meter.spent(cost_ns.min(core::mem::replace(&mut own.last_cost_ns, cost_ns)));
}
