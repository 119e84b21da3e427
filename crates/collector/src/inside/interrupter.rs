//! Sampling on a wall-clock schedule, by sending threads signals or, on Windows, by suspending them.
//!
//! Each round is a sample of every thread, and stands for the time since the last. A thread that is known to be
//! still asleep is left alone, and its last stack is used again.
//!
//! A signal wakes a sleeper, and the program may take the `EINTR` as its cue to go and sleep somewhere else.
//! So a stack is trusted only when two signals in a row found the thread asleep there, and the second gave it
//! just one turn on a processor. From then on, any CPU time at all means that it has woken.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tickscope_os::{Activity, SchedulerTotals};
use tickscope_probe::sys;
use tickscope_recorder::catalog::Reference;
use tickscope_recorder::{SampleHeader, Update};
use tickscope_wire::Counter;
use tickscope_wire::event::{Source, ThreadKey};

/// A sleeper's samples are written as one for this long, so that idle threads do not fill the recording.
const GATHERING_NS: u64 = 50_000_000;
/// A thread that does not answer is checked for having our signal blocked: this often if it runs, and this often if not.
const CHECK_RUNNING_NS: u64 = 2_000_000;
const CHECK_ANY_NS: u64 = 250_000_000;

/// How many rounds behind schedule the interrupter still tries to catch up from.
const MAX_ARREARS: u64 = 32;

/// When rounds are due.
pub(crate) struct Rounds {
    period_ns: u64,
    last_ns: u64,
    next_ns: u64,
    earliest_ns: u64,
}

impl Rounds {
    pub fn new(period_ns: u64, now_ns: u64) -> Self {
        Self { period_ns, last_ns: now_ns, next_ns: now_ns + period_ns / 2, earliest_ns: 0 }
    }

    pub fn last_ns(&self) -> u64 {
        self.last_ns
    }

    pub fn wait(&self) -> Duration {
        Duration::from_nanos(self.next_ns.max(self.earliest_ns).saturating_sub(sys::now_ns()))
    }

    pub fn run_if_due(&mut self, round: impl FnOnce(u64)) {
        let began = sys::now_ns();
        if began >= self.next_ns.max(self.earliest_ns) {
            round(began);
            // With thousands of threads the rate gives way, so that rounds take at most half of a core.
            let took = sys::now_ns() - began;
            // A late wake-up is made up for by closer rounds, but a long stall is not.
            self.next_ns =
                (self.next_ns + self.period_ns).max(began.saturating_sub(MAX_ARREARS * self.period_ns));
            self.earliest_ns = began + (self.period_ns / 2).max(2 * took);
            self.last_ns = began;
        }
    }
}

pub(crate) struct Interrupter {
    pid: u32,
    signal: i32,
    wall_clock: bool,
    threads: FxHashMap<ThreadKey, Watched>,
}

struct Watched {
    tid: u32,
    value: u64,
    activity: Activity,
    /// Wall time up to here has been given to samples.
    accounted_ns: u64,
    /// Its CPU clock, less the CPU time that no sample has taken yet. `None` until it is found running.
    charged_cpu_ns: Option<u64>,
    /// Its last sample, if that found it asleep.
    asleep_at: Option<(SampleHeader, Vec<u64>, Vec<Reference>)>,
    state: State,
    /// While a signal has gone unanswered.
    silence: Option<Silence>,
    is_gone: bool,
}

struct Silence {
    asked_ns: u64,
    /// The time of the signal, or of the last check since then.
    checked_ns: u64,
    /// As of the last round.
    mark: Option<SchedulerTotals>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Active,
    /// It has been sent a second signal, before which it had had this many turns.
    Confirming {
        turns: Option<u64>,
    },
    Confirmed {
        turns: Option<u64>,
    },
    /// It has slept through this many rounds that are not yet in a sample, the last at `seen_ns`.
    Resting {
        mark: SchedulerTotals,
        rounds: u32,
        seen_ns: u64,
    },
}

impl Interrupter {
    pub fn new(pid: u32, signal: i32, wall_clock: bool) -> Self {
        Self { pid, signal, wall_clock, threads: FxHashMap::default() }
    }

    pub fn watch(&mut self, key: ThreadKey, tid: u32, value: u64, last_round_ns: u64) {
        self.threads.entry(key).or_insert_with(|| Watched {
            tid,
            value,
            activity: Activity::new(self.pid, tid, key),
            accounted_ns: last_round_ns,
            charged_cpu_ns: None,
            asleep_at: None,
            state: State::Active,
            silence: None,
            is_gone: false,
        });
    }

    pub fn forget(&mut self, tid: u32) {
        self.threads.retain(|_, thread| thread.tid != tid);
    }

    /// Turns the handler's reading of the thread's CPU clock into the sample's weights.
    pub fn weigh(
        &mut self,
        sample: &SampleHeader,
        frames: &[u64],
        references: &[Reference],
    ) -> Option<SampleHeader> {
        let thread = self.threads.get_mut(&sample.thread)?;
        let round_ns =
            thread.silence.take().map_or(0, |silence| silence.asked_ns.saturating_sub(thread.accounted_ns));
        let (is_asleep, clock_ns) = (sample.source == Source::Asleep, sample.weight_ns);
        let wall_ns = sample.time_ns.saturating_sub(thread.accounted_ns);
        thread.accounted_ns = thread.accounted_ns.max(sample.time_ns);
        // CPU time goes only to stacks that were running. What a sample cannot take waits for the next.
        let cpu_ns = match thread.charged_cpu_ns {
            _ if is_asleep => 0,
            // The first takes a whole round, however young the thread is. That makes up for the time after its last.
            None => wall_ns.min(clock_ns.max(round_ns)),
            Some(charged) => {
                clock_ns.saturating_sub(charged).min(if self.wall_clock { wall_ns } else { u64::MAX })
            }
        };
        thread.charged_cpu_ns =
            thread.charged_cpu_ns.map(|charged| charged + cpu_ns).or((!is_asleep).then_some(clock_ns));
        if !self.wall_clock {
            return (cpu_ns > 0).then_some(SampleHeader { weight_ns: cpu_ns, ..*sample });
        }
        let is_same = is_asleep
            && thread.asleep_at.as_ref().is_some_and(|(last, stack, referred)| {
                last.tags == sample.tags
                    && stack == frames
                    && Reference::script_positions(referred).eq(Reference::script_positions(references))
            });
        if !is_same {
            thread.asleep_at = is_asleep.then(|| (*sample, frames.to_vec(), references.to_vec()));
        }
        thread.state = match thread.state {
            State::Confirming { turns } if is_same => State::Confirmed { turns },
            _ => State::Active,
        };
        Some(SampleHeader { weight_ns: cpu_ns, wall_ns, ..*sample })
    }

    pub fn round(&mut self, now_ns: u64, accept: &mut dyn FnMut(Update<'_>)) {
        // One that is gone is kept for a round, in case its last sample is still in the rings.
        self.threads.retain(|_, thread| !thread.is_gone);
        for thread in self.threads.values_mut() {
            let needs_signal =
                if self.wall_clock { !thread.sleeps_on(now_ns, accept) } else { thread.is_running(now_ns) };
            if needs_signal {
                thread.note_silence(now_ns, self.signal, accept);
                thread.is_gone = !thread.activity.interrupt(self.signal, thread.value);
            }
        }
    }

    pub fn flush_sleepers(&mut self, accept: &mut dyn FnMut(Update<'_>)) {
        self.threads.values_mut().for_each(|thread| thread.write_rest(accept));
    }
}

impl Watched {
    /// Returns false if it has to be asked where it is.
    fn sleeps_on(&mut self, now_ns: u64, accept: &mut dyn FnMut(Update<'_>)) -> bool {
        let resting = match self.state {
            State::Resting { mark, rounds, .. } => {
                (self.activity.scheduler_totals() == Some(mark)).then_some((mark, rounds))
            }
            State::Confirmed { turns } => {
                self.activity.scheduler_totals().map(|mark| (mark, 0)).filter(|_| {
                    // Where the kernel does not count turns, the two equal stacks have to do.
                    self.activity.is_awake() == Some(false)
                        && self.activity.timeslices() == turns.map(|turns| turns + 1)
                })
            }
            State::Active | State::Confirming { .. } => None,
        };
        if let Some((mark, rounds)) = resting {
            self.state = State::Resting { mark, rounds: rounds + 1, seen_ns: now_ns };
            if now_ns.saturating_sub(self.accounted_ns) >= GATHERING_NS {
                self.write_rest(accept);
            }
            return true;
        }
        self.write_rest(accept);
        if matches!(self.state, State::Resting { .. }) {
            self.asleep_at = None;
        }
        self.state = if self.asleep_at.is_some() {
            State::Confirming { turns: self.activity.timeslices() }
        } else {
            State::Active
        };
        false
    }

    fn write_rest(&mut self, accept: &mut dyn FnMut(Update<'_>)) {
        if let (State::Resting { rounds: rounds @ 1.., seen_ns, .. }, Some((sample, frames, references))) =
            (&mut self.state, &self.asleep_at)
        {
            let wall_ns = seen_ns.saturating_sub(std::mem::replace(&mut self.accounted_ns, *seen_ns));
            let repeats = std::mem::take(rounds) - 1;
            let sample =
                SampleHeader { time_ns: *seen_ns, weight_ns: 0, wall_ns, repeats, cost_ns: 0, ..*sample };
            accept(Update::Sample(sample, frames, references));
        }
    }

    /// When only CPU time is sampled, a sleeper is never woken.
    fn is_running(&mut self, now_ns: u64) -> bool {
        let mark = self.activity.scheduler_totals();
        let has_not_run = matches!(self.state, State::Resting { mark: last, .. } if mark == Some(last));
        let is_awake = if has_not_run { Some(false) } else { self.activity.is_awake() };
        if is_awake == Some(false) {
            self.state =
                mark.map_or(State::Active, |mark| State::Resting { mark, rounds: 0, seen_ns: now_ns });
            self.accounted_ns = now_ns;
            return false;
        }
        self.state = State::Active;
        true
    }

    /// A stack at which a blocked signal is at last let in says nothing about the time before.
    fn note_silence(&mut self, now_ns: u64, signal: i32, accept: &mut dyn FnMut(Update<'_>)) {
        let silence =
            self.silence.get_or_insert(Silence { asked_ns: now_ns, checked_ns: now_ns, mark: None });
        let waited_ns = now_ns - silence.checked_ns;
        if waited_ns < CHECK_RUNNING_NS {
            return;
        }
        let last_mark = std::mem::replace(&mut silence.mark, self.activity.scheduler_totals());
        if last_mark.is_some_and(|last| silence.mark != Some(last)) || waited_ns >= CHECK_ANY_NS {
            silence.checked_ns = now_ns;
            if self.activity.blocks_signal(signal) {
                accept(Update::Count(Counter::BlockedNs, now_ns.saturating_sub(self.accounted_ns)));
                (self.accounted_ns, self.charged_cpu_ns) = (now_ns, None);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND: u64 = 1000;

    /// The CPU time in the samples of a thread that sleeps from `born`, and then runs for a while and ends.
    fn charged(wall_clock: bool, born: u64, sleep: u64, run: u64) -> u64 {
        let (mut interrupter, key) = (Interrupter::new(0, 0, wall_clock), ThreadKey::default());
        interrupter.watch(key, 0, 0, 0);
        let rounds = (1..).map(|round| round * ROUND).take_while(|&now| now < born + sleep + run);
        let weights = rounds.filter_map(|now| {
            interrupter.threads.get_mut(&key)?.note_silence(now, 0, &mut |_| {});
            let source = if now < born + sleep { Source::Asleep } else { Source::Awake };
            let sample = SampleHeader {
                thread: key,
                time_ns: now,
                weight_ns: now.saturating_sub(born + sleep),
                source,
                ..SampleHeader::default()
            };
            Some(interrupter.weigh(&sample, &[], &[])?.weight_ns)
        });
        weights.sum()
    }

    #[test]
    fn brief_threads_get_their_cpu_time_on_average() {
        for (wall_clock, sleep) in [(false, 0), (true, 0), (true, 2500)] {
            for run in [300, 1000, 1700, 6200] {
                let total: u64 = (1..=ROUND).map(|born| charged(wall_clock, born, sleep, run)).sum();
                assert_eq!(total, ROUND * run, "{wall_clock} {sleep} {run}");
            }
        }
    }
}
