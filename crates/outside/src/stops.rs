//! Sampling a thread while ptrace holds it still.
//!
//! With perf, a timer stops the thread by a signal that comes only in user mode, and that we then throw away. Without, a round
//! interrupts the threads that it finds running, and `repairs.rs` sees to their system calls.

use std::hash::{BuildHasher, RandomState};

use tickscope_os::SchedulerTotals;
use tickscope_os::outside::{Access, Signals, StopTimer, Task, TraceEvent, Tracee, why_refused};
use tickscope_probe::sys;
use tickscope_wire::Counter;
use tickscope_wire::event::Source;

use crate::memory::Moment;
use crate::sampler::{Purpose, Sampler};
use crate::thread::{Traced, place_of};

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
    fn stop_period_ns(&self) -> u64 {
        (self.options.period_ns + self.options.period_ns / 67) * self.slowdown
    }

    /// The thread has become our tracee. One that `is_new` has used no CPU time that is another's to account for.
    pub fn note_seized(&mut self, tid: u32, is_new: bool) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        let charged_cpu_ns = if is_new { 0 } else { thread.cpu_ns().unwrap_or(0) };
        thread.traced = Some(Traced { charged_cpu_ns, ..Traced::default() });
        Some(())
    }

    fn seize(&mut self, tid: u32) -> Option<()> {
        let (thread, process) = self.parts(tid)?;
        if thread.traced.is_some() {
            return Some(());
        }
        let (task, runtime, modules) = (thread.task, process.runtime(), &process.modules);
        if process.has_perf
            && *process.traces_itself.get_or_insert_with(|| modules.has_symbol(c"__lsan_do_leak_check"))
        {
            return None;
        }
        match Tracee::seize(tid) {
            Ok(_) => self.note_seized(tid, false),
            // One that has just been started can be ours already, and is about to say so.
            Err(_) if !task.has_memory() || task.status("TracerPid") == [sys::tid().to_string()] => None,
            Err(error) => {
                let lack = match runtime {
                    _ if !process.has_perf && !thread.is_attached => "threads that run have no stacks".into(),
                    Some(runtime) => format!("{}'s frames may be missing", runtime.name()),
                    None => "stacks of over 32 KiB are cut".into(),
                };
                self.warn(format!("{lack}: {}", why_refused(task, Access::Ptrace, &error)));
                None
            }
        }
    }

    /// Gives the thread a timer that stops it. A thread that `is_new` has all signals blocked for a moment, and may end within
    /// a period, so it gets its process's signal and a first period of random length.
    pub fn start_stops(&mut self, tid: u32, is_new: bool) -> Option<()> {
        let (now_ns, weight_ns) = (sys::now_ns(), self.stop_period_ns());
        let (thread, process) = self.parts(tid)?;
        if now_ns < thread.retry_ns {
            return None;
        }
        thread.retry_ns = now_ns + RETRY_NS;
        let signal = if is_new { process.stop_signal? } else { stop_signal(thread.task.signals()?)? };
        process.stop_signal = Some(signal);
        self.seize(tid)?;
        let first_ns = if is_new { RandomState::new().hash_one(tid) % weight_ns } else { weight_ns };
        let timer = StopTimer::start(tid, first_ns.max(MIN_PERIOD_NS), signal).ok()?;
        let traced = self.threads.get_mut(&tid)?.traced.as_mut()?;
        (traced.mark, traced.timer) = (Some(timer.mark()), Some(timer));
        (traced.since_ns, traced.weight_ns, traced.unanswered_ns) = (sys::now_ns(), weight_ns, 0);
        Some(())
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

    /// Sees to the tracees that have stopped, and returns whether there were any.
    pub fn take_stops(&mut self) -> bool {
        let mut has_taken = false;
        // Busy threads stop again and again, and the caller has other work too.
        for _ in 0..=self.threads.len() {
            let Some((tracee, event)) = Tracee::next_event() else { break };
            has_taken = true;
            if event == TraceEvent::Ended {
                self.drain_perf();
                self.remove_thread(tracee.0);
                continue;
            }
            if let (TraceEvent::Signal(_), Some(thread)) = (event, self.threads.get_mut(&tracee.0)) {
                thread.last_stop =
                    tracee.registers().map(|(registers, _)| (place_of(&registers), sys::now_ns()));
            }
            // The walk needs the mappings up to this moment.
            self.drain_perf();
            let began_ns = sys::now_ns();
            let signal = self.take_stop(tracee, event).unwrap_or(if let TraceEvent::Signal(signal) = event {
                signal
            } else {
                0
            });
            let stopped_ns = sys::now_ns() - began_ns;
            self.let_go_on(tracee, event, signal);
            self.stopped_ns += stopped_ns;
            self.count(tracee.0, Counter::StoppedNs, stopped_ns);
        }
        has_taken
    }

    /// Returns the signal that the thread is to get, if it is not the one that it stopped at.
    fn take_stop(&mut self, tracee: Tracee, event: TraceEvent) -> Option<i32> {
        let (tid, now_ns) = (tracee.0, sys::now_ns());
        if event == TraceEvent::Exec {
            if !self.processes.get(&tid)?.has_perf {
                self.restart_process(tid, Task::main_of(tid).name()?, now_ns);
            }
            return None;
        }
        if self.threads.get(&tid).is_none_or(|thread| thread.traced.is_none()) {
            let task = Task::of_thread(tid)?;
            self.add_thread(task, now_ns)?;
            self.note_seized(tid, true);
            if self.processes.get(&task.pid)?.has_perf && !self.stands_back {
                self.start_stops(tid, true);
            }
        }
        let thread = self.threads.get_mut(&tid)?;
        let (task, traced) = (thread.task, thread.traced.as_mut()?);
        let is_timer = matches!((event, traced.mark), (TraceEvent::Signal(signal), Some(mark)) if signal == mark.0 && tracee.signal_mark() == Some(mark));
        let asked = traced.asked.take();
        if is_timer || asked.is_some() {
            self.sample_stopped(task, now_ns, asked.filter(|_| !is_timer));
        }
        let thread = self.threads.get_mut(&tid)?;
        let mut repairs = std::mem::take(&mut thread.traced.as_mut()?.repairs);
        match event {
            TraceEvent::Signal(signal) => {
                let is_ignored = || task.signals().is_some_and(|signals| signals.discards(signal));
                repairs.at_stop(
                    task,
                    || is_timer || is_ignored(),
                    || Some(thread.asleep_since_ns().unwrap_or(now_ns)),
                );
            }
            TraceEvent::Trap => repairs.at_stop(task, || true, || None),
            TraceEvent::GroupStop => repairs.at_stop(task, || false, || None),
            TraceEvent::SystemCall => repairs.at_system_call(task),
            TraceEvent::Clone | TraceEvent::Exec | TraceEvent::Ended => repairs.at_event(),
        }
        if repairs.deadline_ns().is_some() {
            self.with_deadlines.insert(tid);
        }
        thread.traced.as_mut()?.repairs = repairs;
        is_timer.then_some(0)
    }

    /// `asked` is `None` for a stop by the timer.
    fn sample_stopped(&mut self, task: Task, time_ns: u64, asked: Option<SchedulerTotals>) -> Option<()> {
        let (tracee, period_ns) = (Tracee(task.tid), self.stop_period_ns());
        let skipped = self.slowdown - 1;
        let (registers, thread_pointer) = tracee.registers()?;
        let thread = self.threads.get_mut(&task.tid)?;
        thread.thread_pointer = thread_pointer;
        let traced = thread.traced.as_mut()?;
        let (source, weight_ns) = if let Some(asked) = asked {
            let (now, is_in_call) = (thread.activity.scheduler_totals()?, tracee.system_call().is_some());
            // One that had woken and was still waiting for a processor says nothing of where its time went.
            if is_in_call && now.timeslices != asked.timeslices && self.options.purpose != Purpose::Dump {
                return None;
            }
            let weight_ns =
                now.cpu_ns.saturating_sub(std::mem::replace(&mut traced.charged_cpu_ns, now.cpu_ns));
            (if is_in_call { Source::KernelTick } else { Source::Awake }, weight_ns)
        } else {
            traced.timer.as_mut()?.set_period(period_ns);
            traced.unanswered_ns = 0;
            (
                Source::Perf,
                std::mem::replace(&mut traced.weight_ns, period_ns) + std::mem::take(&mut thread.carried_ns),
            )
        };
        if !self.is_sampled(task.tid, time_ns) {
            return None;
        }
        let walked = self.walk(Moment { task, registers, thread_pointer, copy: None })?;
        self.count(task.tid, Counter::SkippedThrottled, skipped);
        self.write(task.tid, time_ns, source, weight_ns, Some(walked))
    }

    fn let_go_on(&mut self, tracee: Tracee, event: TraceEvent, signal: i32) {
        let thread = self.threads.get_mut(&tracee.0).filter(|_| event != TraceEvent::Exec);
        let Some(slot @ Some(_)) = thread.map(|thread| &mut thread.traced) else {
            self.threads.entry(tracee.0).and_modify(|thread| thread.traced = None);
            return tracee.detach(signal);
        };
        // At these it has not yet come to the stop at which its call would be repaired.
        let can_leave = self.stands_back && ![TraceEvent::Clone, TraceEvent::SystemCall].contains(&event);
        if slot.take_if(|traced| can_leave && traced.repairs.is_settled()).is_some() {
            tracee.detach(signal);
        } else if event == TraceEvent::GroupStop {
            tracee.stay_stopped();
        } else {
            tracee.resume(signal, slot.as_ref().is_some_and(|traced| traced.repairs.stops_at_calls()));
        }
    }

    /// Ends the calls whose timeouts have run out, and returns the next deadline.
    pub fn meet_deadlines(&mut self, now_ns: u64) -> Option<u64> {
        let mut next_ns = None::<u64>;
        self.with_deadlines.retain(|&tid| {
            let traced = self.threads.get_mut(&tid).and_then(|thread| thread.traced.as_mut());
            let Some((deadline_ns, traced)) =
                traced.and_then(|traced| Some((traced.repairs.deadline_ns()?, traced)))
            else {
                return false;
            };
            if deadline_ns <= now_ns {
                traced.repairs.interrupt(Tracee(tid));
                return false;
            }
            next_ns = Some(next_ns.map_or(deadline_ns, |next_ns| next_ns.min(deadline_ns)));
            true
        });
        next_ns
    }

    /// Spaces the stops out while they take much of our time, because threads then wait for each other's.
    pub fn throttle(&mut self, elapsed_ns: u64) {
        let percent = 100 * std::mem::take(&mut self.stopped_ns) / elapsed_ns.max(1);
        if percent > 20 {
            self.slowdown = (2 * self.slowdown).min(1024);
        } else if percent < 5 {
            self.slowdown = self.slowdown.div_ceil(2);
        }
    }
}
