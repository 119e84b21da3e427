//! Taking perf's records: the copies of stacks, and the news of threads, mappings and switches.

use tickscope_os::outside::{PerfRecord, RecordKind, StackCopy, Task};
use tickscope_probe::sys;
use tickscope_unwind::{Host, Processor};
use tickscope_wire::Counter;
use tickscope_wire::event::{Source, WalkEnd};

use crate::memory::{Copied, Moment};
use crate::process::{Process, Walked};
use crate::sampler::{Purpose, Sampler};
use crate::thread::{LastSleep, Scheduling, Thread};

/// After this many of its stops have failed to come, we look whether a thread has blocked the signal.
const MAX_UNANSWERED: u64 = 2;

impl Sampler {
    pub fn drain_perf(&mut self) {
        if self.perf.is_err() {
            return;
        }
        // No record leads to an attachment, so the events can be out of `self` meanwhile.
        let Ok(mut perf) = std::mem::replace(&mut self.perf, Err(0)) else { return };
        let (sees_kernel, mut bytes) = (perf.sees_kernel, Vec::new());
        perf.drain(sys::now_ns(), |record| _ = self.take_record(record, sees_kernel, &mut bytes));
        self.perf = Ok(perf);
    }

    fn take_record(
        &mut self,
        PerfRecord { pid, tid, time_ns, kind }: PerfRecord<'_>,
        sees_kernel: bool,
        bytes: &mut Vec<u8>,
    ) -> Option<()> {
        let (task, is_dump) = (Task { pid, tid }, self.options.purpose == Purpose::Dump);
        let is_clock = self.options.event.is_none();
        match kind {
            RecordKind::Sample { cpu, event, weight, is_in_kernel, stack } => {
                // The record of its start may have been lost.
                let thread =
                    if is_dump { self.threads.get_mut(&tid)? } else { self.add_thread(task, time_ns)? };
                if !thread.counts_samples_of(cpu, event) {
                    return None;
                }
                thread.steal.note_running(time_ns);
                let mut weight = weight;
                if !sees_kernel {
                    self.settle_kernel_time(tid, time_ns, self.options.period_ns);
                } else if is_clock {
                    let cpu_ns = || Some(thread.activity.scheduler_totals()?.cpu_ns);
                    weight += thread.stalls.skipped_ns(time_ns, weight, cpu_ns);
                }
                self.take_copy(task, time_ns, weight, is_in_kernel, stack, bytes)?;
            }
            RecordKind::Mapping(mapping) => {
                self.processes.get_mut(&pid)?.modules.add(task, &mapping, time_ns, &mut self.walker.images);
            }
            RecordKind::Name { name, is_exec: true } if !is_dump => {
                self.restart_process(pid, name, time_ns)?
            }
            RecordKind::Name { .. } => self.threads.get_mut(&tid)?.is_renamed = true,
            RecordKind::Fork { .. } if is_dump => {}
            RecordKind::Fork { parent, parent_tid } => {
                self.inheritance.note_birth(tid, parent_tid, time_ns);
                if !self.processes.contains_key(&pid) {
                    let parent = self.processes.get(&parent)?;
                    let mut child = Process::new(time_ns, parent.name.clone(), true);
                    (child.modules, child.is_unhosted) = (parent.modules.inherited(), parent.is_unhosted);
                    self.processes.insert(pid, child);
                }
                self.add_thread(task, time_ns)?;
            }
            RecordKind::Exit => self.remove_thread(tid)?,
            RecordKind::SwitchIn => {
                self.pace.switches += 1;
                self.end_rest(tid);
                let thread = self.threads.get_mut(&tid)?;
                thread.steal.note_switched_in(time_ns);
                let before =
                    std::mem::replace(&mut thread.scheduling, Scheduling::Running { since_ns: time_ns });
                if let Scheduling::Asleep { since_ns } = before {
                    let was_stopped = thread.has_stopped_before(time_ns);
                    thread.last_sleep = Some(LastSleep::Ended { since_ns, woke_ns: time_ns });
                    if was_stopped {
                        self.note_pause(tid, time_ns.saturating_sub(since_ns));
                    }
                }
            }
            RecordKind::SwitchOut { is_preempted } => {
                if !sees_kernel {
                    self.settle_kernel_time(tid, time_ns, 0);
                }
                let thread = self.threads.get_mut(&tid)?;
                thread.steal.note_running(time_ns);
                thread.stalls.last_sample_ns = None;
                thread.steal.note_off_processor();
                thread.scheduling = if is_preempted {
                    Scheduling::Preempted
                } else {
                    Scheduling::Asleep { since_ns: time_ns }
                };
            }
            RecordKind::Lost(count) => self.note_loss(count),
        }
        Some(())
    }

    /// What was lost may have told of mappings and switches too.
    fn note_loss(&mut self, count: u64) {
        if self.options.samples_running()
            && let Some(lane) = self.processes.values().find_map(|process| process.lane.as_ref())
        {
            lane.count(Counter::LostRingFull, count);
            if self.options.event.is_none() {
                lane.count(Counter::LostNs, count * self.options.period_ns);
            }
        }
        for (&pid, process) in &mut self.processes {
            process.refresh_modules(Task::main_of(pid), &mut self.walker.images);
        }
        self.forget_scheduling();
    }

    fn take_copy(
        &mut self,
        task: Task,
        time_ns: u64,
        weight: u64,
        is_in_kernel: bool,
        stack: StackCopy<'_>,
        bytes: &mut Vec<u8>,
    ) -> Option<()> {
        let (tid, period_ns) = (task.tid, self.options.period_ns);
        if !self.is_sampled(tid, time_ns) {
            return None;
        }
        let (thread, process) = self.parts(tid)?;
        if is_in_kernel && thread.is_echo_of_stop(&stack.registers(), time_ns) {
            self.count(tid, Counter::SkippedEcho, 1);
            return None;
        }
        if !is_in_kernel && let Some(traced) = thread.traced.as_mut().filter(|traced| traced.timer.is_some())
        {
            if time_ns < traced.since_ns {
                thread.carried_ns += period_ns;
                return None;
            }
            traced.unanswered_ns += period_ns;
            if traced.unanswered_ns <= MAX_UNANSWERED * traced.weight_ns {
                return None;
            }
            let unanswered_ns = std::mem::take(&mut traced.unanswered_ns);
            if !thread.task.signals()?.blocks(traced.mark?.0) {
                return None;
            }
            (traced.timer, thread.retry_ns) = (None, 0);
            thread.carried_ns += unanswered_ns - period_ns;
        }
        let registers = stack.registers();
        process.is_in_exec &= is_in_kernel && process.modules.holding(registers.get(Host::PC)?).is_none();
        let is_in_exec = process.is_in_exec;
        let (thread_pointer, has_runtime) = (thread.thread_pointer, process.runtime().is_some());
        if !is_in_kernel && has_runtime && self.leave_to_stops(tid) {
            return None;
        }
        let is_cut = stack.read(bytes);
        let copy = Some(Copied { bytes, is_cut });
        let mut walked = if is_in_exec {
            Walked::nothing()
        } else {
            self.walk(Moment { copy, ..Moment::of(task, registers, thread_pointer) })?
        };
        let outgrew_copy = is_cut && walked.walk.end == WalkEnd::Unreadable;
        let needs_stops = self.processes.get(&task.pid)?.runtime().is_some() || outgrew_copy;
        // A dump can wait for the thread to leave the kernel.
        let can_wait = !is_in_kernel || self.options.purpose == Purpose::Dump;
        if can_wait && needs_stops && self.leave_to_stops(tid) {
            return None;
        }
        if outgrew_copy && self.options.event.is_some() {
            walked.walk.end = WalkEnd::Depth;
        }
        let (source, carried_ns) = match is_in_kernel {
            true => (Source::KernelTick, 0),
            false => (Source::Perf, std::mem::take(&mut self.threads.get_mut(&tid)?.carried_ns)),
        };
        if self.options.event.is_none() && self.processes.get(&task.pid)?.unseen_in_copies().is_some() {
            self.count(tid, Counter::GuestsUnseenNs, weight + carried_ns);
        }
        self.add_kernel_frames(&mut walked, stack.kernel_addresses());
        self.write(tid, time_ns, source, weight + carried_ns, Some(walked))
    }

    /// Returns whether the thread's next stop will stand for this copy too.
    fn leave_to_stops(&mut self, tid: u32) -> bool {
        // A stop comes by the clock, and so says nothing of where another event happened.
        if self.options.event.is_some() {
            if let Some(runtime) = self.parts(tid).and_then(|(_, process)| process.unseen_in_copies()) {
                let name = runtime.name();
                self.warn(format!(
                    "{name}'s own frames are left out, because they cannot be read at an event"
                ));
            }
            return false;
        }
        let has_timer = self.threads.get(&tid).is_some_and(Thread::has_timer);
        let will_stop = has_timer || self.stands_back || self.start_stops(tid, false).is_some();
        if will_stop && let Some(thread) = self.threads.get_mut(&tid) {
            thread.carried_ns += self.options.period_ns;
        }
        will_stop
    }

    /// Where perf shows only user mode, a thread's time on a processor beyond its samples was spent in the kernel, or taken by
    /// a hypervisor. As much of it as `/proc` confirms is written, with no stack.
    pub fn settle_kernel_time(&mut self, tid: u32, time_ns: u64, sampled_ns: u64) -> Option<()> {
        if self.options.event.is_some() || !self.options.samples_running() {
            return None;
        }
        let period_ns = self.options.period_ns;
        let thread = self.threads.get_mut(&tid)?;
        if let Scheduling::Running { since_ns } = thread.scheduling {
            thread.kernel.unsampled_ns += time_ns.saturating_sub(since_ns) as i64 - sampled_ns as i64;
            thread.scheduling = Scheduling::Running { since_ns: since_ns.max(time_ns) };
        } else if sampled_ns > 0 {
            thread.scheduling = Scheduling::Running { since_ns: time_ns };
        }
        // Up to a period is on its way to the next sample.
        let unseen_ns = u64::try_from(thread.kernel.unsampled_ns - period_ns as i64)
            .ok()
            .filter(|&ns| ns >= period_ns)?;
        thread.kernel.unsampled_ns -= unseen_ns as i64;
        let confirmed_ns =
            (thread.task.kernel_ns()? + Task::CLOCK_STEP_NS).saturating_sub(thread.kernel.written_ns);
        let weight_ns = unseen_ns.min(confirmed_ns);
        thread.kernel.written_ns += weight_ns;
        if weight_ns == 0 || self.options.purpose == Purpose::Dump || !self.is_sampled(tid, time_ns) {
            return None;
        }
        self.write(tid, time_ns, Source::KernelTick, weight_ns, None)?;
        self.count(tid, Counter::UnseenKernelNs, weight_ns);
        Some(())
    }
}
