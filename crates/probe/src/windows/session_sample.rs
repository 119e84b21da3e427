//! Sampling a thread for a session: suspending it, and writing its stack into the sink.

use core::ffi::CStr;
use std::sync::OnceLock;

use tickscope_unwind::arch::PC;
use tickscope_wire::Counter;
use tickscope_wire::event::{self, Sample, Source, ThreadKey};

use super::suspend::ThreadHandle;
use super::{ntdll, sys};
use crate::capture::Origin;
use crate::sink::{self, Lane, MAX_SHARE, NoLane, Room};
use crate::stacks;

/// A thread's name is read at samples 1, 2, 4 and so on, and then at this interval.
const NAME_EVERY: u32 = 256;

/// The system calls in which a thread sleeps.
/// Wine does not tell a thread's state, and on Windows that can change before the thread has stopped.
const WAITS: [&CStr; 9] = [
    c"NtDelayExecution",
    c"NtRemoveIoCompletion",
    c"NtRemoveIoCompletionEx",
    c"NtSignalAndWaitForSingleObject",
    c"NtWaitForAlertByThreadId",
    c"NtWaitForKeyedEvent",
    c"NtWaitForMultipleObjects",
    c"NtWaitForSingleObject",
    c"NtWaitForWorkViaWorkerFactory",
];
const STUB_BYTES: u64 = 32;

static WAIT_STUBS: OnceLock<[u64; WAITS.len()]> = OnceLock::new();

pub(super) fn learn_waits() {
    WAIT_STUBS.get_or_init(|| WAITS.map(|name| ntdll::export(c"ntdll.dll", name)));
}

fn is_in_a_wait(origin: &Origin<'_>) -> bool {
    let pc = origin.registers.get(PC).unwrap_or(0);
    WAIT_STUBS.get().is_some_and(|stubs| stubs.iter().any(|&stub| pc.wrapping_sub(stub) < STUB_BYTES))
}

/// What a session remembers from one sample of a thread to the next.
#[derive(Default)]
pub struct SessionState {
    /// The CPU clock that the last sample carried, and when that was taken.
    last_reading: Option<(u64, u64)>,
    samples: u32,
    /// The sink that has been told of the thread, and under what name.
    announced_to: u32,
    name: [u8; 16],
    last_cost_ns: u64,
    /// The thread is left alone until this time.
    rest_until: u64,
}

/// Writes one sample of another thread, unless that is throttled. Returns false if the thread is gone, or is the caller.
pub fn sample_for_session(thread: &mut ThreadHandle, key: ThreadKey, state: &mut SessionState) -> bool {
    if thread.tid == sys::tid() || !thread.is_alive() {
        return false;
    }
    if sys::now_ns() < state.rest_until {
        sink::count(Counter::SkippedThrottled, 1);
        return true;
    }
    state.samples = state.samples.wrapping_add(1);
    let is_name_due = state.samples.is_power_of_two() || state.samples.is_multiple_of(NAME_EVERY);
    let name = if is_name_due { sys::name_of(thread.handle()) } else { state.name };
    let mut weight_ns = thread.cpu_ns().unwrap_or(0);
    let was_waiting = thread.is_waiting() == Some(true);
    let began = sys::now_ns();
    // A clock that moves only at kernel ticks would give all the time to the samples just after them. No thread runs
    // faster than time.
    if let Some((last_ns, at_ns)) = state.last_reading {
        weight_ns = weight_ns.min(last_ns.wrapping_add(began.wrapping_sub(at_ns)));
    }
    state.last_reading = Some((weight_ns, began));

    let mut written = Ok(Some(()));
    let mut cost_ns = 0;
    // The lane is taken first, so that the thread is suspended only for the walk.
    let in_lane = |lane: &mut Lane<'_>| {
        let announcement = event::Thread { key, time_ns: began, name, wants_timer: true };
        if (state.announced_to != lane.sink_serial || state.name != name)
            && announcement.write(&mut lane.state.writer, lane.ring).is_some()
        {
            state.announced_to = lane.sink_serial;
            state.name = name;
        }
        written = thread.while_suspended(|origin| {
            let source = if was_waiting || is_in_a_wait(origin) { Source::Asleep } else { Source::Awake };
            let tags = origin.thread.context().tags();
            let sample =
                Sample { time_ns: sys::now_ns(), weight_ns, thread: key, source, tags, ..Sample::default() };
            // The cost that is reported includes the suspending. That is mostly waiting, so the throttle goes by the walk.
            let measure = |stopped: u64| {
                let now = sys::now_ns();
                cost_ns = now.saturating_sub(stopped);
                now.saturating_sub(began).try_into().unwrap_or(u32::MAX)
            };
            // SAFETY: the thread is suspended at those registers.
            unsafe { stacks::write(lane, origin, 0..0, sample, measure) }
        });
    };
    match (sink::with_lane_masked_from(0, Room::Any, in_lane), written) {
        (Err(NoLane::Busy), _) => sink::count(Counter::LostLanesBusy, 1),
        (Err(NoLane::Full), _) | (_, Ok(None)) => sink::count(Counter::LostRingFull, 1),
        _ => {}
    }
    // The lesser of two costs rarely holds time spent preempted.
    let lesser_cost_ns = cost_ns.min(core::mem::replace(&mut state.last_cost_ns, cost_ns));
    state.rest_until = began.saturating_add(lesser_cost_ns.saturating_mul(MAX_SHARE));
    true
}
