//! Beginning to follow a process, and keeping up with one of which perf tells nothing.

use std::io;

use tickscope_os::outside::{Access, Answer, Task, TaskMemory, Tracee, why_refused};
use tickscope_os::{SchedulerTotals, process_cpu_ns};
use tickscope_probe::sys;

use crate::exec_guard;
use crate::modules::hosts_agent;
use crate::process::{Probe, Process};
use crate::sampler::{Purpose, Sampler};
use crate::seizing::TRACES_ITSELF;
use crate::thread::{Scheduling, Thread};

/// A thread that begins while we attach is found by the next pass, or inherits its events.
const PASSES: usize = 3;

fn live_thread(pid: u32) -> Option<Task> {
    let main = Task::main_of(pid);
    if main.has_memory() { Some(main) } else { Task::all_of(pid).into_iter().find(|task| task.has_memory()) }
}

/// Whether a process has finished its `exec`, and has no agent so far.
fn lacks_agent(task: Task) -> bool {
    let mappings = task.code_mappings();
    let has =
        |text: &str| mappings.iter().any(|mapping| String::from_utf8_lossy(&mapping.path).contains(text));
    has("[vdso]") && !hosts_agent(has)
}

impl Sampler {
    /// Follows a process and its descendants. One that `is_new` is taken to have used no CPU time before.
    pub fn follow(&mut self, pid: u32, is_new: bool) -> Answer {
        let answer = self.follow_one(pid, is_new);
        if answer == Answer::Following && self.options.purpose != Purpose::Dump {
            for child in Task::children_of(pid) {
                self.follow_child(child, is_new);
            }
        }
        answer
    }

    /// Follows a new process that is known not to be sampled by an agent.
    pub fn follow_unhosted(&mut self, pid: u32) -> Answer {
        let answer = self.follow(pid, true);
        self.processes.entry(pid).and_modify(|process| process.is_unhosted = true);
        answer
    }

    /// Begins to read the sleepers of a process that has a probe.
    pub fn join(&mut self, pid: u32, probe: Probe) -> Option<()> {
        // The record of the `exec` that began the probe's program must not come after this.
        self.drain_perf();
        // Without perf, what we know may be of its last program.
        if self.processes.get(&pid).is_some_and(|process| !process.has_perf) {
            for tid in self.threads_of(pid) {
                self.remove_thread(tid);
            }
        }
        self.follow_one(pid, true);
        for tid in self.threads_of(pid) {
            self.end_rest(tid);
            let thread = self.threads.get_mut(&tid)?;
            thread.name.clear();
            thread.is_renamed = true;
            // We hear of a probe some milliseconds late, and a sleep that is under way gets those too.
            thread.wall.seen_ns = match (thread.scheduling, thread.activity.scheduler_totals()) {
                (Scheduling::Asleep { since_ns }, _) => since_ns.max(probe.began_ns),
                (Scheduling::Unknown, Some(totals)) if tid == pid => {
                    probe.began_ns + totals.cpu_ns + totals.queued_ns
                }
                _ => thread.wall.seen_ns,
            };
        }
        let process = self.processes.get_mut(&pid)?;
        process.forget_lane();
        process.probe = Some(probe);
        Some(())
    }

    fn follow_child(&mut self, pid: u32, is_new: bool) {
        // SAFETY: it takes no argument.
        let is_ours = pid == unsafe { libc::getppid() } as u32 || pid == std::process::id();
        self.drain_perf();
        if !is_ours
            && !self.processes.contains_key(&pid)
            && let Answer::Refused(why) = self.follow(pid, is_new)
        {
            self.warn(format!("process {pid}, a child, is not sampled: {why}"));
        }
    }

    fn follow_one(&mut self, pid: u32, is_new: bool) -> Answer {
        if self.processes.contains_key(&pid) {
            return Answer::Following;
        }
        let Some(task) = live_thread(pid) else { return Answer::Missed };
        let (began_ns, is_dump) = (sys::now_ns(), self.options.purpose == Purpose::Dump);
        let earlier_cpu_ns = if is_new { 0 } else { process_cpu_ns(pid).unwrap_or(0) };
        let attached = self.attach(task.tid);
        let readable = TaskMemory(task.tid).check_allowed();
        let name = Task::main_of(pid).name().unwrap_or_default();
        // A dump gives events only to the threads that it finds running.
        let mut process = Process::new(began_ns, name, attached.is_ok() && !is_dump);
        process.earlier_cpu_ns = earlier_cpu_ns;
        process.refresh_modules(task, &mut self.walker.images);
        let mut is_seized = false;
        if let Err(perf_error) = &attached
            && self.options.samples_running()
        {
            let may_trace = Tracee::CAN_REPEAT_CALLS && self.options.event.is_none();
            let traceable = match readable {
                Ok(()) if is_dump => Ok(()),
                Ok(()) if may_trace && process.traces_itself() => {
                    return Answer::Refused(TRACES_ITSELF.into());
                }
                Ok(()) if may_trace => exec_guard::seize(task).map(|()| is_seized = true),
                Ok(()) => return Answer::Refused(why_refused(task, Access::Perf, perf_error)),
                Err(error) => Err(error),
            };
            if let Err(error) = traceable {
                if !task.has_memory() {
                    return Answer::Missed;
                }
                let causes =
                    [why_refused(task, Access::Perf, perf_error), why_refused(task, Access::Ptrace, &error)];
                return Answer::Refused(if causes[0] == causes[1] {
                    causes[0].clone()
                } else {
                    causes.join(". Or: ")
                });
            }
        } else if let Err(error) = &readable
            && self.options.wall_clock
            && task.has_memory()
        {
            self.warn(format!(
                "threads that sleep have no stacks: {}",
                why_refused(task, Access::Ptrace, error)
            ));
        }

        self.processes.insert(pid, process);
        if let Some(thread) = self.add_running_thread(task, began_ns) {
            thread.is_attached = attached.is_ok();
        }
        if is_seized {
            self.note_seized(task.tid, false);
        }
        if matches!(self.options.purpose, Purpose::Attach | Purpose::Dump) {
            self.open_lane(task);
        }
        self.add_other_threads(pid);
        if is_seized {
            self.seize_siblings(pid);
        }
        Answer::Following
    }

    pub fn attach(&mut self, tid: u32) -> io::Result<()> {
        self.perf.as_mut().map_err(|number| io::Error::from_raw_os_error(*number))?.attach(tid)?;
        // A launched program has not begun, and a dump follows no new thread.
        if !matches!(self.options.purpose, Purpose::Launch | Purpose::Dump) {
            let is_asleep = Task::main_of(tid).state() == Some(b'S');
            self.inheritance.note_attached(tid, sys::now_ns(), is_asleep);
        }
        Ok(())
    }

    /// Gives events of their own to the threads that may have inherited too few.
    pub fn attach_doubtful(&mut self) {
        for tid in std::mem::take(&mut self.inheritance.doubtful) {
            if self.threads.get(&tid).is_some_and(|thread| !thread.is_attached) && self.attach(tid).is_ok() {
                self.end_rest(tid);
                self.threads.entry(tid).and_modify(|thread| {
                    (thread.is_attached, thread.scheduling) = (true, Scheduling::Unknown);
                });
            }
        }
    }

    fn add_running_thread(&mut self, task: Task, time_ns: u64) -> Option<&mut Thread> {
        let needs_kernel_time = self.perf.as_ref().is_ok_and(|perf| !perf.sees_kernel);
        let thread = self.add_thread(task, time_ns)?;
        if needs_kernel_time {
            thread.kernel.written_ns = task.kernel_ns().unwrap_or(0);
        }
        let cpu_ns = thread.cpu_ns().unwrap_or(0);
        thread.stalls.counted_ns = cpu_ns;
        thread.steal.begin_at(cpu_ns);
        Some(thread)
    }

    /// Adds a thread that a scan has found. It has slept for what its totals leave of its age, and the next round counts that.
    fn add_found_thread(&mut self, task: Task, began_ns: u64, now_ns: u64) -> Option<()> {
        if !self.threads.contains_key(&task.tid) {
            let thread = self.add_thread(task, now_ns)?;
            let totals = thread.activity.scheduler_totals()?;
            thread.wall.seen_ns = now_ns.min(began_ns + totals.cpu_ns + totals.queued_ns);
            // Its turns so far say whether it slept for that time, should the round find it awake.
            thread.wall.unread.last_totals = Some(SchedulerTotals { timeslices: 0, ..totals });
        }
        Some(())
    }

    fn add_other_threads(&mut self, pid: u32) -> Option<()> {
        let Process { has_perf, began_ns, .. } = *self.processes.get(&pid)?;
        for _ in 0..PASSES {
            let mut tasks = Task::all_of(pid);
            tasks.retain(|task| {
                !self.threads.contains_key(&task.tid) && (task.tid != pid || task.has_memory())
            });
            // Attaching to thousands takes a while, and a sleeper's time can be made up for.
            tasks.sort_by_cached_key(|task| task.state() != Some(b'R'));
            for task in tasks {
                // The threads that have their events fill the rings meanwhile.
                self.drain_perf();
                match if has_perf { self.attach(task.tid) } else { Ok(()) } {
                    Ok(()) => self.add_running_thread(task, began_ns)?.is_attached = has_perf,
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    Err(error) => self.warn(format!(
                        "some threads are not sampled: {}",
                        why_refused(task, Access::Perf, &error)
                    )),
                }
            }
        }
        Some(())
    }

    /// Looks for a program of this name that has no agent, in a process or among its children.
    pub fn follow_next_program(&mut self, pid: u32, name: &str) -> Option<Answer> {
        if self.processes.get(&pid).is_some_and(|process| process.has_perf) {
            return Some(Answer::Following);
        }
        let mut answer = None;
        for task in [pid].into_iter().chain(Task::children_of(pid)).map(Task::main_of) {
            if task.name().is_none_or(|own| String::from_utf8_lossy(&own) != name) {
                continue;
            }
            // We may not read the mappings of another user's process, and following it then says why.
            if lacks_agent(task) || (task.has_memory() && task.path("exe").read_link().is_err()) {
                answer = Some(self.follow_unhosted(task.pid));
            }
        }
        answer
    }

    /// Looks for the threads that have begun and ended, and without perf also for children and for an `exec`.
    pub fn scan(&mut self, pid: u32, last_scan_ns: u64) -> Option<()> {
        // A process that has not run has not changed.
        let (cpu_ns, process) = (process_cpu_ns(pid), self.processes.get_mut(&pid)?);
        let is_unchanged = std::mem::replace(&mut process.scanned_cpu_ns, cpu_ns) == cpu_ns;
        if is_unchanged && cpu_ns.is_some() && self.options.purpose == Purpose::Sleepers {
            return None;
        }
        let now_ns = sys::now_ns();
        let mut tasks = Task::all_of(pid);
        tasks.retain(|task| task.tid != pid || task.has_memory());
        let start_time = Task::main_of(pid).start_time();
        // Whatever ended before the listing has its records in the rings by now.
        self.drain_perf();
        let process = self.processes.get_mut(&pid)?;
        if *process.start_time.get_or_insert(start_time.unwrap_or(0)) != start_time.unwrap_or(0) {
            tasks.clear();
        }
        let (has_perf, first_sp) = (process.has_perf, process.first_sp());
        if !has_perf {
            // A thread that is new began halfway since the last scan, on average.
            let began_ns = last_scan_ns.max(process.began_ns).midpoint(now_ns);
            for &task in &tasks {
                self.add_found_thread(task, began_ns, now_ns);
            }
        }
        for tid in self.threads_of(pid) {
            let task = Task { pid, tid };
            if tasks.binary_search_by_key(&tid, |task| task.tid).is_err()
                && (tasks.is_empty() || !task.has_memory())
            {
                self.remove_thread(tid);
            }
        }
        let task = *tasks.first().filter(|_| !has_perf)?;
        if let (Some(known), Some(now)) = (first_sp, task.first_sp())
            && known != now
        {
            self.restart_process(pid, task.name()?, now_ns);
        }
        self.processes.get_mut(&pid)?.refresh_modules(task, &mut self.walker.images);
        // A child that has a probe is joined when that says so.
        if self.options.samples_running() {
            for child in tasks.into_iter().flat_map(Task::children) {
                self.follow_child(child, true);
            }
        }
        Some(())
    }
}
