//! Rounds, in which each thread is looked at: for wall time, for a dump, and where perf is refused.
//!
//! A sleeper is read where it lies, and never woken. Its sample counts only if it has not run during the read. It then stands
//! for every later round, until the thread runs again.

use tickscope_os::outside::{Report, Sleep, Task, system_call_name};
use tickscope_probe::sys;
use tickscope_unwind::{Host, Processor, Registers};
use tickscope_wire::event::Source;

use crate::memory::{Moment, find_thread_pointer};
use crate::sampler::{Purpose, Sampler};
use crate::thread::{LastSleep, Rest, Scheduling, WallClock};

/// A sleeper's time is written once in this long, or with many threads in this long for each.
const GATHERING_NS: u64 = 50_000_000;
const GATHERING_NS_PER_THREAD: u64 = 500_000;

/// Such as `read on 0, pipe:[123]`.
fn describe(task: Task, sleep: Sleep) -> String {
    let Some(number) = sleep.call else { return String::new() };
    let ((name, has_descriptor), descriptor) = (system_call_name(number), sleep.arguments[0]);
    match has_descriptor.then(|| task.descriptor_target(descriptor)).flatten() {
        Some(target) => format!("{name} on {descriptor}, {}", target.display()),
        None => name,
    }
}

impl Sampler {
    pub fn needs_rounds(&self) -> bool {
        self.options.wall_clock || self.processes.values().any(|process| !process.has_perf)
    }

    pub fn round(&mut self, now_ns: u64) {
        let gathering_ns = GATHERING_NS.max(self.threads.len() as u64 * GATHERING_NS_PER_THREAD);
        let mut to_visit = Vec::new();
        for thread in self.threads.values_mut() {
            // Perf tells of a sleeper's waking, so most need no more than this.
            match &mut thread.wall.rest {
                Some(rest @ Rest { mark: None, .. }) if rest.wall_ns < gathering_ns => {
                    rest.wall_ns +=
                        now_ns.saturating_sub(std::mem::replace(&mut thread.wall.seen_ns, now_ns));
                    rest.rounds += 1;
                }
                _ => to_visit.push(thread.task.tid),
            }
        }
        for tid in to_visit {
            self.visit(tid, now_ns, gathering_ns);
        }
    }

    /// Takes every sleeper to have slept on until the end.
    pub fn end_rests(&mut self, now_ns: u64) {
        for tid in Vec::from_iter(self.threads.keys().copied()) {
            if let Some(WallClock { rest: Some(rest), seen_ns, .. }) =
                self.threads.get_mut(&tid).map(|thread| &mut thread.wall)
            {
                rest.wall_ns += now_ns.saturating_sub(std::mem::replace(seen_ns, now_ns));
                rest.rounds += 1;
            }
            self.end_rest(tid);
        }
    }

    fn visit(&mut self, tid: u32, now_ns: u64, gathering_ns: u64) -> Option<()> {
        let (options, is_sampled) = (self.options, self.is_sampled(tid, now_ns));
        let (thread, process) = self.parts(tid)?;
        let (has_perf, elapsed_ns) = (process.has_perf, now_ns.saturating_sub(thread.wall.seen_ns));
        if !is_sampled || (has_perf && !options.wall_clock) {
            thread.wall.seen_ns = now_ns;
            return None;
        }
        if let Some(rest) = &mut thread.wall.rest
            && (rest.mark.is_none() || rest.mark == thread.activity.scheduler_totals())
        {
            (rest.wall_ns, rest.rounds, thread.wall.seen_ns) =
                (rest.wall_ns + elapsed_ns, rest.rounds + 1, now_ns);
            return if rest.wall_ns >= gathering_ns { self.write_rest(tid) } else { None };
        }
        self.end_rest(tid);
        let thread = self.threads.get_mut(&tid)?;
        thread.wall.seen_ns = now_ns;
        let is_awake = match thread.scheduling {
            Scheduling::Running { .. } | Scheduling::Preempted if has_perf => true,
            _ => thread.activity.is_awake()?,
        };
        if !is_awake {
            if !has_perf
                && thread.traced.is_some()
                && let Some(totals) = thread.activity.scheduler_totals()
                && !matches!(thread.last_sleep, Some(LastSleep::Seen { totals: last, .. }) if last == totals)
            {
                thread.last_sleep = Some(LastSleep::Seen { since_ns: sys::now_ns(), totals });
            }
            thread.wall.unread_ns += elapsed_ns;
            if options.wall_clock {
                self.sample_sleeper(tid, has_perf);
                // Reading many sleepers takes a while, and a stopped thread should not wait for that.
                self.take_stops();
            }
            return None;
        }
        thread.wall.awake_ns += elapsed_ns;
        if has_perf {
            return None;
        }
        if !thread.is_attached && options.purpose == Purpose::Dump {
            let is_attached = self.attach(tid).is_ok();
            self.threads.get_mut(&tid)?.is_attached = is_attached;
        }
        if self.threads.get(&tid)?.is_attached { None } else { self.interrupt(tid) }
    }

    fn sample_sleeper(&mut self, tid: u32, has_perf: bool) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        let (task, mark) = (thread.task, thread.activity.scheduler_totals());
        let sleep = task.sleep();
        let mut walked = None;
        if let Some(Sleep { sp, pc, .. }) = sleep {
            if thread.thread_pointer == 0 {
                thread.thread_pointer = find_thread_pointer(task).unwrap_or(0);
            }
            let (mut registers, thread_pointer) = (Registers::default(), thread.thread_pointer);
            registers.set(Host::PC, pc);
            registers.set(Host::SP, sp);
            walked = Some(self.walk(Moment { task, registers, thread_pointer, copy: None })?);
        } else if !task.hides_its_sleep() {
            return None;
        }
        let thread = self.threads.get_mut(&tid)?;
        if thread.activity.scheduler_totals() != mark || (mark.is_none() && task.sleep() != sleep) {
            return None;
        }
        self.write(tid, sys::now_ns(), Source::Asleep, 0, walked)?;
        if self.options.purpose == Purpose::Dump {
            let call = sleep.map(|sleep| describe(task, sleep)).unwrap_or_default();
            self.report(Report::Waiting { tid, state: task.state().unwrap_or(b'S'), call });
        }
        if has_perf || mark.is_some() {
            self.threads.get_mut(&tid)?.wall.rest =
                Some(Rest { mark: mark.filter(|_| !has_perf), wall_ns: 0, rounds: 0 });
        }
        Some(())
    }
}
