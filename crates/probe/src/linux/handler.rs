//! Taking a sample for one of our signals: weighing it, and writing it into a lane. All signals are blocked meanwhile.

use core::sync::atomic::Ordering::Relaxed;

use tickscope_wire::Counter;
use tickscope_wire::event::{self, Sample, Source};

use super::handler_state::HandlerState;
use super::meter::{BeforeTick, Reading};
use super::signal::cause::Cause;
use super::stack::TargetThread;
use super::thread::Thread;
use super::{agent, sys, timer, ucontext};
use crate::capture::WalkStart;
use crate::sink::{self, Lane, MAX_SHARE, NoLane, Room};
use crate::stacks;

/// A kernel tick this soon after a perf signal began can have landed in that signal's delivery, and be its *echo*.
const ECHO_NS: u64 = 25_000;
/// A thread's name is read at signals 1, 2, 4 and so on, and then at this interval. Perf's signals do not count.
const NAME_EVERY: u32 = 64;
/// After a sample that took this long, the next is timed by the thread's CPU clock too, which takes two system calls.
const SLOW_SAMPLE_NS: u64 = 20_000;

/// # Safety
///
/// The caller is our signal handler, and `context` is its own.
#[inline]
pub(crate) unsafe fn sample(cause: Cause, context: &mut libc::ucontext_t) {
    if !sink::is_sampling() {
        return;
    }
    let is_due = match cause {
        // SAFETY: passed on to the caller.
        Cause::Timer(thread) | Cause::Interrupt(Some(thread)) => unsafe { thread.claim_signal(context) },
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
    let Some(state) = (unsafe { thread.handler_state(began) }) else { return };

    // System calls come before the lane is taken, because the thread is often preempted in them.
    let mut name = state.announcer.name;
    if !matches!(cause, Cause::Perf) {
        let count = state.other_signals.wrapping_add(1);
        state.other_signals = count;
        if count.is_power_of_two() || count.is_multiple_of(NAME_EVERY) || state.announcer.sink_serial == 0 {
            name = sys::thread_name();
        }
    }
    let mut perf_switches = 0;
    let reading = match cause {
        Cause::Timer(_) => {
            let Ok(clocks) = timer::read_clocks(0) else { return };
            let switches = count_switches(state, clocks.exact);
            let after_perf = has_not_run_since_perf(state, context, began);
            let reading = state.meter.on_tick(clocks, BeforeTick { after_perf, switches });
            if let Some(switches) = switches {
                // Only a perf event makes a switch dearer.
                perf_switches = if state.meter.is_perf_running() { switches } else { 0 };
                state.meter.set_ignores_perf(state.budget.is_exceeded());
            }
            // That time went before there was a timer, in the kernel, in libc and in the agent. No stack stands for it.
            if thread.is_catching_up.load(Relaxed) { Reading::default() } else { reading }
        }
        Cause::Interrupt(_) if began < state.rest_until => Reading { throttled: true, ..Reading::default() },
        Cause::Interrupt(_) => {
            let source = if ucontext::was_waiting(context) { Source::Asleep } else { Source::Awake };
            let cpu_ns = sys::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0);
            Reading { charge: Some((cpu_ns, source)), ..Reading::default() }
        }
        Cause::Perf | Cause::Request => {
            state.perf_context = ucontext::context_digest(context);
            state.perf_time = began;
            state.perf_signals = state.perf_signals.wrapping_add(1);
            state.meter.on_perf()
        }
    };

    let in_lane = |lane: &mut Lane<'_>| {
        state.announcer.update(thread.key(), name, began, lane);
        count_skips(&reading, lane);
        if !matches!(cause, Cause::Perf) {
            announce_timer_choice(thread, state, began, lane);
            count_costs(state, perf_switches, lane);
        }
        match reading.charge {
            // SAFETY: the context is that of this handler.
            Some(charge) => unsafe { record(thread, state, context, began, charge, lane) },
            None => lane.arena.count(Counter::HandlerNs, sys::now_ns().saturating_sub(began)),
        }
    };
    // SAFETY: the handler runs with all signals blocked.
    match (unsafe { sink::with_lane(thread.preferred_lane(), Room::Any, in_lane) }, reading.charge) {
        (Err(NoLane::Stopped), _) if sink::is_sampling() => thread.disarm(),
        (Err(why @ (NoLane::Full | NoLane::Busy)), Some(charge)) => {
            sink::count(if why == NoLane::Full { Counter::LostRingFull } else { Counter::LostLanesBusy }, 1);
            sink::count(Counter::LostNs, lost_ns(charge));
        }
        _ => {}
    }
}

/// The time that goes missing with a lost sample. The interrupter gives that time to the next sample.
fn lost_ns((weight_ns, source): (u64, Source)) -> u64 {
    if matches!(source, Source::Awake | Source::Asleep) { 0 } else { weight_ns }
}

fn has_not_run_since_perf(state: &HandlerState, context: &libc::ucontext_t, now: u64) -> bool {
    // A loop of system calls comes back with the same registers, so there only the time can tell.
    state.perf_context == ucontext::context_digest(context)
        && (!ucontext::is_system_call_return(context) || now.saturating_sub(state.perf_time) < ECHO_NS)
}

/// Charges the thread's context switches since its last tick to its budget, and returns them. Only perf needs that.
fn count_switches(state: &mut HandlerState, cpu_ns: u64) -> Option<u64> {
    if !sink::uses_perf() {
        return None;
    }
    Some(state.budget.on_tick(sys::context_switches()?, cpu_ns))
}

/// Tells the collector whether the thread wants a perf event, if that has changed.
fn announce_timer_choice(thread: &Thread, state: &mut HandlerState, time_ns: u64, lane: &mut Lane<'_>) {
    let wants_perf = !state.budget.is_exceeded();
    let choice = event::TimerChoice { thread: thread.key(), time_ns, wants_perf };
    if state.has_declined_perf == wants_perf && choice.write(&mut lane.state.writer, lane.ring).is_some() {
        state.has_declined_perf = !wants_perf;
    }
}

/// All threads share these counters, so perf's frequent signals are added only along with another signal.
fn count_costs(state: &mut HandlerState, perf_switches: u64, lane: &Lane<'_>) {
    lane.arena.count(Counter::OtherSignals, 1);
    lane.arena.count(Counter::PerfSignals, core::mem::take(&mut state.perf_signals).into());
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

/// Walks the interrupted stack into the lane.
///
/// # Safety
///
/// `context` is that of a handler that is running on this thread.
#[inline]
unsafe fn record(
    thread: &Thread,
    state: &mut HandlerState,
    context: &libc::ucontext_t,
    began: u64,
    (weight_ns, source): (u64, Source),
    lane: &mut Lane<'_>,
) {
    let tags = agent::context().tags();
    let sample =
        Sample { time_ns: began, weight_ns, thread: thread.key(), source, tags, ..Sample::default() };
    let walk_start = WalkStart { thread: &TargetThread, registers: &ucontext::registers(context), skip: 0 };
    // On crowded cores a slow sample is often preempted, and that time is no cost.
    let cpu_clock = || sys::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID).ok();
    let cpu_before = if state.last_cost_ns > SLOW_SAMPLE_NS { cpu_clock() } else { None };
    let cost_so_far = || {
        let elapsed_ns = sys::now_ns().saturating_sub(began);
        let used_ns = cpu_before.and_then(|before| cpu_clock()?.checked_sub(before));
        used_ns.map_or(elapsed_ns, |used_ns| used_ns.min(elapsed_ns))
    };
    let mut cost_ns = 0;
    let measure = |_| {
        cost_ns = cost_so_far();
        cost_ns.try_into().unwrap_or(u32::MAX)
    };
    // SAFETY: passed on to the caller.
    if unsafe { stacks::write(lane, &walk_start, 0..0, sample, measure) }.is_none() {
        lane.arena.count(Counter::LostRingFull, 1);
        lane.arena.count(Counter::LostNs, lost_ns((weight_ns, source)));
        cost_ns = cost_so_far();
        lane.arena.count(Counter::HandlerNs, cost_ns);
    }
    // Time spent preempted, or in a page fault, says nothing about the next walk. The lesser of two costs rarely holds any.
    let cost_ns = cost_ns.min(core::mem::replace(&mut state.last_cost_ns, cost_ns));
    state.meter.spent(cost_ns);
    state.rest_until = began.saturating_add(cost_ns.saturating_mul(MAX_SHARE));
}
