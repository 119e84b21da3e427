//! Recording a program from its start: it is run with the agent preloaded, and the engine is driven until it ends.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tickscope_analysis::stage::Stage;
use tickscope_collector::inside::record::{MemoryReader, PreloadedEngine, RecordEngine, Unhosted};
use tickscope_collector::{Driver, Engine};
use tickscope_format::records::Start;
use tickscope_os::outside::allow_parent_to_trace;
use tickscope_os::{Listener, SeccompTrial};
use tickscope_outside::Purpose;
use tickscope_probe::{Route, executable, sys};
use tickscope_text::{count, parse_size, reason, say};
use tickscope_wire::{Counter, Invitation, Obstacle, Settings};

use super::agent::Agent;
use super::arguments::Arguments;
use super::child::Child;
use super::live::Live;
use super::recording::{OpenRecording, RecordingFile};
use super::relay::Relay;
use super::settings::Sampling;
use super::{preflight, settings, signals, summary};
use crate::failure::Failure;
use crate::sampler;

/// A child that has just been forked may not have reached us yet, so `--wait-all` waits this long for one.
const STRAGGLER_GRACE: Duration = Duration::from_millis(150);

/// A program that is being recorded.
struct Run {
    child: Child,
    driver: Driver<RecordEngine>,
    recording: OpenRecording,
    live: Option<Live>,
    /// The file may exist only while this is held, and the program's children still have to load it.
    agent: Option<Agent>,
}

/// Returns the program's exit status, or dies of the signal that ended the program.
pub fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let mut run = if arguments.event.is_some() { start_without_agent(arguments)? } else { start(arguments)? };
    let ran_to_its_end = collect(arguments, &mut run);
    let Run { mut child, mut driver, mut recording, live, agent: _agent } = run;

    let ended_ns = sys::now_ns();
    let mut stage_began = Instant::now();
    let usage = if ran_to_its_end { child.usage() } else { None };
    if let Some(agents) = &mut driver.engine.agents {
        agents.exited_program = usage.map(|usage| usage.pid);
    }
    let engine = driver.stop(&mut recording);
    let usage = usage.unwrap_or_default();
    // Each total misses some processes: the kernel's those that nobody waited for, and the engine's the brief ones.
    // The kernel's cannot be divided between the pieces of a recording.
    let cpu_ns = if recording.has_rotated() { engine.cpu_ns() } else { engine.cpu_ns().max(usage.cpu_ns) };
    let outcome = engine.into_outcome();
    let mut stages = vec![Stage::since(&mut stage_began, "empty the rings", &[(outcome.reached, "process")])];
    if let Some(status @ 1..) = child.status() {
        // Ctrl-C and SIGTERM are how a server is meant to end.
        let is_interrupted = [libc::SIGINT, libc::SIGTERM].contains(&(i32::from(status) - 128));
        let counter = if is_interrupted { Counter::RunsInterrupted } else { Counter::RunsFailed };
        recording.pipeline.store.recorder.set_counter(counter, 1);
    }
    let written = recording.finish(ended_ns, cpu_ns, usage.peak_resident_bytes);
    stages.push(Stage::since(&mut stage_began, "finish naming", &[]));
    if let Some(live) = live {
        live.stop(arguments.quiet);
    }
    summary::print(arguments, &outcome, &written, &stages, child.ending_signal());

    while child.status().is_none() {
        child.wait(Duration::from_secs(3600), &[]);
    }
    let (status, ending_signal) = (child.status().unwrap_or(1), child.ending_signal());
    drop(child);
    if let Some(signal) = ending_signal {
        signals::die_of(signal);
    }
    Ok(status)
}

/// Everything that can fail comes before the program is started, and no thread is started before it.
fn start(arguments: &Arguments) -> Result<Run, Failure> {
    let program = find_program(arguments)?;
    let prepared = arguments.live.prepare(&program)?;
    let relay = Relay::start(arguments.command.len()).map_err(|error| refused("catch signals", &error))?;
    let agent = Agent::unpack(arguments.heap.is_some())?;
    let Sampling { settings, perf, perf_refusal } = settings::choose_sampling(arguments)?;
    let [socket, token] = [0, 1].map(|which| RandomState::new().hash_one(which));
    let invitation = Invitation {
        socket,
        token,
        collector_pid: std::process::id(),
        runtime_options: !arguments.no_runtime_options,
        reads_interpreters: !arguments.no_interpreters,
        reads_tasks: arguments.tasks,
        wall_clock: arguments.is_wall_clock(),
        kernel_may_copy: !SeccompTrial::KernelCopy.is_fatal(),
        filters_that_allow_gathering: if SeccompTrial::KernelGather.is_fatal() {
            0
        } else {
            sys::seccomp_filter_count().unwrap_or(0)
        },
        settings,
    };
    let route = Route { invitation: &invitation, agent_path: agent.path().as_os_str().as_bytes() };
    let listener = Listener::bind(route).map_err(|error| refused("make a local socket", &error))?;

    let start = Start {
        engine: settings.engine_name().into(),
        perf_refusal,
        heap_interval: settings.heap_interval,
        heap_blocks: settings.heap_blocks,
        first_heap_interval: if settings.heap_interval_grows { Settings::FIRST_HEAP_INTERVAL } else { 0 },
        ..arguments.start_record(arguments.command_words())
    };
    let file = RecordingFile::create(arguments, &start)?;
    prepared.announce();
    if !start.perf_refusal.is_empty() && start.period_ns < start.kernel_tick_ns && !arguments.quiet {
        let rate = count(1_000_000_000 / start.kernel_tick_ns);
        say(format!("perf_event_open is refused here, so sampling at the kernel's tick of {rate} Hz"));
    }

    let mut variables = Vec::new();
    if !arguments.trace_class.is_empty() {
        variables.push(("TICKSCOPE_TRACE_CLASSES", arguments.trace_class.join("\n").into()));
    }
    let obstacle = preflight::obstacle(&program, settings.samples_time && !settings.interrupter);
    let mut outside = sampler::engine(arguments.outside_options(Purpose::BesideAgent)?);
    let is_from_outside = settings.samples_time && obstacle.is_some_and(RecordEngine::can_follow);
    if is_from_outside {
        outside.prepare();
    } else if obstacle.is_some() && !arguments.quiet {
        say(format!("{} cannot be sampled, and runs as it would alone", program.display()));
    }
    let mut sleepers =
        start.wall_clock.then_some(sampler::engine(arguments.outside_options(Purpose::Sleepers)?));
    if let Some(sleepers) = &mut sleepers {
        sleepers.prepare();
    }
    // A program that merely ignores the preload still passes it on to its children.
    let is_preload_safe = !matches!(obstacle, Some(Obstacle::OtherProcessor | Obstacle::Seccomp));
    let preload = is_preload_safe.then_some((agent.path(), &invitation));
    let before_exec = move || {
        if is_from_outside {
            allow_parent_to_trace();
        }
    };
    let child = Child::spawn(&program, &arguments.command, &variables, preload, before_exec, relay)?;

    let mut agents = PreloadedEngine::new(listener, settings, start.wall_clock, perf);
    agents.reads_interpreters = !arguments.no_interpreters;
    if let Some(interval) = arguments.heap {
        agents.memory = Some(MemoryReader::new(interval.bytes, invitation.runtime_options));
        outside.memory = Some(MemoryReader::new(interval.bytes, invitation.runtime_options));
    }
    let mut engine = RecordEngine::new(Some(agents), outside, settings.samples_time, |warning| say(warning));
    engine.sleepers = sleepers;
    let mut recording = OpenRecording::new(file, &start, arguments);
    if let Some(obstacle) = obstacle {
        let name = executable::process_name(program.as_os_str().as_bytes());
        let name = String::from_utf8_lossy(&name).trim_end_matches('\0').into();
        engine.add_first_program(
            Unhosted { pid: child.pid(), name, obstacle, has_started: true },
            &mut recording,
        );
    }
    let live = recording.pipeline.feed.as_ref().map(|feed| {
        prepared.start(&arguments.live, feed, &engine.running, &arguments.debug_dir, arguments.show_runtime)
    });
    Ok(Run { child, driver: Driver::new(engine), recording, live, agent: Some(agent) })
}

/// Like [`start`], for `--event`. The program waits before its `exec` until the sampler has opened the events.
fn start_without_agent(arguments: &Arguments) -> Result<Run, Failure> {
    let options = arguments.outside_options(Purpose::Launch)?;
    let program = find_program(arguments)?;
    let prepared = arguments.live.prepare(&program)?;
    let relay = Relay::start(arguments.command.len()).map_err(|error| refused("catch signals", &error))?;
    let mut outside = sampler::engine(options);
    let follow = outside.follow_from_exec().map_err(|error| refused("start the sampler", &error))?;
    let start = arguments.outside_start(&options, arguments.command_words());
    let file = RecordingFile::create(arguments, &start)?;
    prepared.announce();
    let before_exec = move || {
        allow_parent_to_trace();
        follow();
    };
    let child = Child::spawn(&program, &arguments.command, &[], None, before_exec, relay)?;

    let engine = RecordEngine::new(None, outside, true, |warning| say(warning));
    let recording = OpenRecording::new(file, &start, arguments);
    let live = recording.pipeline.feed.as_ref().map(|feed| {
        prepared.start(&arguments.live, feed, &engine.running, &arguments.debug_dir, arguments.show_runtime)
    });
    Ok(Run { child, driver: Driver::new(engine), recording, live, agent: None })
}

fn find_program(arguments: &Arguments) -> Result<PathBuf, Failure> {
    let name = &arguments.command[0];
    preflight::check(name).map_err(|failure| match name.to_str() {
        Some(size) if arguments.heap.is_some() && parse_size(size).is_some() => {
            Failure::usage(format!("{size} was taken for the program; write --heap={size}"))
        }
        _ => failure,
    })
}

pub(super) fn refused(action: &str, error: &io::Error) -> Failure {
    Failure::new(format!("cannot {action}: {}; check the sandbox's rules and `ulimit -a`", reason(error)))
}

/// Drives the engine until it is time to stop. Returns whether that is because the program has ended.
fn collect(arguments: &Arguments, Run { child, driver, recording, .. }: &mut Run) -> bool {
    let deadline = arguments.duration.map(|duration| Instant::now() + Duration::from_nanos(duration));
    let mut last_seen_running = Instant::now();
    let mut next_poll = driver.engine.next_poll();
    while let Some(wait) = next_poll {
        let left =
            deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let had_ended = child.status().is_some();
        let wakers = driver.engine.agents.as_ref().map(PreloadedEngine::wakers).unwrap_or_default();
        let was_told_to_stop = child.wait(wait.min(left), &wakers);
        if child.status().is_some() && (!arguments.wait_all || (had_ended && was_told_to_stop)) {
            break;
        }
        Ok(next_poll) = driver.step(recording);
        // A full disk is no reason to stop serving or pushing.
        if left.is_zero() || (recording.has_failed() && !arguments.live.is_used()) {
            return false;
        }
        if child.status().is_none() || driver.engine.has_running_process() {
            last_seen_running = Instant::now();
        } else if last_seen_running.elapsed() > STRAGGLER_GRACE {
            break;
        }
    }
    true
}
