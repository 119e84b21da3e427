//! Taking a sample. Everything here runs with all signals blocked.

use core::sync::atomic::Ordering::Relaxed;

use tickscope_wire::Counter;
use tickscope_wire::event::{self, Sample, Source};

use super::meter::Reading;
use super::thread::{Own, Thread};
use super::{Walked, abi, sys, timer};
use crate::capture::Origin;
use crate::sink::{self, Lane, MAX_SHARE, NoLane, Room};
use crate::{link, stacks};

/// A tick this soon after a perf signal began can have landed in that signal's delivery.
const ECHO_NS: u64 = 25_000;
/// A thread's name is read at ticks 1, 2, 4 and so on, and then at this interval.
const NAME_EVERY: u32 = 64;

/// Why one of our signals came. A record is that of the thread that it was meant for.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    Perf,
    SampleHeader(&'static Thread),
    Interrupt(Option<&'static Thread>),
    Request,
}

/// # Safety
///
/// The caller is our signal handler, and `context` is its own.
#[inline]
pub(crate) unsafe fn sample(cause: Cause, context: &mut libc::ucontext_t) {
    let is_due = sink::is_sampling()
        && match cause {
            // SAFETY: passed on to the caller.
            Cause::SampleHeader(thread) | Cause::Interrupt(Some(thread)) => unsafe {
                thread.claim_tick(context)
            },
            Cause::Perf | Cause::Interrupt(None) => true,
            Cause::Request => false,
        };
    // A signal can outlive the settings under which it was sent.
    if !is_due || matches!(cause, Cause::Interrupt(_)) != sink::uses_interrupter() {
        return;
    }
    let began = sys::now_ns();
    let Some(thread) = Thread::current() else { return };
    // SAFETY: this is the handler, on the attached thread.
    let Some(own) = (unsafe { thread.own(began) }) else { return };

    // System calls come before the lane is taken, because the thread is often preempted in them.
    let mut name = own.name;
    if !matches!(cause, Cause::Perf) {
        own.ticks = own.ticks.wrapping_add(1);
        if own.ticks.is_power_of_two() || own.ticks.is_multiple_of(NAME_EVERY) || own.known_to == 0 {
            name = sys::thread_name();
        }
    }
    let mut perf_switches = 0;
    let reading = match cause {
        Cause::SampleHeader(_) => {
            let Ok(clocks) = timer::read_clocks(0) else { return };
            let reading = own.meter.on_tick(clocks, has_not_run_since_perf(own, context, began));
            perf_switches = check_switches(own, clocks.exact);
            // That time went before there was a timer, in the kernel, in libc and in the agent. No stack stands for it.
            if thread.is_catching_up.load(Relaxed) { Reading::default() } else { reading }
        }
        Cause::Interrupt(_) if began < own.rest_until => Reading { throttled: true, ..Reading::default() },
        Cause::Interrupt(_) => {
            let source = if abi::was_waiting(context) { Source::Asleep } else { Source::Awake };
            Reading {
                charge: Some((sys::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0), source)),
                ..Reading::default()
            }
        }
        Cause::Perf | Cause::Request => {
            (own.perf_context, own.perf_time) = (abi::context_digest(context), began);
            own.perf_signals = own.perf_signals.wrapping_add(1);
            own.meter.on_perf()
        }
    };

    let in_lane = |lane: &mut Lane<'_>| {
        announce(thread, own, name, began, lane);
        count_skips(&reading, lane);
        if !matches!(cause, Cause::Perf) {
            announce_timer_choice(thread, own, began, lane);
            count_costs(own, perf_switches, lane);
        }
        match reading.charge {
            // SAFETY: the context is that of this handler.
            Some(charge) => unsafe { record(thread, own, context, began, charge, lane) },
            None => lane.arena.count(Counter::HandlerNs, sys::now_ns().saturating_sub(began)),
        }
    };
    // SAFETY: the handler runs with all signals blocked.
    match (unsafe { sink::with_lane(thread.home_lane(), Room::Any, in_lane) }, reading.charge) {
        (Err(NoLane::Stopped), _) if sink::is_sampling() => thread.disarm(),
        (Err(why @ (NoLane::Full | NoLane::Busy)), Some(charge)) => {
            sink::count(if why == NoLane::Full { Counter::LostRingFull } else { Counter::LostLanesBusy }, 1);
            sink::count(Counter::LostNs, lost_ns(charge));
        }
        _ => {}
    }
}

/// The interrupter gives a lost sample's time to the next.
fn lost_ns((weight_ns, source): (u64, Source)) -> u64 {
    if matches!(source, Source::Awake | Source::Asleep) { 0 } else { weight_ns }
}

fn has_not_run_since_perf(own: &Own, context: &libc::ucontext_t, now: u64) -> bool {
    // A loop of system calls comes back with the same registers, so there only the time can tell.
    own.perf_context == abi::context_digest(context)
        && (!abi::is_system_call_return(context) || now.saturating_sub(own.perf_time) < ECHO_NS)
}

/// Charges the thread's context switches to its budget, and returns how many of them a perf event made dearer.
fn check_switches(own: &mut Own, cpu_ns: u64) -> u64 {
    let Some(total) = sink::uses_perf().then(sys::context_switches).flatten() else { return 0 };
    let (switches, had_perf) = (own.budget.on_tick(total, cpu_ns), own.meter.is_perf_running());
    own.meter.set_ignores_perf(own.budget.is_exceeded());
    if had_perf { switches } else { 0 }
}

fn announce_timer_choice(thread: &Thread, own: &mut Own, time_ns: u64, lane: &mut Lane<'_>) {
    let choice = event::TimerChoice { thread: thread.key(), time_ns, wants_perf: !own.budget.is_exceeded() };
    if own.has_declined_perf == choice.wants_perf && choice.write(&mut lane.state.writer, lane.ring).is_some()
    {
        own.has_declined_perf = !choice.wants_perf;
    }
}

/// All threads share these counters, so perf's frequent signals are added only at a tick.
fn count_costs(own: &mut Own, perf_switches: u64, lane: &Lane<'_>) {
    lane.arena.count(Counter::OtherSignals, 1);
    lane.arena.count(Counter::PerfSignals, core::mem::take(&mut own.perf_signals).into());
    lane.arena.count(Counter::PerfSwitches, perf_switches);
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
        && (event::Thread { key: thread.key(), time_ns, name, wants_timer: true })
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
        announce_now(key, name);
    }
}

/// Not for the handler.
pub(crate) fn announce_now(key: event::ThreadKey, name: [u8; 16]) {
    let thread = event::Thread { key, time_ns: sys::now_ns(), name, wants_timer: true };
    sink::with_lane_masked(|lane| _ = thread.write(&mut lane.state.writer, lane.ring));
}

/// # Safety
///
/// `context` is that of a handler that is running on this thread.
#[inline]
unsafe fn record(
    thread: &Thread,
    own: &mut Own,
    context: &libc::ucontext_t,
    began: u64,
    (weight_ns, source): (u64, Source),
    lane: &mut Lane<'_>,
) {
    let tags = link::context().tags();
    let sample =
        Sample { time_ns: began, weight_ns, thread: thread.key(), source, tags, ..Sample::default() };
    let origin = Origin { thread: &Walked, registers: &abi::registers(context), skip: 0 };
    let mut cost_ns = 0;
    let measure = |began: u64| {
        cost_ns = sys::now_ns().saturating_sub(began);
        cost_ns.try_into().unwrap_or(u32::MAX)
    };
    // SAFETY: passed on to the caller.
    if unsafe { stacks::write(lane, &origin, 0..0, sample, measure) }.is_none() {
        lane.arena.count(Counter::LostRingFull, 1);
        return lane.arena.count(Counter::LostNs, lost_ns((weight_ns, source)));
    }
    // Time spent preempted, or in a page fault, says nothing about the next walk. The lesser of two costs rarely holds any.
    let cost_ns = cost_ns.min(core::mem::replace(&mut own.last_cost_ns, cost_ns));
    own.meter.spent(cost_ns);
    own.rest_until = began.saturating_add(cost_ns.saturating_mul(MAX_SHARE));
}
