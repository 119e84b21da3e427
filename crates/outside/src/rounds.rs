//! Rounds, in which each thread is looked at: for wall time, for a dump, and where perf is refused.
//!
//! A round gives the time since the last to each thread that it finds asleep. Time on a processor comes from the samples of
//! CPU time, and time in the run queue from the scheduler's own total.

use rustc_hash::FxHashSet;
use tickscope_probe::sys;
use tickscope_wire::WaitState;

use crate::sampler::{Purpose, Sampler};
use crate::thread::{LastSleep, Rest, Scheduling};

/// A sleeper's time is written once in this long, or with many threads in this long for each.
pub const GATHERING_NS: u64 = 50_000_000;
const GATHERING_NS_PER_THREAD: u64 = 500_000;
/// Without perf a sleeper has to be asked whether it has woken. The time between two askings is this many 1024ths of its
/// sleep so far, or one for each thread if that is more.
const LEAST_SPACING: u64 = 16;
const MAX_UNREAD_ROUNDS: u64 = 32;

/// Waking costs us more than a round does. So once no thread has stirred for this long, rounds are this many periods apart.
const QUIET_NS: u64 = 500_000_000;
const QUIET_PERIODS: u64 = 4;
/// The pace changes only this often. One that followed each waking at once would favour what comes just after.
const PACE_NS: u64 = 100_000_000;
/// There are this many passes over all threads in the time for which a sleep is gathered.
const PASSES: u64 = 4;
/// Perf's record of a switch costs the program about 4 µs. Closer together than this, asking each thread is cheaper.
const MIN_NS_PER_SWITCH: u64 = 100_000;

#[derive(Default)]
pub struct Pace {
    stirred_ns: u64,
    chosen_ns: u64,
    is_quiet: bool,
    /// The threads that each round considers. The others are in long rests, and wait for a pass over all.
    pub watched: FxHashSet<u32>,
    passed_ns: u64,
    /// The context switches that perf has told of since they were last counted.
    pub switches: u64,
}

impl Sampler {
    /// The time until the next round.
    pub fn round_interval_ns(&self) -> u64 {
        // Stops for want of perf are spaced out by their rounds.
        let for_stops =
            if self.perf.is_err() && self.options.samples_running() { self.spacing.periods() } else { 1 };
        // Blame goes to samples that come just before a round, so the two must not keep step.
        let skew_ns = if self.options.locks { self.options.period_ns / 13 } else { 0 };
        skew_ns + self.options.period_ns * if self.pace.is_quiet { QUIET_PERIODS } else { for_stops }
    }

    pub fn needs_rounds(&self) -> bool {
        self.options.wall_clock || self.processes.values().any(|process| !process.has_perf)
    }

    /// Beside a probe, perf only tells of switches. It is given up for good once those are too many.
    pub fn limit_switches(&mut self, elapsed_ns: u64) {
        let switches = std::mem::take(&mut self.pace.switches);
        if self.options.samples_running() || switches * MIN_NS_PER_SWITCH <= elapsed_ns {
            return;
        }
        self.drain_perf();
        (self.perf, self.pace.switches) = (Err(0), 0);
        for process in self.processes.values_mut() {
            process.has_perf = false;
        }
        self.forget_scheduling();
    }

    /// For when we may have missed switches.
    pub fn forget_scheduling(&mut self) {
        for tid in Vec::from_iter(self.threads.keys().copied()) {
            self.end_rest(tid);
            self.threads.entry(tid).and_modify(|thread| {
                thread.scheduling = Scheduling::Unknown;
                thread.stalls.last_sample_ns = None;
                thread.steal.note_off_processor();
            });
        }
    }

    pub fn round(&mut self, now_ns: u64) {
        let count = self.threads.len() as u64;
        let gathering_ns = GATHERING_NS.max(count * GATHERING_NS_PER_THREAD);
        let is_at_lock = |rest: &Rest| {
            self.options.locks && (rest.wait.state == WaitState::Lock || rest.may_yet_show_lock())
        };
        let (mut to_visit, mut waiters, mut is_any_awake) = (Vec::new(), Vec::new(), false);
        let mut considered = Vec::from_iter(self.pace.watched.drain());
        if now_ns >= self.pace.passed_ns + gathering_ns / PASSES {
            (considered, self.pace.passed_ns) = (self.threads.keys().copied().collect(), now_ns);
        }
        for thread in considered.iter().filter_map(|tid| self.threads.get(tid)) {
            is_any_awake |= thread.wall.rest.is_none();
            let pause_ns = match &thread.wall.rest {
                None => 0,
                // Perf tells of its waking.
                Some(Rest { mark: None, .. }) => gathering_ns,
                Some(rest) if is_at_lock(rest) => 0,
                Some(rest) => {
                    (now_ns.saturating_sub(rest.since_ns) * count.max(LEAST_SPACING) / 1024).min(gathering_ns)
                }
            };
            if now_ns.saturating_sub(thread.wall.seen_ns) >= pause_ns {
                to_visit.push(thread.task.tid);
            }
            let may_wait = self.options.locks && thread.wall.rest.as_ref().is_none_or(is_at_lock);
            if may_wait {
                waiters.push(thread.task.tid);
            }
            if may_wait || pause_ns < gathering_ns {
                self.pace.watched.insert(thread.task.tid);
            }
        }
        if is_any_awake {
            self.pace.stirred_ns = now_ns;
        }
        if now_ns >= self.pace.chosen_ns + PACE_NS {
            (self.pace.chosen_ns, self.pace.is_quiet) = (now_ns, now_ns > self.pace.stirred_ns + QUIET_NS);
        }
        for tid in to_visit {
            self.visit(tid, now_ns, gathering_ns);
        }
        self.blame_holders(&waiters, now_ns);
        self.last_round_ns = now_ns;
    }

    fn visit(&mut self, tid: u32, now_ns: u64, gathering_ns: u64) -> Option<()> {
        let (options, last_round_ns, is_sampled) =
            (self.options, self.last_round_ns, self.is_sampled(tid, now_ns));
        let most_unread_ns = MAX_UNREAD_ROUNDS * self.round_interval_ns();
        let (thread, process) = self.parts(tid)?;
        let has_perf = process.has_perf;
        if !is_sampled || (has_perf && !options.wall_clock) {
            (thread.wall.seen_ns, thread.wall.unread.last_totals) = (now_ns, None);
            return None;
        }
        if let Some(Rest { mark, .. }) = thread.wall.rest {
            if mark.is_none() || mark == thread.activity.scheduler_totals() {
                thread.wall.rest_until(now_ns);
                return self.write_rest_if_over(tid, gathering_ns);
            }
            // It woke at some round that left it alone.
            thread.wall.rest_until(thread.wall.seen_ns.midpoint(last_round_ns));
            self.end_rest(tid);
            self.pace.stirred_ns = now_ns;
        }
        let thread = self.threads.get_mut(&tid)?;
        let elapsed_ns = now_ns.saturating_sub(std::mem::replace(&mut thread.wall.seen_ns, now_ns));
        let is_awake = match thread.scheduling {
            Scheduling::Running { .. } | Scheduling::Preempted if has_perf => true,
            _ => match thread.activity.state()? {
                // It has ended, and is listed until it is waited for.
                b'Z' | b'X' => return None,
                state => state == b'R',
            },
        };
        let totals = if options.wall_clock || !is_awake { thread.activity.scheduler_totals() } else { None };
        let mut asleep_ns = elapsed_ns;
        if options.wall_clock
            && let Some(totals) = totals
        {
            asleep_ns = thread.wall.unread.visit(elapsed_ns, totals, is_awake);
        }
        self.write_unread(tid, most_unread_ns);
        let thread = self.threads.get_mut(&tid)?;
        if !is_awake {
            if !has_perf
                && thread.traced.is_some()
                && let Some(totals) = totals
                && !matches!(thread.last_sleep, Some(LastSleep::Seen { totals: last, .. }) if last == totals)
            {
                thread.last_sleep = Some(LastSleep::Seen { since_ns: sys::now_ns(), totals });
            }
            if options.wall_clock && self.sample_sleeper(tid, has_perf, totals, asleep_ns).is_none() {
                self.threads.get_mut(&tid)?.wall.unread.add_failed_read(asleep_ns);
            }
            // Reading many sleepers takes a while, and a stopped thread should not wait for that.
            if options.wall_clock && options.samples_running() {
                self.take_stops();
            }
            return None;
        }
        self.note_queued(tid, now_ns);
        if has_perf || !options.samples_running() {
            return None;
        }
        if !self.threads.get(&tid)?.is_attached && options.purpose == Purpose::Dump {
            let is_attached = self.attach(tid).is_ok();
            self.threads.get_mut(&tid)?.is_attached = is_attached;
        }
        if self.threads.get(&tid)?.is_attached { None } else { self.interrupt(tid) }
    }
}
