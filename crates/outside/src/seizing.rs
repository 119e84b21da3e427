//! Becoming a thread's tracer, and arranging for it to stop.
//!
//! With perf, a timer stops the thread by a signal that comes only in user mode, and that we then throw away. Without, a round
//! interrupts the threads that it finds running, and `repairs.rs` sees to their system calls.

use std::hash::{BuildHasher, RandomState};

use tickscope_os::outside::{Access, Signals, StopTimer, Tracee, why_refused};
use tickscope_probe::sys;

use crate::exec_guard;
use crate::sampler::{Purpose, Sampler};
use crate::thread::Traced;

pub const TRACES_ITSELF: &str =
    "its LeakSanitizer traces it at exit, and would fail; allow perf, or build it without one";

/// A new thread has set its own mask of signals by this age.
const SETTLING_NS: u64 = 300_000;
/// The time until the next attempt to stop a thread that could not be.
const RETRY_NS: u64 = 20_000_000;
/// A timer that goes off more often than this would cost a thread in the kernel too much.
const MIN_PERIOD_NS: u64 = 50_000;

/// Both signals are ignored by default, so one that is left pending when we are killed does nothing. Of the two, only
/// `SIGWINCH` is safe where it is caught: Go waits for ever if one of its own `SIGURG`s merges with ours.
fn stop_signal(signals: Signals) -> Option<i32> {
    let takes_urgent = signals.discards(libc::SIGURG) && !signals.blocks(libc::SIGURG);
    if takes_urgent {
        Some(libc::SIGURG)
    } else {
        (!signals.blocks(libc::SIGWINCH)).then_some(libc::SIGWINCH)
    }
}

impl Sampler {
    /// It is a little longer than that of the copies, or the two timers would keep step.
    pub fn stop_period_ns(&self) -> u64 {
        (self.options.period_ns + self.options.period_ns / 67) * self.spacing.periods()
    }

    /// The thread has become our tracee. One that `is_new` has used no CPU time that is another's to account for.
    pub fn note_seized(&mut self, tid: u32, is_new: bool) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        let charged_cpu_ns = if is_new { 0 } else { thread.cpu_ns().unwrap_or(0) };
        thread.traced = Some(Traced { charged_cpu_ns, ..Traced::default() });
        Some(())
    }

    fn seize(&mut self, tid: u32) -> Option<()> {
        let is_dump = self.options.purpose == Purpose::Dump;
        let (thread, process) = self.parts(tid)?;
        if thread.traced.is_some() {
            return Some(());
        }
        let (task, has_copies) = (thread.task, process.has_perf || thread.is_attached);
        let lack = match process.runtime() {
            _ if !has_copies => "threads that run have no stacks".into(),
            Some(runtime) => format!("{}'s frames may be missing", runtime.name()),
            None => "stacks of over 32 KiB are cut".into(),
        };
        if !is_dump && process.traces_itself() {
            if !has_copies {
                self.warn(format!("{lack}: {TRACES_ITSELF}"));
            }
            return None;
        }
        if let Err(error) = exec_guard::seize(task) {
            if task.has_memory() {
                self.warn(format!("{lack}: {}", why_refused(task, Access::Ptrace, &error)));
            }
            return None;
        }
        self.note_seized(tid, false);
        self.seize_siblings(task.pid);
        Some(())
    }

    /// An ignored signal for a traced process can wake any of its threads, and only a tracee's call can be repaired.
    pub fn seize_siblings(&mut self, pid: u32) {
        for tid in self.threads_of(pid) {
            if self
                .threads
                .get(&tid)
                .is_some_and(|thread| thread.traced.is_none() && exec_guard::seize(thread.task).is_ok())
            {
                self.note_seized(tid, false);
            }
        }
    }

    /// Gives the thread a timer that stops it. One that `is_new` may end within a period, so its first is of random length.
    pub fn start_stops(&mut self, tid: u32, is_new: bool) -> Option<()> {
        let (now_ns, weight_ns) = (sys::now_ns(), self.stop_period_ns());
        let thread = self.threads.get_mut(&tid)?;
        if now_ns < thread.retry_ns {
            return None;
        }
        let signal = stop_signal(thread.task.signals()?)?;
        thread.retry_ns = now_ns + RETRY_NS;
        self.seize(tid)?;
        let first_ns = if is_new { RandomState::new().hash_one(tid) % weight_ns } else { weight_ns };
        let timer = StopTimer::start(tid, first_ns.max(MIN_PERIOD_NS), signal).ok()?;
        let traced = self.threads.get_mut(&tid)?.traced.as_mut()?;
        (traced.mark, traced.timer) = (Some(timer.mark()), Some(timer));
        (traced.since_ns, traced.weight_ns, traced.unanswered_ns) = (sys::now_ns(), weight_ns, 0);
        Some(())
    }

    /// A tracee has started this thread. A thread that goes on to block our signal and wait for it must not get a timer.
    pub fn note_new_thread(&mut self, tid: u32) {
        self.new_threads.push_back((sys::now_ns() + SETTLING_NS, tid));
    }

    /// Gives timers to a runtime's new threads, which would otherwise wait for their first copy. Returns when the next is due.
    pub fn start_new_threads(&mut self, now_ns: u64) -> Option<u64> {
        while let Some(&(due_ns, tid)) = self.new_threads.front() {
            if due_ns > now_ns {
                return Some(due_ns);
            }
            self.new_threads.pop_front();
            let is_wanted = self.parts(tid).is_some_and(|(thread, process)| {
                process.has_perf && process.runtime().is_some() && !thread.has_timer()
            });
            if is_wanted && !self.stands_back {
                self.start_stops(tid, true);
            }
        }
        None
    }

    /// Without perf, has a thread that is running stop for a sample.
    pub fn interrupt(&mut self, tid: u32) -> Option<()> {
        let (now_ns, thread) = (sys::now_ns(), self.threads.get(&tid)?);
        // One that we trace has to stop in order to be let go.
        if (self.stands_back && thread.traced.is_none())
            || !Tracee::CAN_REPEAT_CALLS
            || now_ns < thread.retry_ns
        {
            return None;
        }
        if self.seize(tid).is_none() {
            self.threads.get_mut(&tid)?.retry_ns = now_ns + RETRY_NS;
            return None;
        }
        let thread = self.threads.get_mut(&tid)?;
        let (totals, traced) = (thread.activity.scheduler_totals()?, thread.traced.as_mut()?);
        traced.asked = Some(totals);
        traced.repairs.ask_to_stop(Tracee(tid));
        Some(())
    }
}
