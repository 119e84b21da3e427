//! Starting the sampler, which is this program again under a hidden command, and attaching it to a process.

use std::os::unix::process::CommandExt;
use std::process::Command;

use tickscope_collector::inside::record::OutsideEngine;
use tickscope_os::outside::{Answer, PerfEvent, Task};
use tickscope_outside::{Options, Purpose};
use tickscope_wire::Settings;

use crate::failure::Failure;

const PURPOSES: [Purpose; 5] =
    [Purpose::Attach, Purpose::BesideAgent, Purpose::Dump, Purpose::Launch, Purpose::Sleepers];

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = clap::value_parser!(u8).range(..PURPOSES.len() as i64))]
    purpose: u8,
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    period_ns: u64,
    depth: u32,
    #[arg(action = clap::ArgAction::Set)]
    wall_clock: bool,
    #[arg(action = clap::ArgAction::Set)]
    reads_interpreters: bool,
    #[arg(action = clap::ArgAction::Set)]
    locks: bool,
    #[arg(action = clap::ArgAction::Set)]
    tasks: bool,
    #[arg(action = clap::ArgAction::Set)]
    heaps: bool,
    #[arg(value_parser = PerfEvent::named)]
    event: Option<PerfEvent>,
    period: Option<u64>,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let options = Options {
        purpose: PURPOSES[usize::from(arguments.purpose)],
        period_ns: arguments.period_ns,
        depth: arguments.depth,
        wall_clock: arguments.wall_clock,
        reads_interpreters: arguments.reads_interpreters,
        locks: arguments.locks,
        tasks: arguments.tasks,
        heaps: arguments.heaps,
        event: arguments.event.map(|event| (event, arguments.period)),
    };
    tickscope_outside::run(options).map_err(|error| Failure::new(error.to_string()))
}

pub fn engine(
    Options { purpose, period_ns, depth, wall_clock, reads_interpreters, locks, tasks, heaps, event }: Options,
) -> OutsideEngine {
    // This path holds even if our file has been replaced. The environment may hold the agent by now.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("tickscope").arg("sampler").env_clear().current_dir("/");
    command.args([purpose as u64, period_ns, depth.into()].map(|number| number.to_string()));
    command.args([wall_clock, reads_interpreters, locks, tasks, heaps].map(|is_on| is_on.to_string()));
    if let Some((event, period)) = event {
        command.arg(event.name()).args(period.map(|period| period.to_string()));
    }
    OutsideEngine::new(command, Settings { period_ns, depth, ..Settings::default() }, wall_clock)
}

/// Fails unless the id is that of a process.
pub fn find_process(pid: u32) -> Result<Task, Failure> {
    match Task::of_thread(pid) {
        Some(task) if task.pid == pid => Ok(task),
        Some(task) => {
            Err(Failure::new(format!("{pid} is a thread of process {0}; give --pid {0}", task.pid)))
        }
        None => Err(Failure::new(format!("there is no process {pid}; find its id with `pgrep -a NAME`"))),
    }
}

pub fn attach(engine: &mut OutsideEngine, pid: u32) -> Result<(), Failure> {
    match engine.attach(pid) {
        Answer::Following => Ok(()),
        Answer::Missed => {
            Err(Failure::new(format!("process {pid} has ended, or is one of the kernel's own; check the id")))
        }
        Answer::Refused(why) => Err(Failure::new(format!("cannot sample process {pid}: {why}"))),
    }
}

pub fn process_id(text: &str) -> Result<u32, &'static str> {
    match Vec::from_iter(
        text.split(|character: char| character.is_whitespace() || character == ',')
            .filter(|word| !word.is_empty()),
    )[..]
    {
        [word] => {
            word.parse().ok().filter(|&pid| pid > 0).ok_or("give a process's id, which `pgrep -a NAME` finds")
        }
        [] => Err("the id is empty; check that the process is running, with `pgrep -a NAME`"),
        _ => Err("give one id; the process's children are recorded with it"),
    }
}
