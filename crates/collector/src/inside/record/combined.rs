//! The engine of `tickscope record`, which passes each process that cannot host the agent on to the outside engine.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tickscope_os::outside::{Answer, Channel, Request, Scope};
use tickscope_os::process::Process;
use tickscope_recorder::{ProcessId, Subscriber, Update, lock};
use tickscope_wire::{Counter, Obstacle};

use super::outside::OutsideEngine;
use super::preloaded::{Outcome, PreloadedEngine, Unhosted};
use crate::driver::Engine;

/// A process's sleepers are read only once we have heard of it, so with wall time we listen this often.
const WALL_POLL: Duration = Duration::from_millis(8);

pub struct RecordEngine {
    /// `None` for a process that was running already.
    pub agents: Option<PreloadedEngine>,
    pub outside: OutsideEngine,
    /// With wall time, a second sampler reads the sleepers of the processes that have agents.
    pub sleepers: Option<OutsideEngine>,
    pub running: Arc<Mutex<RunningProcesses>>,
    /// Only time can be sampled from outside.
    samples_time: bool,
    /// By the id of the request to follow them.
    asked: BTreeMap<u64, Unhosted>,
    /// It is told each warning once.
    warn: fn(&str),
    warned: Vec<String>,
    met_obstacle: bool,
    /// What the agent in the first program is going to report, and has been seen to.
    expected: Option<(u32, Obstacle)>,
}

/// What another thread needs in order to dump the processes, as of the last sweep.
#[derive(Clone, Default)]
pub struct RunningProcesses {
    pub pids: Vec<u32>,
    sampler: Option<Arc<Channel>>,
}

impl RunningProcesses {
    /// A thread can have only one tracer, so ours lets go while `dump` runs.
    pub fn standing_back<T>(&self, dump: impl FnOnce() -> T) -> T {
        let ask = |is_on| self.sampler.as_ref().map(|channel| channel.send(&Request::StandBack(is_on), None));
        ask(true);
        let result = dump();
        ask(false);
        result
    }
}

impl RecordEngine {
    pub fn new(
        agents: Option<PreloadedEngine>,
        outside: OutsideEngine,
        samples_time: bool,
        warn: fn(&str),
    ) -> Self {
        let (running, asked, warned) = Default::default();
        Self {
            agents,
            outside,
            sleepers: None,
            running,
            samples_time,
            asked,
            warn,
            warned,
            met_obstacle: false,
            expected: None,
        }
    }

    /// Whether a program that this keeps the agent out of can be sampled from outside.
    pub fn can_follow(obstacle: Obstacle) -> bool {
        // The kernel ends perf's events, and forbids tracing, when a program gains privileges.
        !matches!(obstacle, Obstacle::OtherProcessor | Obstacle::Privileged)
    }

    /// For the program that was started, when it is known not to host the agent.
    pub fn add_first_program(&mut self, program: Unhosted, subscriber: &mut dyn Subscriber) {
        self.expected = Some((program.pid, program.obstacle));
        self.add_unhosted(program, subscriber);
    }

    /// What the agents have found since the last call.
    fn take_unhosted(&mut self) -> Vec<Unhosted> {
        let mut programs =
            self.agents.as_mut().map(|agents| std::mem::take(&mut agents.unhosted)).unwrap_or_default();
        programs.retain(|program| {
            self.expected.take_if(|expected| *expected == (program.pid, program.obstacle)).is_none()
        });
        programs
    }

    fn add_unhosted(&mut self, program: Unhosted, subscriber: &mut dyn Subscriber) {
        self.met_obstacle = true;
        if self.samples_time && Self::can_follow(program.obstacle) {
            let scope =
                if program.has_started { Scope::Unhosted } else { Scope::NextProgram(program.name.clone()) };
            self.asked.insert(self.outside.follow(program.pid, scope), program);
        } else {
            subscriber.accept(ProcessId::NONE, &Update::Unsampled(program.name, program.obstacle));
        }
    }

    pub fn has_running_process(&self) -> bool {
        self.pids().any(|pid| Process::new(pid).is_running())
    }

    fn pids(&self) -> impl Iterator<Item = u32> {
        self.agents.iter().flat_map(PreloadedEngine::pids).chain(self.outside.pids())
    }

    /// Also closes the agents' socket, so that no later process hands over an arena that nobody would drain.
    pub fn into_outcome(self) -> Outcome {
        let outcome = self.agents.map(|agents| agents.outcome).unwrap_or_default();
        Outcome {
            reached: outcome.reached + self.outside.reached,
            met_obstacle: self.met_obstacle,
            ..outcome
        }
    }

    /// Asks for the sleepers of new processes, and gives the agents' engine the arenas that have come.
    fn join_sleepers(&mut self) {
        let Some(agents) = &mut self.agents else { return };
        let arrived = std::mem::take(&mut agents.arrived);
        let Some(sleepers) = &mut self.sleepers else { return };
        for (pid, hello) in arrived {
            sleepers.join(pid, &hello);
        }
        for joined in sleepers.joined.drain(..) {
            agents.add_sleepers(joined);
        }
        self.outside.warnings.append(&mut sleepers.warnings);
    }

    fn take_answers(&mut self, subscriber: &mut dyn Subscriber) {
        for pid in self.agents.iter().flat_map(PreloadedEngine::pids) {
            self.outside.forget_clock(pid);
        }
        let mut warnings = std::mem::take(&mut self.outside.warnings);
        for (id, answer) in std::mem::take(&mut self.outside.answers) {
            match (self.asked.remove(&id), answer) {
                (Some(Unhosted { name, obstacle, .. }), Answer::Refused(why)) => {
                    warnings
                        .push(format!("{name} cannot host the agent, nor be sampled from outside: {why}"));
                    subscriber.accept(ProcessId::NONE, &Update::Unsampled(name, obstacle));
                }
                (None, Answer::Refused(why)) => warnings.push(format!("the program is not sampled: {why}")),
                (Some(_), Answer::Missed) => {
                    subscriber.accept(ProcessId::NONE, &Update::Count(Counter::ProcessesMissed, 1))
                }
                _ => {}
            }
        }
        for warning in warnings {
            if !self.warned.contains(&warning) {
                (self.warn)(&warning);
                self.warned.push(warning);
            }
        }
    }
}

impl Engine for RecordEngine {
    type Error = Infallible;

    fn poll(&mut self, subscriber: &mut dyn Subscriber) -> Result<(), Infallible> {
        if let Some(agents) = &mut self.agents {
            agents.poll(subscriber)?;
        }
        if let Some(sleepers) = &mut self.sleepers {
            sleepers.poll(subscriber)?;
        }
        self.join_sleepers();
        for program in self.take_unhosted() {
            self.add_unhosted(program, subscriber);
        }
        self.outside.poll(subscriber)?;
        self.take_answers(subscriber);
        Ok(())
    }

    fn next_poll(&self) -> Option<Duration> {
        let for_wall = self.sleepers.is_some().then_some(WALL_POLL);
        self.agents.iter().filter_map(Engine::next_poll).chain(self.outside.next_poll()).chain(for_wall).min()
    }

    fn sweep(&mut self, subscriber: &mut dyn Subscriber) {
        if let Some(agents) = &mut self.agents {
            agents.sweep(subscriber);
        }
        for sampler in self.sleepers.iter_mut().chain([&mut self.outside]) {
            sampler.sweep(subscriber);
        }
        let mut pids = Vec::from_iter(self.pids());
        pids.sort_unstable();
        pids.dedup();
        *lock(&self.running) = RunningProcesses { pids, sampler: self.outside.channel().cloned() };
    }

    fn stop(&mut self, subscriber: &mut dyn Subscriber) {
        // Its samples would otherwise go on after the end of the recording.
        self.join_sleepers();
        for sampler in self.sleepers.iter_mut().chain([&mut self.outside]) {
            sampler.stop(subscriber);
        }
        self.join_sleepers();
        self.take_answers(subscriber);
        let Some(agents) = &mut self.agents else { return };
        agents.stop(subscriber);
        for Unhosted { name, obstacle, .. } in
            self.take_unhosted().into_iter().chain(std::mem::take(&mut self.asked).into_values())
        {
            self.met_obstacle = true;
            let update = match self.samples_time && Self::can_follow(obstacle) {
                true => Update::Count(Counter::ProcessesMissed, 1),
                false => Update::Unsampled(name, obstacle),
            };
            subscriber.accept(ProcessId::NONE, &update);
        }
    }

    fn cpu_ns(&self) -> u64 {
        self.agents.as_ref().map_or(0, Engine::cpu_ns) + self.outside.cpu_ns()
    }
}
