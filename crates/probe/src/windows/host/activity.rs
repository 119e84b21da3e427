//! Telling whether a thread is asleep, and sampling it for a session.

use std::ffi::CStr;
use std::sync::OnceLock;

use tickscope_unwind::arch::PC;
use tickscope_wire::Counter;
use tickscope_wire::event::{self, Sample, Source, ThreadKey};

use super::super::suspend::Opened;
use super::super::{clocks, ntdll, sys};
use super::Mark;
use crate::capture::Origin;
use crate::sink::{self, Lane, MAX_SHARE, NoLane, Room};
use crate::stacks;

/// A thread's name is read at samples 1, 2, 4 and so on, and then at this interval.
const NAME_EVERY: u32 = 256;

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

pub struct Activity {
    thread: Option<Opened>,
    key: ThreadKey,
    /// Its clock as it was last seen, and when that last moved.
    seen: (Option<u64>, u64),
    /// Its clock as the last sample gave it, and when.
    given: Option<(u64, u64)>,
    samples: u32,
    /// The sink that has been told of the thread, and under what name.
    known_to: (u32, [u8; 16]),
    last_cost_ns: u64,
    /// It is left alone until this time.
    rest_until: u64,
}

impl Activity {
    pub fn new(_pid: u32, _tid: u32, key: ThreadKey) -> Self {
        Self {
            thread: super::open(key),
            key,
            seen: (None, 0),
            given: None,
            samples: 0,
            known_to: (0, [0; 16]),
            last_cost_ns: 0,
            rest_until: 0,
        }
    }

    /// The scheduler's word.
    fn is_waiting(thread: &Opened) -> Option<bool> {
        const WAITING: u32 = 5;
        let mut words = [0; 10];
        ntdll::query_thread(thread.handle(), ntdll::SCHEDULING, &mut words)?;
        let [.., switches_and_state, _] = words;
        Some((switches_and_state >> 32) as u32 == WAITING)
    }

    /// Whether it is running or ready to run, or failing that whether its clock has lately moved.
    pub fn is_awake(&mut self) -> Option<bool> {
        // One that has ended has to be tried, for the interrupter to learn of that.
        let thread = self.thread.as_ref().filter(|thread| thread.is_alive())?;
        Self::is_waiting(thread).map(|is_waiting| !is_waiting).or_else(|| {
            let (cpu_ns, now_ns) = (clocks::of_thread(thread.handle()), sys::now_ns());
            self.seen = if cpu_ns == self.seen.0 { self.seen } else { (cpu_ns, now_ns) };
            Some(now_ns - self.seen.1 < 2 * sys::kernel_tick_ns())
        })
    }

    pub fn turns(&mut self) -> Option<u64> {
        None
    }

    /// Suspending a sleeper moves its clock, so nothing shows that it has slept on.
    pub fn mark(&mut self) -> Option<Mark> {
        None
    }

    pub fn blocks(&self, _signal: i32) -> bool {
        false
    }

    /// Takes a sample. Returns false if the thread is gone.
    pub fn interrupt(&mut self, _signal: i32, _value: u64) -> bool {
        let Some(thread) =
            self.thread.as_mut().filter(|thread| thread.tid != sys::tid() && thread.is_alive())
        else {
            return false;
        };
        if sys::now_ns() < self.rest_until {
            sink::count(Counter::SkippedThrottled, 1);
            return true;
        }
        self.samples = self.samples.wrapping_add(1);
        let is_name_due = self.samples.is_power_of_two() || self.samples.is_multiple_of(NAME_EVERY);
        let (key, name) =
            (self.key, if is_name_due { sys::name_of(thread.handle()) } else { self.known_to.1 });
        let (cpu_ns, was_waiting) =
            (clocks::of_thread(thread.handle()).unwrap_or(0), Self::is_waiting(thread) == Some(true));
        let (mut written, mut cost_ns, began) = (Ok(Some(())), 0, sys::now_ns());
        // A clock that moves only at ticks would give all the time to the samples just after them. No thread runs faster than time.
        let weight_ns = self.given.map_or(cpu_ns, |(given_ns, at_ns)| cpu_ns.min(given_ns + (began - at_ns)));
        self.given = Some((weight_ns, began));
        // The lane is taken first, so that the thread is suspended only for the walk.
        let in_lane = |lane: &mut Lane<'_>| {
            let introduction = event::Thread { key, time_ns: began, name, wants_timer: true };
            if self.known_to != (lane.sink_serial, name)
                && introduction.write(&mut lane.state.writer, lane.ring).is_some()
            {
                self.known_to = (lane.sink_serial, name);
            }
            written = thread.while_suspended(|origin| {
                let source = if was_waiting || is_in_a_wait(origin) { Source::Asleep } else { Source::Awake };
                let tags = origin.thread.context().tags();
                let sample = Sample {
                    time_ns: sys::now_ns(),
                    weight_ns,
                    thread: key,
                    source,
                    tags,
                    ..Sample::default()
                };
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
        self.rest_until = began + cost_ns.min(std::mem::replace(&mut self.last_cost_ns, cost_ns)) * MAX_SHARE;
        true
    }
}
