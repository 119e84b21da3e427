//! The sampler's main loop: waiting, taking the collector's requests, and letting go at the end.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tickscope_os::outside::{
    Answer, Channel, Report, Request, SamplingEvents, Scope, Waiter, become_sampler,
};
use tickscope_os::sleep_precisely;
use tickscope_probe::sys;
use tickscope_wire::event::Source;

use crate::exec_guard;
use crate::process::Probe;
use crate::recurring::Recurring;
use crate::sampler::{Options, Purpose, Sampler};
use crate::thread::Scheduling;

const MS: u64 = 1_000_000;
/// Perf's rings wake us only when they fill, but a new process's files have to be opened while it is there.
const POLL_NS: u64 = 10 * MS;
/// How long a program that is about to be started is looked for, and how often.
const SEARCH_NS: u64 = 200 * MS;
const SEARCH_INTERVAL_NS: u64 = MS;
/// A dump waits this long for threads that are running to be sampled.
const DUMP_NS: u64 = 300 * MS;

struct Search {
    id: u64,
    pid: u32,
    name: String,
    until_ns: u64,
}

struct Loop {
    sampler: Sampler,
    channel: Channel,
    waiter: Waiter,
    searches: Vec<Search>,
    dump_ends_ns: Option<u64>,
}

/// Runs until the collector, at the other end of standard input, asks for the end or is gone.
pub fn run(options: Options) -> io::Result<()> {
    become_sampler();
    sleep_precisely();
    let (waiter, channel) = (Waiter::new()?, Channel::standard_input()?);
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let reaper = std::thread::current();
    // The tracees go free when this thread ends. A whole process takes milliseconds to end, in which nobody would see to them.
    let tracer = std::thread::Builder::new().spawn(move || {
        let sampler = Sampler::new(options);
        let mut main = Loop { sampler, channel, waiter, searches: Vec::new(), dump_ends_ns: None };
        main.sampler.report(Report::Ready);
        main.sample();
        main.end();
        std::mem::forget(main);
        IS_OVER.store(true, SeqCst);
        reaper.unpark();
    })?;
    exec_guard::stand_by(|| IS_OVER.load(SeqCst) || tracer.is_finished());
    tracer.join().map_err(|_| io::Error::other("the sampler has panicked"))
}

impl Loop {
    fn sample(&mut self) {
        let is_dump = self.sampler.options.purpose == Purpose::Dump;
        let mut rounds = Recurring::every(self.sampler.options.period_ns, if is_dump { 1 } else { 4 });
        let mut task_rounds = Recurring::every(2 * self.sampler.options.period_ns, 12);
        let mut scans = Recurring::every(POLL_NS, 50);
        let mut checks = Recurring::every(100 * MS, 0);
        let mut slow_scans = Recurring::every(1000 * MS, 200);
        let mut searches = Recurring::every(SEARCH_INTERVAL_NS, 5);
        while send_reports(&mut self.sampler, &self.channel).is_ok() && !self.is_dump_over() {
            let (now_ns, sampler) = (sys::now_ns(), &mut self.sampler);
            let due = [
                Some(now_ns + POLL_NS),
                sampler.needs_rounds().then_some(rounds.due_ns),
                (!self.searches.is_empty()).then_some(searches.due_ns),
                sampler.meet_deadlines(now_ns),
                sampler.start_new_threads(now_ns),
            ];
            let timeout =
                Duration::from_nanos(due.into_iter().flatten().min().unwrap_or(0).saturating_sub(now_ns));
            let wakening =
                self.waiter.wait(sampler.perf.iter().flat_map(SamplingEvents::descriptors), timeout);
            sampler.take_stops();
            sampler.drain_perf();
            sampler.attach_doubtful();
            sampler.introduce_go_programs();
            if wakening.is_asked_to_end || (wakening.has_input && self.take_requests().is_none()) {
                return;
            }
            searches.run_if_due(|now_ns, _| self.search(now_ns));
            let sampler = &mut self.sampler;
            if sampler.needs_rounds() {
                rounds.run_if_due(|now_ns, _| sampler.round(now_ns));
                rounds.interval_ns = sampler.round_interval_ns();
            }
            if !is_dump {
                task_rounds.run_if_due(|now_ns, _| sampler.sample_tasks(now_ns));
                scans.run_if_due(|_, last_ns| scan(sampler, false, last_ns));
                slow_scans.run_if_due(|_, last_ns| scan(sampler, true, last_ns));
                checks.run_if_due(|now_ns, last_ns| check(sampler, now_ns, last_ns));
            }
        }
    }

    /// Returns `None` when it is time to end.
    fn take_requests(&mut self) -> Option<()> {
        while let Some((request, _)) = self.channel.receive().ok()? {
            match request {
                Request::Follow { id, pid, scope: Scope::NextProgram(name) } => {
                    self.searches.push(Search { id, pid, name, until_ns: sys::now_ns() + SEARCH_NS });
                }
                Request::Follow { id, pid, scope } => {
                    let answer = if scope == Scope::Running {
                        self.sampler.follow(pid, false)
                    } else {
                        self.sampler.follow_unhosted(pid)
                    };
                    self.sampler.report(Report::Answer(id, answer));
                    if self.sampler.options.purpose == Purpose::Dump {
                        self.dump_ends_ns = Some(sys::now_ns() + DUMP_NS);
                    }
                }
                Request::Join { pid, began_ns, context_offset } => {
                    self.sampler.join(pid, Probe { began_ns, context_offset });
                }
                Request::StandBack(is_on) => self.sampler.stands_back = is_on,
                Request::Stop => return None,
            }
        }
        Some(())
    }

    fn search(&mut self, now_ns: u64) {
        self.searches.retain(|search| {
            let answer = self.sampler.follow_next_program(search.pid, &search.name);
            let Some(answer) = answer.or((now_ns >= search.until_ns).then_some(Answer::Missed)) else {
                return true;
            };
            self.sampler.report(Report::Answer(search.id, answer));
            false
        });
    }

    /// A thread that has given no sample by the end is listed without a stack.
    fn is_dump_over(&mut self) -> bool {
        let Some(ends_ns) = self.dump_ends_ns else { return false };
        let unsampled = self.sampler.threads.values().filter(|thread| thread.samples == 0);
        let tasks = Vec::from_iter(unsampled.map(|thread| thread.task));
        if !tasks.is_empty() && sys::now_ns() < ends_ns {
            return false;
        }
        for task in tasks.into_iter().filter(|task| task.has_memory()) {
            self.sampler.write(task.tid, sys::now_ns(), Source::Awake, 0, None);
        }
        self.sampler.report_deadlocks();
        self.sampler.dump_tasks();
        true
    }

    fn end(&mut self) {
        self.sampler.stop_sampling();
        for search in std::mem::take(&mut self.searches) {
            self.sampler.report(Report::Answer(search.id, Answer::Missed));
        }
        self.sampler.report(Report::Stopped);
        self.sampler
            .let_go(|sampler| send_reports(sampler, &self.channel).is_ok() && !sampler.outbox.is_empty());
    }
}

/// It fails if the collector has gone.
fn send_reports(sampler: &mut Sampler, channel: &Channel) -> io::Result<()> {
    while let Some((report, file)) = sampler.outbox.front() {
        match channel.send(report, file.as_ref()) {
            Ok(()) => sampler.outbox.pop_front(),
            Err(error) if [Some(libc::EAGAIN), Some(libc::ETOOMANYREFS)].contains(&error.raw_os_error()) => {
                break;
            }
            Err(error) => return Err(error),
        };
    }
    Ok(())
}

fn scan(sampler: &mut Sampler, with_perf: bool, last_scan_ns: u64) {
    if with_perf && let Ok(perf) = &mut sampler.perf {
        perf.close_ended();
    }
    let processes = sampler.processes.iter().filter(|(_, process)| process.has_perf == with_perf);
    for pid in Vec::from_iter(processes.map(|(&pid, _)| pid)) {
        sampler.scan(pid, last_scan_ns);
    }
}

fn check(sampler: &mut Sampler, now_ns: u64, last_ns: u64) {
    sampler.spacing.adjust(now_ns - last_ns);
    sampler.limit_switches(now_ns - last_ns);
    if sampler.options.samples_running() && sampler.perf.as_ref().is_ok_and(|perf| !perf.sees_kernel) {
        // A thread that stays in the kernel gives no record at which its time would be settled.
        sampler.drain_perf();
        let running =
            sampler.threads.values().filter(|thread| matches!(thread.scheduling, Scheduling::Running { .. }));
        for tid in Vec::from_iter(running.map(|thread| thread.task.tid)) {
            sampler.settle_kernel_time(tid, now_ns, 0);
        }
    }
}
