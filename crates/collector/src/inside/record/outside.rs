//! The engine for processes that are sampled from outside. The sampler, a process of ours, hands over an arena for each.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tickscope_format::records;
use tickscope_os::outside::{
    Answer, Channel, FoundProcess, Report, Request, Scope, Task, Waiting, arena_layout,
};
use tickscope_os::{RemoteArena, process_cpu_ns};
use tickscope_recorder::catalog::Catalog;
use tickscope_recorder::{ProcessId, Subscriber, Update};
use tickscope_wire::{Counter, Hello, Settings};

use super::memory::{MemoryReader, Watch};
use crate::driver::Engine;
use crate::inside::code_logs::CodeLogs;
use crate::inside::intake::{Intake, Target};
use crate::inside::interpreters::ProcessInterpreters;
use crate::inside::outside_samples::OutsideSamples;
use crate::kernel::HIDDEN_KERNEL;

/// The longest that the sampler is waited for.
const PATIENCE: Duration = Duration::from_secs(10);
const SAMPLER_GONE: &str =
    "the process that samples from outside has ended early; check that no sandbox kills it";

pub struct OutsideEngine {
    /// It starts the sampler, and is `None` once that has been tried.
    command: Option<Command>,
    sampler: Option<(Child, Arc<Channel>)>,
    sampler_cpu_ns: u64,
    /// Those that came while there was no subscriber yet.
    early_reports: Vec<(Report, Option<File>)>,
    is_stopping: bool,
    intake: Intake,
    processes: Vec<Followed>,
    /// By pid: the CPU clock when we began, and as last seen.
    clocks: BTreeMap<u32, (u64, u64)>,
    ended_cpu_ns: u64,
    last_id: u64,
    /// The caller takes these.
    pub answers: Vec<(u64, Answer)>,
    pub warnings: Vec<String>,
    pub waits: BTreeMap<u32, Waiting>,
    pub deadlocked: BTreeSet<u32>,
    pub(super) joined: Vec<Joined>,
    pub reached: u64,
    pub memory: Option<MemoryReader>,
}

/// The arena of the sleepers of the process that said hello at this time.
pub(super) struct Joined {
    pub pid: u32,
    pub began_ns: u64,
    pub arena: RemoteArena,
}

struct Followed {
    pid: u32,
    arena: RemoteArena,
    target: Target,
    watch: Watch,
}

impl OutsideEngine {
    /// `command` runs `tickscope_outside::run`. Nothing is started until it is needed.
    pub fn new(command: Command, settings: Settings, wall_clock: bool) -> Self {
        Self {
            command: Some(command),
            sampler: None,
            sampler_cpu_ns: 0,
            early_reports: Vec::new(),
            is_stopping: false,
            intake: Intake::new(Settings { interrupter: false, ..settings }, wall_clock, None),
            processes: Vec::new(),
            clocks: BTreeMap::new(),
            ended_cpu_ns: 0,
            last_id: 0,
            answers: Vec::new(),
            warnings: Vec::new(),
            waits: BTreeMap::new(),
            deadlocked: BTreeSet::new(),
            joined: Vec::new(),
            reached: 0,
            memory: None,
        }
    }

    fn start(&mut self) -> io::Result<&Channel> {
        if let Some(mut command) = self.command.take() {
            let (channel, other_end) = Channel::pair()?;
            let child = command.stdin(other_end).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            self.sampler = Some((child, Arc::new(channel)));
        }
        self.channel().map(|channel| &**channel).ok_or_else(|| io::Error::other("it has ended"))
    }

    pub(super) fn channel(&self) -> Option<&Arc<Channel>> {
        self.sampler.as_ref().map(|(_, channel)| channel)
    }

    /// Starts the sampler, and waits until it can follow a process without delay.
    pub fn prepare(&mut self) {
        if let Ok(channel) = self.start() {
            channel.wait(PATIENCE);
        }
    }

    /// Returns the id that the answer will have.
    pub fn follow(&mut self, pid: u32, scope: Scope) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        match self.start().and_then(|channel| channel.send(&Request::Follow { id, pid, scope }, None)) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.answers.push((id, Answer::Missed))
            }
            Err(error) => {
                let why =
                    format!("the process that samples from outside cannot run ({error}); check `ulimit -a`");
                self.answers.push((id, Answer::Refused(why)));
            }
        }
        id
    }

    /// Has the sleepers of a process read, beside its agent.
    pub(super) fn join(&mut self, pid: u32, hello: &Hello) {
        let request = Request::Join { pid, began_ns: hello.time_ns, context_offset: hello.context_offset };
        if let Err(error) = self.start().and_then(|channel| channel.send(&request, None)) {
            self.warnings.push(format!(
                "some threads that sleep are not sampled, because the sampler cannot be reached ({error})"
            ));
        }
    }

    /// Starts the sampler, and returns what a child calls just before its `exec` in order to be followed from then on.
    /// We must have no other thread at the fork.
    pub fn follow_from_exec(&mut self) -> io::Result<impl Fn() + Send + Sync + use<>> {
        self.start()?;
        let channel = Arc::clone(self.channel().ok_or(io::ErrorKind::NotConnected)?);
        channel.wait(PATIENCE);
        let Some((Report::Ready, _)) = channel.receive()? else { return Err(io::ErrorKind::TimedOut.into()) };
        Ok(move || {
            // The child only waits for the answer, and leaves it for us to read.
            let request = Request::Follow { id: 0, pid: std::process::id(), scope: Scope::Unhosted };
            if channel.send(&request, None).is_ok() {
                channel.wait(PATIENCE);
            }
        })
    }

    /// Follows a running process and its descendants, and waits for the answer. The process's own report is left for a poll.
    pub fn attach(&mut self, pid: u32) -> Answer {
        self.follow(pid, Scope::Running);
        let began = Instant::now();
        while let (true, Some(channel)) =
            (self.answers.is_empty() && began.elapsed() < PATIENCE, self.channel())
        {
            channel.wait(PATIENCE);
            match channel.receive() {
                Ok(Some((Report::Answer(_, answer), _))) => return answer,
                Ok(Some(report)) => self.early_reports.push(report),
                Ok(None) => {}
                Err(_) => break,
            }
        }
        self.answers.pop().map_or(Answer::Refused(SAMPLER_GONE.into()), |(_, answer)| answer)
    }

    pub fn is_sampling(&self) -> bool {
        self.sampler.is_some()
    }

    pub(super) fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.iter().map(|process| process.pid)
    }

    /// The caller counts the CPU time of this process.
    pub(super) fn forget_clock(&mut self, pid: u32) {
        self.clocks.remove(&pid);
    }

    fn take_reports(&mut self, subscriber: &mut dyn Subscriber) {
        for (report, file) in std::mem::take(&mut self.early_reports) {
            self.take_report(report, file, subscriber);
        }
        while let Some(channel) = self.channel() {
            match channel.receive() {
                Ok(Some((report, file))) => self.take_report(report, file, subscriber),
                Ok(None) => return,
                Err(_) => {
                    self.warnings.push(SAMPLER_GONE.into());
                    self.part_with_sampler(subscriber);
                }
            }
        }
    }

    fn take_report(&mut self, report: Report, file: Option<File>, subscriber: &mut dyn Subscriber) {
        match report {
            Report::Ready => {}
            Report::Answer(id, answer) => self.answers.push((id, answer)),
            Report::Process(found) => match file.and_then(|file| RemoteArena::open(&file, arena_layout())) {
                Some(arena) => self.admit(found, arena, subscriber),
                None => subscriber.accept(ProcessId::NONE, &Update::Count(Counter::ProcessesUnreached, 1)),
            },
            Report::Warning(text) => self.warnings.push(text),
            Report::Sleepers { pid, began_ns } => {
                let arena = file.and_then(|file| RemoteArena::open(&file, arena_layout()));
                self.joined.extend(arena.map(|arena| Joined { pid, began_ns, arena }));
            }
            Report::Waiting(waiting) => _ = self.waits.insert(waiting.tid, waiting),
            Report::Deadlocked(tid) => _ = self.deadlocked.insert(tid),
            Report::Stopped => self.part_with_sampler(subscriber),
        }
    }

    fn part_with_sampler(&mut self, subscriber: &mut dyn Subscriber) {
        self.count_sampler_time(subscriber);
        // It lingers only to finish a transfer of the program's, and we do not wait for that.
        if let Some((mut child, _)) = self.sampler.take() {
            let began = Instant::now();
            while matches!(child.try_wait(), Ok(None)) && began.elapsed() < Duration::from_millis(200) {
                std::thread::sleep(Duration::from_micros(500));
            }
        }
    }

    fn count_sampler_time(&mut self, subscriber: &mut dyn Subscriber) {
        if let Some(cpu_ns) = self.sampler.as_ref().and_then(|(child, _)| process_cpu_ns(child.id())) {
            let used_ns = cpu_ns.saturating_sub(std::mem::replace(&mut self.sampler_cpu_ns, cpu_ns));
            subscriber.accept(ProcessId::NONE, &Update::Count(Counter::SamplerNs, used_ns));
        }
    }

    fn admit(&mut self, found: FoundProcess, arena: RemoteArena, subscriber: &mut dyn Subscriber) {
        let (FoundProcess { pid, own_pid, time_ns, earlier_cpu_ns, name }, id) = (found, ProcessId::unused());
        subscriber.accept(id, &Update::ProcessStarted(records::Process { pid, time_ns, name }));
        subscriber.accept(id, &Update::Count(Counter::ProcessesFromOutside, 1));
        let catalog = Arc::new(Mutex::new(Catalog::default().for_other_process()));
        // The sampler gives the ids that threads have in our namespace.
        let mut target = self.intake.new_target(id, pid, pid, 0, catalog);
        let logs_since_ns = Task::main_of(pid).started_ns().unwrap_or(time_ns);
        target.code_logs = Some(CodeLogs::new(pid, own_pid, logs_since_ns, None));
        target.interpreters = Some(ProcessInterpreters::default());
        target.outside = Some(OutsideSamples::default());
        self.processes.push(Followed { pid, arena, target, watch: Watch::default() });
        self.clocks.entry(pid).or_insert((earlier_cpu_ns, earlier_cpu_ns));
        self.reached += 1;
    }

    /// Drains every arena, and retires the processes whose arenas are closed. With no sampler, that is all of them.
    fn drain(&mut self, subscriber: &mut dyn Subscriber) {
        self.processes.retain_mut(|Followed { pid, arena, target, watch }| {
            let has_ended = arena.view().is_closed() || self.sampler.is_none();
            // The last samples can be the first to show that there is a perf map to look for.
            for _ in 0..if has_ended { 2 } else { 1 } {
                self.intake.drain(target, arena.view(), subscriber);
                if has_ended {
                    arena.view().close();
                }
            }
            if let Some(memory) = &mut self.memory {
                memory.poll(*pid, watch, target, subscriber);
            }
            if target.outside.as_mut().is_some_and(|samples| std::mem::take(&mut samples.lacks_kernel)) {
                self.warnings.push(HIDDEN_KERNEL.into());
            }
            if has_ended {
                target.flush_sleepers(subscriber);
                subscriber.accept(
                    target.id,
                    &Update::ProcessEnded((!self.is_stopping).then(tickscope_probe::sys::now_ns)),
                );
            }
            !has_ended
        });
    }
}

impl Engine for OutsideEngine {
    type Error = Infallible;

    fn poll(&mut self, subscriber: &mut dyn Subscriber) -> Result<(), Infallible> {
        self.take_reports(subscriber);
        self.drain(subscriber);
        self.intake.end_poll(self.processes.iter_mut().map(|process| &mut process.target), subscriber);
        Ok(())
    }

    fn next_poll(&self) -> Option<Duration> {
        self.is_sampling().then(|| self.intake.wait())
    }

    fn sweep(&mut self, subscriber: &mut dyn Subscriber) {
        for Followed { arena, target, .. } in &mut self.processes {
            self.intake.sweep(target, arena.view(), subscriber);
        }
        self.clocks.retain(|&pid, (earlier_ns, last_ns)| {
            let now_ns = process_cpu_ns(pid).filter(|now_ns| now_ns >= last_ns);
            match now_ns {
                Some(now_ns) => *last_ns = now_ns,
                None => self.ended_cpu_ns += *last_ns - *earlier_ns,
            }
            now_ns.is_some()
        });
        self.count_sampler_time(subscriber);
    }

    fn stop(&mut self, subscriber: &mut dyn Subscriber) {
        self.is_stopping = true;
        self.sweep(subscriber);
        self.ended_cpu_ns = self.cpu_ns();
        self.clocks.clear();
        let began = Instant::now();
        let mut has_asked = false;
        while let Some(channel) = self.channel().filter(|_| began.elapsed() < PATIENCE) {
            has_asked = has_asked || channel.send(&Request::Stop, None).is_ok();
            channel.wait(Duration::from_millis(10));
            self.take_reports(subscriber);
            self.drain(subscriber);
        }
        self.sampler = None;
        self.drain(subscriber);
        self.clocks.clear();
    }

    fn cpu_ns(&self) -> u64 {
        let used = |(&pid, &(earlier_ns, last_ns)): (&u32, &(u64, u64))| {
            process_cpu_ns(pid).unwrap_or(0).max(last_ns) - earlier_ns
        };
        self.ended_cpu_ns + self.clocks.iter().map(used).sum::<u64>()
    }
}
