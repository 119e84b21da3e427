//! Giving a process's wall time its stacks.
//!
//! A sample of CPU time stands for as much wall time. The sampler says how long each sleep lasted, after one sample of it.
//! It also tells of time in the run queue and of blame for locks, which go to the samples that the thread gave as it ran.

use std::collections::VecDeque;
use std::sync::Mutex;

use rustc_hash::FxHashMap;
use tickscope_recorder::catalog::{Catalog, Reference};
use tickscope_recorder::{SampleHeader, Update, lock};
use tickscope_wire::event::{Frame, Source, ThreadKey, WallTime};
use tickscope_wire::{Wait, WaitState};

/// A thread's samples are kept this long, which is more than the sampler gathers time for.
const KEPT_NS: u64 = 200_000_000;
/// Time that goes to samples waits this long for those that follow it.
const SETTLING_NS: u64 = 10_000_000;
/// Time that has found no sample in this long gets the last stack that did for its kind, or a stand-in.
const PATIENCE_NS: u64 = 1_000_000_000;

type Accept<'a> = &'a mut dyn FnMut(Update<'_>);

/// A sample with its stack.
#[derive(Clone)]
pub struct Stack {
    pub sample: SampleHeader,
    pub frames: Vec<u64>,
    pub references: Vec<Reference>,
}

impl Stack {
    /// One frame with this name, for time whose stack is not known.
    pub fn stand_in(name: &str, sample: SampleHeader, catalog: &Mutex<Catalog>) -> Self {
        let (mut catalog, mut references) = (lock(catalog), Vec::new());
        let frames = vec![Frame::interpreted(catalog.define_function(name, "", 0), 0).0];
        catalog.find_references(sample.tags, &frames, sample.time_ns, &mut references);
        Self { sample, frames, references }
    }

    fn charge(&self, wait: Wait, amount_ns: u64, time_ns: u64, period_ns: u64, accept: Accept<'_>) {
        // A task's sample weighs for other tasks too, and so covers no stretch of time.
        let is_stretch = wait.state != WaitState::Holding && self.sample.thread.tid != 0;
        let repeats =
            if is_stretch { (amount_ns.saturating_sub(period_ns / 2) / period_ns) as u32 } else { 0 };
        let (weight_ns, cost_ns) = (0, 0);
        let sample =
            SampleHeader { time_ns, weight_ns, wall_ns: amount_ns, wait, repeats, cost_ns, ..self.sample };
        if amount_ns > 0 {
            accept(Update::Sample(sample, &self.frames, &self.references));
        }
    }
}

#[derive(Default)]
struct ThreadWaits {
    last_sleep: Option<Stack>,
    /// Its last samples of CPU time, oldest first.
    recent: VecDeque<Stack>,
    debts: FxHashMap<Wait, Debt>,
}

/// Time of one kind that is waiting for a sample.
struct Debt {
    amount_ns: u64,
    since_ns: u64,
    last_stack: Option<Stack>,
}

pub struct Waits {
    period_ns: u64,
    threads: FxHashMap<ThreadKey, ThreadWaits>,
    unsettled: Vec<WallTime>,
    /// When old debts were last looked for.
    paid_ns: u64,
}

impl Waits {
    pub fn new(period_ns: u64) -> Self {
        Self { period_ns, threads: FxHashMap::default(), unsettled: Vec::new(), paid_ns: 0 }
    }

    pub fn take_sample(
        &mut self,
        sample: SampleHeader,
        frames: &[u64],
        references: &[Reference],
        catalog: &Mutex<Catalog>,
        accept: Accept<'_>,
    ) {
        let thread = self.threads.entry(sample.thread).or_default();
        let stack = Stack { sample, frames: frames.to_vec(), references: references.to_vec() };
        if sample.source == Source::Asleep {
            thread.last_sleep =
                Some(if frames.is_empty() { Stack::stand_in("[asleep]", sample, catalog) } else { stack });
            return;
        }
        accept(Update::Sample(SampleHeader { wall_ns: sample.weight_ns, ..sample }, frames, references));
        while thread.recent.front().is_some_and(|oldest| oldest.sample.time_ns + KEPT_NS < sample.time_ns) {
            thread.recent.pop_front();
        }
        thread.recent.push_back(stack);
    }

    pub fn take_time(&mut self, time: WallTime, accept: Accept<'_>) {
        if time.running_since_ns.is_some() {
            self.unsettled.push(time);
        } else if let Some(ThreadWaits { last_sleep: Some(sleep), debts, .. }) =
            self.threads.get_mut(&time.thread)
        {
            sleep.charge(time.wait, time.amount_ns, time.time_ns, self.period_ns, accept);
            if time.wait.state == WaitState::Holding {
                let debt =
                    debts.entry(time.wait).or_insert(Debt { amount_ns: 0, since_ns: 0, last_stack: None });
                (debt.since_ns, debt.last_stack) = (time.time_ns, Some(sleep.clone()));
            }
        }
    }

    /// Call it when all that was written before this time has been taken. `u64::MAX` leaves nothing unsettled.
    pub fn settle(&mut self, now_ns: u64, catalog: &Mutex<Catalog>, accept: Accept<'_>) {
        for time in self.unsettled.extract_if(.., |time| time.time_ns.saturating_add(SETTLING_NS) < now_ns) {
            self.threads.entry(time.thread).or_default().settle(time, self.period_ns, accept);
        }
        // There can be thousands of threads, and no debt is urgent.
        if now_ns < self.paid_ns.saturating_add(PATIENCE_NS / 4) {
            return;
        }
        self.paid_ns = if now_ns == u64::MAX { 0 } else { now_ns };
        for (&key, thread) in &mut self.threads {
            thread.pay_old_debts(key, now_ns, self.period_ns, catalog, accept);
        }
    }

    pub fn forget(&mut self, ended: &[ThreadKey], catalog: &Mutex<Catalog>, accept: Accept<'_>) {
        for &key in ended {
            if let Some(mut thread) = self.threads.remove(&key) {
                thread.pay_old_debts(key, u64::MAX, self.period_ns, catalog, accept);
            }
        }
    }
}

impl ThreadWaits {
    fn settle(&mut self, time: WallTime, period_ns: u64, accept: Accept<'_>) {
        let WallTime { time_ns, wait, running_since_ns, .. } = time;
        let stacks = if wait.state == WaitState::Holding {
            let held = running_since_ns.unwrap_or(time_ns)..=time_ns;
            Vec::from_iter(self.recent.iter().filter(|stack| held.contains(&stack.sample.time_ns)))
        } else {
            let known = self.recent.iter().chain(&self.last_sleep);
            Vec::from_iter(known.min_by_key(|stack| stack.sample.time_ns.abs_diff(time_ns)))
        };
        let debt =
            self.debts.entry(wait).or_insert(Debt { amount_ns: 0, since_ns: time_ns, last_stack: None });
        debt.amount_ns += time.amount_ns;
        for (index, stack) in stacks.iter().enumerate() {
            let part_ns = debt.amount_ns / (stacks.len() - index) as u64;
            debt.amount_ns -= part_ns;
            stack.charge(wait, part_ns, stack.sample.time_ns, period_ns, accept);
        }
        if let Some(&last) = stacks.last() {
            (debt.since_ns, debt.last_stack) = (time_ns, Some(last.clone()));
        }
    }

    fn pay_old_debts(
        &mut self,
        thread: ThreadKey,
        now_ns: u64,
        period_ns: u64,
        catalog: &Mutex<Catalog>,
        accept: Accept<'_>,
    ) {
        for (wait, debt) in
            self.debts.extract_if(|_, debt| debt.since_ns.saturating_add(PATIENCE_NS) < now_ns)
        {
            let name = if wait.state == WaitState::Holding {
                "[held too briefly to sample]"
            } else {
                "[not yet sampled]"
            };
            let sample = SampleHeader { thread, time_ns: debt.since_ns, ..SampleHeader::default() };
            let stack = debt.last_stack.unwrap_or_else(|| Stack::stand_in(name, sample, catalog));
            stack.charge(wait, debt.amount_ns, stack.sample.time_ns, period_ns, accept);
        }
    }
}

#[cfg(test)]
mod tests {
    use tickscope_wire::LockKind;

    use super::*;

    const MS: u64 = 1_000_000;
    const HOLDING: Wait = Wait { state: WaitState::Holding, kind: LockKind::Mutex, address: 64 };

    /// Runs samples, each a millisecond and its one frame, and then stretches of blame. Returns each frame's blame.
    fn blamed(samples: &[(u64, u64)], stretches: &[(u64, u64, u64)]) -> Vec<(u64, u64)> {
        let (mut waits, catalog) = (Waits::new(MS), Mutex::new(Catalog::default().for_other_process()));
        let mut blamed = Vec::new();
        let accept = &mut |update: Update<'_>| {
            if let Update::Sample(SampleHeader { wait: HOLDING, wall_ns, .. }, &[frame], _) = update {
                blamed.push((if Frame(frame).in_module() { frame } else { 0 }, wall_ns));
            }
        };
        let thread = ThreadKey { tid: 1, serial: 1 };
        for &(at, frame) in samples {
            let sample = SampleHeader { thread, time_ns: at * MS, weight_ns: MS, ..SampleHeader::default() };
            waits.take_sample(sample, &[frame], &[], &catalog, accept);
        }
        for &(since, until, amount_ns) in stretches {
            let running_since_ns = Some(since * MS);
            waits.take_time(
                WallTime { thread, time_ns: until * MS, amount_ns, wait: HOLDING, running_since_ns },
                accept,
            );
        }
        waits.settle(u64::MAX, &catalog, accept);
        blamed
    }

    #[test]
    fn blame_goes_only_to_samples_from_while_the_lock_was_held() {
        let samples = [(10, 1), (20, 2), (21, 3), (30, 4), (40, 5)];
        assert_eq!(blamed(&samples, &[(19, 22, 7)]), [(2, 3), (3, 4)]);
        // A stretch with no sample goes to the next that has one, or else to the last that had.
        assert_eq!(blamed(&samples, &[(11, 12, 5), (29, 31, 1), (35, 36, 2)]), [(4, 6), (4, 2)]);
        assert_eq!(blamed(&samples, &[(11, 12, 5)]), [(0, 5)]);
    }
}
