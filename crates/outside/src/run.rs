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
const MAX_REST_NS: u64 = 250 * MS;

/// Work that recurs, and that gives way when it takes long.
struct Recurring {
    interval_ns: u64,
    /// The time from its start to the next is at least this many times what it took.
    rest: u64,
    last_ns: u64,
    due_ns: u64,
}

impl Recurring {
    fn every(interval_ns: u64, rest: u64) -> Self {
        Self { interval_ns, rest, last_ns: sys::now_ns(), due_ns: 0 }
    }

    /// `work` is given the time, and that of its last run.
    fn run_if_due(&mut self, work: impl FnOnce(u64, u64)) {
        let began_ns = sys::now_ns();
        if began_ns >= self.due_ns {
            work(began_ns, std::mem::replace(&mut self.last_ns, began_ns));
            let took_ns = sys::now_ns() - began_ns;
            let on_schedule_ns = (self.due_ns + self.interval_ns).max(began_ns + self.interval_ns / 2);
            self.due_ns =
                on_schedule_ns.max(began_ns + (self.rest * took_ns).min(self.interval_ns + MAX_REST_NS));
        }
    }
}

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
            if wakening.is_asked_to_end || (wakening.has_input && self.take_requests().is_none()) {
                return;
            }
            searches.run_if_due(|now_ns, _| self.search(now_ns));
            let sampler = &mut self.sampler;
            if sampler.needs_rounds() {
                rounds.run_if_due(|now_ns, _| sampler.round(now_ns));
                // Stops for want of perf are spaced out by their rounds.
                rounds.interval_ns = sampler.options.period_ns
                    * if sampler.perf.is_ok() { 1 } else { sampler.spacing.periods() };
            }
            if !is_dump {
                scans.run_if_due(|_, _| scan(sampler, false));
                slow_scans.run_if_due(|_, _| scan(sampler, true));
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

fn scan(sampler: &mut Sampler, with_perf: bool) {
    if with_perf && let Ok(perf) = &mut sampler.perf {
        perf.close_ended();
    }
    let processes = sampler.processes.iter().filter(|(_, process)| process.has_perf == with_perf);
    for pid in Vec::from_iter(processes.map(|(&pid, _)| pid)) {
        sampler.scan(pid);
    }
}

fn check(sampler: &mut Sampler, now_ns: u64, last_ns: u64) {
    sampler.spacing.adjust(now_ns - last_ns);
    if sampler.perf.as_ref().is_ok_and(|perf| !perf.sees_kernel) {
        // A thread that stays in the kernel gives no record at which its time would be settled.
        sampler.drain_perf();
        let running =
            sampler.threads.values().filter(|thread| matches!(thread.scheduling, Scheduling::Running { .. }));
        for tid in Vec::from_iter(running.map(|thread| thread.task.tid)) {
            sampler.settle_kernel_time(tid, now_ns, 0);
        }
    }
}
