//! Seeing to a thread that ptrace holds still: taking its sample, repairing its call, and letting it go on.

use std::time::Duration;

use tickscope_os::SchedulerTotals;
use tickscope_os::outside::{Task, TraceEvent, Tracee};
use tickscope_probe::sys;
use tickscope_wire::Counter;
use tickscope_wire::event::Source;

use crate::memory::Moment;
use crate::sampler::{Purpose, Sampler};
use crate::thread::place_of;

/// The longest that a thread is held while another takes a signal, and how long we do without that after it has not helped.
const SIBLING_WAIT_NS: u64 = 2_000_000;
const SIBLING_RETRY_NS: u64 = 1_000_000_000;

impl Sampler {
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
                let stop = tracee.registers().map(|(registers, _)| (place_of(&registers), sys::now_ns()));
                thread.last_stops = [stop, thread.last_stops[0]];
            }
            // The walk needs the mappings up to this moment.
            self.drain_perf();
            let began_ns = sys::now_ns();
            let signal = self.take_stop(tracee, event).unwrap_or(if let TraceEvent::Signal(signal) = event {
                signal
            } else {
                0
            });
            self.wait_for_sibling(tracee);
            let stopped_ns = sys::now_ns() - began_ns;
            self.let_go_on(tracee, event, signal);
            self.spacing.work_ns += stopped_ns;
            // Perf's records give the whole pause, with the time that each side takes to wake.
            if self.parts(tracee.0).is_some_and(|(_, process)| !process.has_perf) {
                self.note_pause(tracee.0, stopped_ns);
            }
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
            self.note_new_thread(tid);
        }
        let thread = self.threads.get_mut(&tid)?;
        let (task, traced) = (thread.task, thread.traced.as_mut()?);
        let is_timer = matches!((event, traced.mark), (TraceEvent::Signal(signal), Some(mark)) if signal == mark.0 && tracee.signal_mark() == Some(mark));
        if is_timer {
            tracee.acknowledge();
        }
        let asked = traced.asked.take();
        if is_timer || asked.is_some() {
            self.sample_stopped(task, now_ns, asked.filter(|_| !is_timer));
        }
        let thread = self.threads.get_mut(&tid)?;
        let mut repairs = std::mem::take(&mut thread.traced.as_mut()?.repairs);
        match event {
            TraceEvent::Signal(signal) => {
                // A write raises these two itself, as it fails.
                let can_disturb = || {
                    ![libc::SIGPIPE, libc::SIGXFSZ].contains(&signal)
                        || tracee.system_call().is_some_and(|call| call.result == -i64::from(libc::EINTR))
                };
                let is_ignored =
                    || can_disturb() && task.signals().is_some_and(|signals| signals.discards(signal));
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
        let skipped = self.spacing.periods() - 1;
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
        let walked = self.walk(Moment::of(task, registers, thread_pointer))?;
        self.count(task.tid, Counter::SkippedThrottled, skipped);
        self.write(task.tid, time_ns, source, weight_ns, Some(walked))
    }

    /// An ignored signal that came for the process during this stop has woken another thread. If this one went on and took it
    /// first, that thread's call would fail with no stop at which to repair it.
    fn wait_for_sibling(&mut self, tracee: Tracee) -> Option<()> {
        let (thread, process) = self.parts(tracee.0)?;
        let began_ns = sys::now_ns();
        if process.thread_count == 1 || began_ns < process.sibling_retry_ns {
            return None;
        }
        let signal = tracee.pending_for_process()?;
        while thread.task.signals()?.discards(signal) && tracee.pending_for_process() == Some(signal) {
            if sys::now_ns() > began_ns + SIBLING_WAIT_NS {
                process.sibling_retry_ns = began_ns + SIBLING_RETRY_NS;
                break;
            }
            std::thread::sleep(Duration::from_micros(20));
        }
        Some(())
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

    pub fn note_pause(&mut self, tid: u32, pause_ns: u64) {
        self.spacing.pauses_ns.push(pause_ns);
        self.count(tid, Counter::StoppedNs, pause_ns);
    }
}
