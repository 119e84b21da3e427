//! Reading a sleeper where it lies, which never wakes it. The sample counts only if the thread has not run meanwhile.

use tickscope_os::SchedulerTotals;
use tickscope_os::outside::{Report, Sleep, Task, TaskMemory, Waiting, describe_call, state_in_call};
use tickscope_probe::sys;
use tickscope_unwind::ProcessMemory;
use tickscope_wire::event::{Source, WalkEnd};
use tickscope_wire::{Counter, LockKind, Wait, WaitState};

use crate::context::Context;
use crate::memory::{Copied, Moment};
use crate::process::Walked;
use crate::sampler::{Purpose, Sampler};
use crate::thread::{Rest, Scheduling};

/// A native stack of up to this size is copied before the walk, so that a brief sleep only has to outlast one read.
const COPIED_BYTES: usize = 12 << 10;

impl Sampler {
    /// `mark` is the thread's totals as of now, and `elapsed_ns` the time that the sample stands for. `None` if it has woken.
    pub fn sample_sleeper(
        &mut self,
        tid: u32,
        has_perf: bool,
        mark: Option<SchedulerTotals>,
        elapsed_ns: u64,
    ) -> Option<()> {
        let (task, since_ns) = (self.threads.get(&tid)?.task, sys::now_ns());
        // The switch that began this very sleep has to be known. It also keeps the rings from filling in a long round.
        self.drain_perf();
        let sleep = task.sleep();
        let is_still = |sampler: &mut Self| {
            let now = sampler.threads.get_mut(&tid).and_then(|thread| thread.activity.scheduler_totals());
            now == mark && (mark.is_some() || task.sleep() == sleep)
        };
        let walked = match sleep {
            Some(sleep) => Some(self.walk_sleeper(task, sleep, is_still)?),
            None if task.hides_its_sleep() && is_still(self) => None,
            None => return None,
        };
        let lock_function = walked.and_then(|walked| self.lock_function(task.pid, walked));
        let state = sleep.map_or(WaitState::Other, |sleep| state_in_call(task, sleep));
        let (wait, holder) = match (state, sleep) {
            (WaitState::Futex, Some(sleep)) => self.find_lock(tid, sleep, lock_function)?,
            (WaitState::Lock, _) => (Wait::for_lock(LockKind::FileLock, 0), None),
            _ => (Wait::of(state), None),
        };
        // A runtime's lock is found from the thread, which may be in another wait by now.
        if state == WaitState::Futex
            && wait.state == WaitState::Lock
            && self.processes.get(&task.pid)?.runtime().is_some()
            && !is_still(self)
        {
            return None;
        }
        // What it has waited in the run queue so far is no part of this sleep.
        self.note_queued(tid, since_ns);
        self.write(tid, sys::now_ns(), Source::Asleep, 0, walked)?;
        if (walked.is_none() || !self.processes.get(&task.pid)?.is_readable()) && task.has_memory() {
            self.count(tid, Counter::SleepsUnread, 1);
        }
        if self.options.purpose == Purpose::Dump {
            self.dumped_holders.extend(holder.map(|holder| (tid, (holder, lock_function))));
            let call = sleep.map(|sleep| describe_call(task, sleep)).unwrap_or_default();
            self.report(Report::Waiting(Waiting {
                tid,
                state: task.state().unwrap_or(b'S'),
                call,
                wait,
                holder,
            }));
        }
        let mut wall_ns = elapsed_ns;
        if self.threads.get(&tid)?.wall.unread.has_failed_reads() {
            let (has_ended, period_ns) = (!is_still(self), self.options.period_ns);
            wall_ns += self.threads.get_mut(&tid)?.wall.unread.take_for_sleep(has_ended, period_ns);
        }
        let thread = self.threads.get_mut(&tid)?;
        thread.wall.rest = Some(Rest {
            mark: mark.filter(|_| !has_perf),
            since_ns: if let Scheduling::Asleep { since_ns } = thread.scheduling {
                since_ns
            } else {
                since_ns
            },
            sleep,
            lock_function,
            wait,
            rounds: 0,
            blamed_until_ns: thread.wall.seen_ns.saturating_sub(wall_ns),
            wall_ns,
            blame: Vec::new(),
        });
        if !has_perf && mark.is_none() {
            self.end_rest(tid);
        }
        Some(())
    }

    fn walk_sleeper(
        &mut self,
        task: Task,
        sleep: Sleep,
        is_still: impl Fn(&mut Self) -> bool,
    ) -> Option<Walked> {
        let (memory, depth) = (TaskMemory(task.tid), self.options.depth as usize);
        let (thread, process) = self.parts(task.tid)?;
        let thread_pointer = thread.find_thread_pointer();
        let probe = process.probe.filter(|_| thread_pointer != 0);
        let context = probe.and_then(|probe| {
            Context::read(&memory, thread_pointer.wrapping_add(probe.context_offset), depth)
        });
        let moment = Moment { context: context.as_ref(), ..Moment::asleep(task, sleep, thread_pointer) };
        if process.runtime().is_none() {
            let mut bytes = vec![0; COPIED_BYTES];
            let length = memory.read(sleep.sp, &mut bytes);
            if !is_still(self) {
                return None;
            }
            let copy = Some(Copied { bytes: &bytes[..length], is_cut: length == COPIED_BYTES });
            let walked = self.walk(Moment { copy, ..moment })?;
            if walked.walk.end == WalkEnd::Root && self.processes.get(&task.pid)?.runtime().is_none() {
                return Some(walked);
            }
        }
        self.walk(moment).filter(|_| is_still(self))
    }
}
