//! Pushing to Pyroscope. One thread cuts a profile at each interval, and another sends them, so a slow server
//! delays nothing but the queue.

mod client;
mod queue;
mod remedies;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tickscope_analysis::model::Metric;
use tickscope_export::pprof::Limits;
use tickscope_recorder::Tap;

pub use self::client::{Client, Destination};
pub use self::queue::Counts;
use self::queue::Queue;
use crate::program::{Program, Status};
use crate::threads::{Latch, repeat};

/// Pyroscope's defaults. A sample's labels join those of its series.
const LIMITS: Limits = Limits { samples: 16_000, bytes: 4 << 20, depth: 1000, labels: 10, label_bytes: 1024 };
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// On stopping: for the last profiles to be made, and then for what waits to be sent.
const TIME_TO_CUT: Duration = Duration::from_secs(20);
const TIME_TO_FLUSH: Duration = Duration::from_secs(3);

#[derive(Default)]
struct State {
    queue: Queue,
    is_stopping: bool,
    has_cut_all: bool,
    is_given_up: bool,
}

/// It stops when it is dropped.
pub struct Pusher {
    state: Arc<Latch<State>>,
    pid: u32,
}

struct Cutter {
    program: Arc<Program>,
    state: Arc<Latch<State>>,
    of_time: Option<Tap>,
    of_heap: Option<Tap>,
    say: fn(&str),
    has_said_full: bool,
}

impl Drop for Cutter {
    fn drop(&mut self) {
        self.program
            .now(|feed, _| self.of_time.into_iter().chain(self.of_heap).for_each(|tap| feed.close(tap)));
        self.state.change(|state| state.has_cut_all = true);
    }
}

impl Cutter {
    fn cut(&mut self) {
        let (of_time, of_heap) = self.program.now(|feed, now_ns| {
            (
                self.of_time.and_then(|tap| feed.cut_time(tap, now_ns)),
                self.of_heap.and_then(|tap| feed.cut_heap(tap, now_ns)),
            )
        });
        let of_time = of_time.map(|unnamed| self.program.pack_time(unnamed, LIMITS));
        let of_heap = of_heap.map(|state| self.program.pack_heap(state, Metric::LiveBytes, LIMITS));
        for packed in of_time.into_iter().chain(of_heap) {
            let is_full = self.state.change(|state| match packed {
                Ok(packed) if packed.is_empty => false,
                Ok(packed) if !state.is_given_up => state.queue.add(packed),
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

struct Sender {
    client: Client,
    state: Arc<Latch<State>>,
    say: fn(&str),
    pause: Duration,
    /// An outage is told of once.
    is_failing: bool,
}

impl Sender {
    /// Returns whether to go on.
    fn send_one(&mut self) -> bool {
        self.state
            .wait_for(Duration::from_secs(3600), |state| state.queue.counts.waiting > 0 || state.has_cut_all);
        let unix_ns = std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as u64);
        let (profile, is_over) = self.state.change(|state| (state.queue.take(unix_ns), state.has_cut_all));
        let Some(profile) = profile else { return !is_over };
        let refusal = self.client.send(&profile).err();
        let is_retried = refusal.as_ref().is_some_and(|refusal| !refusal.is_final);
        let was_failing = std::mem::replace(&mut self.is_failing, refusal.is_some());
        // Before the queue is emptied, after which the process can exit.
        if let Some(refusal) = refusal.as_ref().filter(|_| !was_failing) {
            let fate = if is_retried { "Trying again" } else { "The profile is dropped" };
            (self.say)(&format!("cannot push to {}: {}. {fate}.", self.client.server, refusal.why));
        }
        let was_stopping = self.state.change(|state| {
            match &refusal {
                Some(refusal) if is_retried => state.queue.put_back(refusal.is_of_profile),
                _ => state.queue.settle(refusal.is_none()),
            }
            state.is_stopping
        });
        let Some(refusal) = refusal else {
            self.pause = FIRST_PAUSE;
            return true;
        };
        if is_retried {
            // Spread out, so that a fleet does not come back all at once.
            let spread = self.pause.mul_f64(0.75 + (RandomState::new().hash_one(0) % 500) as f64 / 1000.0);
            let pause = if was_stopping {
                4 * FIRST_PAUSE
            } else {
                spread.max(refusal.retry_after.unwrap_or_default()).min(LONGEST_PAUSE)
            };
            self.pause = (2 * self.pause).min(LONGEST_PAUSE);
            self.state.wait_for(pause, |state| state.is_stopping != was_stopping || state.is_given_up);
        }
        true
    }
}

impl Pusher {
    /// `say` tells the user of trouble.
    pub fn start(program: &Arc<Program>, client: Client, say: fn(&str)) -> io::Result<Self> {
        let (state, start, interval) = (Arc::new(Latch::<State>::default()), &program.start, client.interval);
        let (of_time, of_heap) = program.now(|feed, now_ns| {
            (
                start.samples_time().then(|| feed.open_time(now_ns)),
                start.samples_heap().then(|| feed.open_heap(now_ns)),
            )
        });
        let mut cutter = Cutter {
            program: Arc::clone(program),
            state: Arc::clone(&state),
            of_time,
            of_heap,
            say,
            has_said_full: false,
        };
        let mut sender =
            Sender { client, state: Arc::clone(&state), say, pause: FIRST_PAUSE, is_failing: false };
        let (mut due, mut is_last) = (Instant::now() + interval, false);
        repeat("tickscope-push", program.own_work, move || sender.send_one())?;
        repeat("tickscope-push", program.own_work, move || {
            if is_last {
                return false;
            }
            let is_stopping = cutter
                .state
                .wait_for(due.saturating_duration_since(Instant::now()), |state| state.is_stopping);
            is_last = is_stopping || cutter.program.host.catch_up() == Status::Ended;
            // After a stall, the next interval is a whole one.
            due = Some(due + interval)
                .filter(|&next| next > Instant::now() + interval / 2)
                .unwrap_or(Instant::now() + interval);
            cutter.cut();
            true
        })?;
        Ok(Self { state, pid: std::process::id() })
    }

    /// All zero in a forked child.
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
