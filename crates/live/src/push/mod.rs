//! This module pushes profiles to Pyroscope. One thread cuts a profile at each interval, and another sends them, so a
//! slow server delays nothing but the queue.

mod client;
mod queue;
mod remedies;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tickscope_analysis::metric::Metric;
use tickscope_export::pprof::Limits;
use tickscope_recorder::Tap;

use self::client::Refusal;
pub use self::client::{Client, Destination};
pub use self::queue::Counts;
use self::queue::Queue;
use crate::program::{Program, Status};
use crate::threads::{Monitor, repeat};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long stopping waits for the last profiles to be made, and then for the queue to be sent.
const TIME_TO_CUT: Duration = Duration::from_secs(20);
const TIME_TO_FLUSH: Duration = Duration::from_secs(3);

#[derive(Default)]
struct State {
    queue: Queue,
    is_stopping: bool,
    /// The last profile has been made.
    has_cut_all: bool,
    /// Stopping has ended, so nothing more is queued.
    is_given_up: bool,
}

/// Pushing stops when this is dropped.
pub struct Pusher {
    state: Arc<Monitor<State>>,
    pid: u32,
}

/// The thread that makes a profile of each interval, and queues it.
struct Cutter {
    program: Arc<Program>,
    state: Arc<Monitor<State>>,
    time_tap: Option<Tap>,
    heap_tap: Option<Tap>,
    say: fn(&str),
    has_said_full: bool,
}

impl Drop for Cutter {
    fn drop(&mut self) {
        self.program.now(|feed, _| {
            for tap in [self.time_tap, self.heap_tap].into_iter().flatten() {
                feed.close(tap);
            }
        });
        self.state.change(|state| state.has_cut_all = true);
    }
}

impl Cutter {
    fn cut(&mut self) {
        let (time, heap) = self.program.now(|feed, now_ns| {
            let time = self.time_tap.and_then(|tap| feed.cut_time(tap, now_ns));
            let heap = self.heap_tap.and_then(|tap| feed.cut_heap(tap, now_ns));
            (time, heap)
        });
        let fold_runtime = !self.program.shows_runtime;
        let time =
            time.map(|samples| self.program.time_pprof(samples, None, Limits::PYROSCOPE, fold_runtime));
        let heap = heap.map(|state| {
            self.program
                .heap_pprof(state, Metric::LiveBytes, fold_runtime, |sums| sums.gzipped(Limits::PYROSCOPE))
        });
        for profile in [time, heap].into_iter().flatten() {
            let is_full = self.state.change(|state| match profile {
                Ok(profile) if profile.is_empty => false,
                Ok(profile) if !state.is_given_up => state.queue.add(profile),
                _ => {
                    state.queue.counts.dropped += 1;
                    false
                }
            });
            if is_full && !std::mem::replace(&mut self.has_said_full, true) {
                (self.say)(
                    "the queue of profiles to push is full, so the oldest are being dropped; check the server",
                );
            }
        }
    }
}

/// The thread that sends the queued profiles.
struct Sender {
    client: Client,
    state: Arc<Monitor<State>>,
    say: fn(&str),
    /// The pause after the next failure. It doubles at each.
    pause: Duration,
    /// The last attempt failed. The user is told of each outage only once.
    is_failing: bool,
}

impl Sender {
    /// Returns whether to go on.
    fn send_one(&mut self) -> bool {
        self.state
            .wait_for(Duration::from_secs(3600), |state| state.queue.counts.waiting > 0 || state.has_cut_all);
        let unix_ns = tickscope_recorder::unix_time_ns();
        let (profile, is_over) = self.state.change(|state| (state.queue.take(unix_ns), state.has_cut_all));
        let Some(profile) = profile else { return !is_over };
        match self.client.send(&profile) {
            Ok(()) => {
                self.is_failing = false;
                self.pause = FIRST_PAUSE;
                self.state.change(|state| state.queue.settle(true));
            }
            Err(refusal) => self.handle_refusal(&refusal),
        }
        true
    }

    /// Drops the profile, or puts it back and pauses.
    fn handle_refusal(&mut self, refusal: &Refusal) {
        // The user is told before the queue is emptied, after which the process can exit.
        if !self.is_failing {
            self.is_failing = true;
            let fate = if refusal.is_final { "The profile is dropped" } else { "Trying again" };
            (self.say)(&format!("cannot push to {}: {}. {fate}.", self.client.server, refusal.why));
        }
        if refusal.is_final {
            self.state.change(|state| state.queue.settle(false));
            return;
        }
        let was_stopping = self.state.change(|state| {
            state.queue.put_back(refusal.is_of_profile);
            state.is_stopping
        });
        // The jitter keeps a fleet from coming back all at once.
        let jittered = self.pause.mul_f64(0.75 + (RandomState::new().hash_one(0) % 500) as f64 / 1000.0);
        let pause = if was_stopping {
            4 * FIRST_PAUSE
        } else {
            jittered.max(refusal.retry_after.unwrap_or_default()).min(LONGEST_PAUSE)
        };
        self.pause = (2 * self.pause).min(LONGEST_PAUSE);
        self.state.wait_for(pause, |state| state.is_stopping != was_stopping || state.is_given_up);
    }
}

impl Pusher {
    /// `say` tells the user of trouble.
    pub fn start(program: &Arc<Program>, client: Client, say: fn(&str)) -> io::Result<Self> {
        let state = Arc::new(Monitor::<State>::default());
        let interval = client.interval;
        let (time_tap, heap_tap) = program.now(|feed, now_ns| {
            let time_tap = program.start.samples_time().then(|| feed.open_time(now_ns));
            let heap_tap = program.start.samples_heap().then(|| feed.open_heap(now_ns));
            (time_tap, heap_tap)
        });
        let mut cutter = Cutter {
            program: Arc::clone(program),
            state: Arc::clone(&state),
            time_tap,
            heap_tap,
            say,
            has_said_full: false,
        };
        let mut sender =
            Sender { client, state: Arc::clone(&state), say, pause: FIRST_PAUSE, is_failing: false };
        let mut due = Instant::now() + interval;
        let mut is_last = false;
        repeat("tickscope-push", program.own_work, move || sender.send_one())?;
        repeat("tickscope-push", program.own_work, move || {
            if is_last {
                return false;
            }
            let is_stopping = cutter
                .state
                .wait_for(due.saturating_duration_since(Instant::now()), |state| state.is_stopping);
            is_last = is_stopping || cutter.program.host.catch_up() == Status::Ended;
            due += interval;
            // After a stall, the next interval is a whole one.
            if due <= Instant::now() + interval / 2 {
                due = Instant::now() + interval;
            }
            cutter.cut();
            true
        })?;
        Ok(Self { state, pid: std::process::id() })
    }

    /// The counts are all zero in a forked child.
    pub fn counts(&self) -> Counts {
        if self.pid == std::process::id() {
            self.state.change(|state| state.queue.counts)
        } else {
            Counts::default()
        }
    }

    /// Sends the last, shorter interval. What the server does not take within a few seconds is dropped.
    pub fn stop(&self) -> Counts {
        if self.pid == std::process::id()
            && !self.state.change(|state| std::mem::replace(&mut state.is_stopping, true))
        {
            self.state.wait_for(TIME_TO_CUT, |state| state.has_cut_all);
            self.state.wait_for(TIME_TO_FLUSH, |state| state.queue.counts.waiting == 0);
            self.state.change(|state| {
                state.queue.drop_all();
                state.is_given_up = true;
            });
        }
        self.counts()
    }
}

impl Drop for Pusher {
    fn drop(&mut self) {
        self.stop();
    }
}
