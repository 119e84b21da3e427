//! `tickscope record`.

mod agent;
mod child;
mod collector;
mod cost;
mod inherited;
mod live;
mod outlets;
mod placement;
mod preflight;
mod relay;
mod rotation;
mod signals;
mod summary;
mod witness;

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use tickscope_collector::Intake;
use tickscope_format::records::Start;
use tickscope_os::{Listener, PerfOpener, SeccompTrial};
use tickscope_probe::{Route, executable, sys};
use tickscope_recorder::{Recorder, start_record};
use tickscope_text::{count, parse_size, reason};
use tickscope_wire::{Invitation, Obstacle, Settings};

use self::agent::Agent;
use self::child::Child;
use self::collector::Collector;
use self::live::LiveArguments;
use self::outlets::Outlets;
use self::placement::Placement;
use self::relay::Relay;
use self::rotation::Rotation;
use crate::failure::{Failure, cannot_write};
use crate::input::seconds;
use crate::output::Output;
use crate::terminal;

/// The `si_fd` that marks our perf signals. A program is unlikely to have its own signals from so high a one.
const PERF_DESCRIPTOR: i32 = 917;
/// A child that has just been forked may not have said hello yet.
const STRAGGLER_GRACE: Duration = Duration::from_millis(150);

#[derive(clap::Args)]
#[command(override_usage = "tickscope record [OPTIONS] -- PROGRAM [ARGS]...")]
pub struct Arguments {
    /// The recording to write; an earlier one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = crate::DEFAULT_FILE)]
    output: PathBuf,
    /// Keep only about this much of the newest samples on disk, as FILE and FILE.earlier
    #[arg(long, value_name = "BYTES", value_parser = max_size)]
    max_size: Option<u64>,
    /// Samples per second of each thread's time, up to 10000
    #[arg(long, value_name = "HZ", default_value_t = Settings::DEFAULT_RATE, allow_negative_numbers = true,
        value_parser = |text: &str| whole_number(text, Settings::RATES))]
    rate: u32,
    /// The most frames in a stack; a deeper one keeps its leaf end, and is marked
    #[arg(long, value_name = "N", default_value_t = Settings::DEFAULT_DEPTH, allow_negative_numbers = true,
        value_parser = |text: &str| whole_number(text, Settings::DEPTHS))]
    depth: u32,
    /// The time to sample
    #[arg(long, value_enum, default_value_t = Clock::Cpu)]
    clock: Clock,
    /// What triggers samples
    #[arg(long, value_enum, default_value_t = Engine::Auto)]
    engine: Engine,
    /// Also sample allocations, one in this many bytes on average; 1 records them all [default: 512K]
    #[arg(long, value_name = "BYTES", num_args = 0..=1, require_equals = true, default_missing_value = "512K", value_parser = heap_interval, help_heading = "Memory")]
    heap: Option<u64>,
    /// How many sampled allocations of a process can be live at once [default: enough for a 128 GiB heap, or 16 million]
    #[arg(long, value_name = "N", requires = "heap", allow_negative_numbers = true, value_parser = |text: &str| whole_number(text, Settings::HEAP_BLOCKS), help_heading = "Memory")]
    heap_blocks: Option<u32>,
    /// Record every allocation of this class, in a runtime that links Tickscope; may be repeated
    #[arg(long, value_name = "NAME", requires = "heap", help_heading = "Memory")]
    trace_class: Vec<String>,
    /// Sample allocations alone, with no timer and no signal
    #[arg(long, requires = "heap", conflicts_with_all = ["rate", "clock", "engine", "signal"], help_heading = "Memory")]
    no_cpu: bool,
    /// Stop sampling after this long; the program runs on, and is waited for
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true, value_parser = positive_seconds)]
    duration: Option<u64>,
    /// Sample threads only while they are inside an isolate of a runtime that links Tickscope
    #[arg(long)]
    isolates_only: bool,
    /// Go on until every descendant has ended too, as for a program that turns itself into a daemon
    #[arg(long)]
    wait_all: bool,
    /// Switch nothing on in Node, Java, Python or Dart; perf maps and jitdumps are still read
    #[arg(long)]
    no_runtime_options: bool,
    /// The signal that samples are taken in
    #[arg(long, value_enum, ignore_case = true, default_value_t = Signal::Auto)]
    signal: Signal,
    /// Also look here for separate debug files; may be repeated
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// Print no summary, only what went wrong
    #[arg(short, long)]
    quiet: bool,
    /// Print each stage's time and counts
    #[arg(short, long)]
    verbose: bool,
    /// What users of perf try first.
    #[arg(short, long, hide = true, value_parser = no_attaching)]
    pid: Option<u32>,
    #[command(flatten)]
    live: LiveArguments,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Clock {
    /// Time on a processor, in the program or in the kernel for it
    Cpu,
    /// All of each thread's time, asleep too; it uses the interrupter
    Wall,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Engine {
    /// perf where it is allowed, and otherwise cpu-timer
    Auto,
    /// A perf event for user time and a CPU timer for kernel time
    Perf,
    /// A CPU timer alone, which is held to the kernel's tick
    CpuTimer,
    /// Signals sent on a schedule: any rate without perf, but system calls can fail with EINTR
    Interrupter,
}

/// Only signals that are ignored by default will do: one can arrive after an `exec` has reset the handler.
#[derive(Clone, Copy, ValueEnum)]
enum Signal {
    /// urg, or winch in a process that has Go's runtime
    Auto,
    #[value(alias = "sigurg")]
    Urg,
    #[value(alias = "sigwinch")]
    Winch,
}

fn whole_number(text: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("give a whole number from {} to {}", range.start(), range.end()))
}

fn heap_interval(text: &str) -> Result<u64, &'static str> {
    parse_size(text)
        .filter(|bytes| Settings::HEAP_INTERVALS.contains(bytes))
        .ok_or("give a number of bytes from 1 to 1024G, such as 4096 or 64K")
}

fn no_attaching(_: &str) -> Result<u32, &'static str> {
    Err("a running process cannot be profiled; start it with `tickscope record -- PROGRAM`")
}

fn max_size(text: &str) -> Result<u64, &'static str> {
    parse_size(text).filter(|&bytes| bytes >= 64 << 10).ok_or("give a number of bytes from 64K, such as 500M")
}

fn positive_seconds(text: &str) -> Result<u64, &'static str> {
    seconds(text)
        .ok()
        .filter(|&nanoseconds| nanoseconds > 0)
        .ok_or("give a number of seconds above 0, such as 30")
}

/// Returns the program's exit status, or dies of the signal that ended the program.
pub fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let wall_clock = arguments.clock == Clock::Wall;
    let engine = match arguments.engine {
        // It needs nothing to be opened, and with no time to sample it is never started.
        _ if arguments.no_cpu => Engine::CpuTimer,
        Engine::Auto if wall_clock => Engine::Interrupter,
        Engine::Perf | Engine::CpuTimer if wall_clock => {
            return Err(Failure::usage("only the interrupter can sample wall time; leave out --engine"));
        }
        chosen => chosen,
    };
    if let Some(folder) = arguments.debug_dir.iter().find(|folder| !folder.is_dir()) {
        return Err(Failure::usage(format!(
            "--debug-dir {} is not a folder; check the path",
            folder.display()
        )));
    }
    let name = &arguments.command[0];
    let program = preflight::check(name).map_err(|failure| match name.to_str() {
        Some(size) if arguments.heap.is_some() && parse_size(size).is_some() => {
            Failure::usage(format!("{size} was taken for the program; write --heap={size}"))
        }
        _ => failure,
    })?;
    let prepared = arguments.live.prepare(&program)?;
    let cannot = |what: &str, error: std::io::Error| {
        Failure::new(format!("cannot {what}: {}; check the sandbox's rules and `ulimit -a`", reason(&error)))
    };
    let relay = Relay::start(arguments.command.len()).map_err(|error| cannot("catch signals", error))?;
    let agent = Agent::unpack(arguments.heap.is_some())?;
    let heap_interval = arguments.heap.unwrap_or(0);
    let signal = match arguments.signal {
        Signal::Auto => 0,
        Signal::Urg => libc::SIGURG,
        Signal::Winch => libc::SIGWINCH,
    };
    let (perf, perf_refusal) = choose_engine(engine)?;
    let settings = Settings {
        period_ns: Settings::period_for(arguments.rate),
        depth: arguments.depth,
        lanes: Settings::lanes_for(std::thread::available_parallelism().map_or(1, usize::from)),
        signal,
        perf: perf.is_some(),
        perf_fd: perf.as_ref().map_or(i32::MAX, PerfOpener::number),
        interrupter: engine == Engine::Interrupter,
        isolates_only: arguments.isolates_only,
        samples_time: !arguments.no_cpu,
        heap_interval,
        heap_blocks: arguments.heap_blocks.unwrap_or(Settings::heap_blocks_for(heap_interval)),
    };
    let [socket, token] = [0, 1].map(|which| RandomState::new().hash_one(which));
    let invitation = Invitation {
        socket,
        token,
        collector_pid: std::process::id(),
        runtime_options: !arguments.no_runtime_options,
        kernel_may_copy: !SeccompTrial::KernelCopy.is_punished(),
        settings,
    };
    let route = Route { invitation: &invitation, agent_path: agent.path().as_os_str().as_bytes() };
    let listener = Listener::bind(route).map_err(|error| cannot("make a local socket", error))?;

    let start = Start {
        engine: settings.engine_name().into(),
        wall_clock,
        perf_refusal,
        command: arguments.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        origin: "record".into(),
        heap_interval,
        heap_blocks: settings.heap_blocks,
        ..start_record(sys::now_ns(), sys::kernel_tick_ns(), arguments.rate, arguments.depth)
    };
    let unwritable =
        |error: &std::io::Error| Failure::new(cannot_write(&arguments.output.display().to_string(), error));
    let (output, file) = Output::create(&arguments.output).map_err(|error| unwritable(&error))?;
    let recorder = Recorder::new(file, &start);
    recorder.failure().map_or(Ok(()), |error| Err(unwritable(error)))?;
    let rotation = arguments.max_size.map(|bytes| Rotation::new(&arguments.output, bytes)).transpose()?;
    prepared.announce();
    if !start.perf_refusal.is_empty() && start.period_ns < start.kernel_tick_ns && !arguments.quiet {
        let rate = count(1_000_000_000 / start.kernel_tick_ns);
        terminal::say(&format!(
            "perf_event_open is refused here, so sampling at the kernel's tick of {rate} Hz"
        ));
    }

    let traced = (!arguments.trace_class.is_empty())
        .then(|| ("TICKSCOPE_TRACE_CLASSES", arguments.trace_class.join("\n").into()));
    let variables = Vec::from_iter(traced);
    let obstacle = preflight::obstacle(&program, settings.samples_time && !settings.interrupter);
    if obstacle.is_some() && !arguments.quiet {
        terminal::say(&format!("{} cannot be sampled, and runs as it would alone", program.display()));
    }
    // A program that merely ignores the preload still passes it on to its children.
    let is_preload_safe = !matches!(obstacle, Some(Obstacle::OtherProcessor | Obstacle::Seccomp));
    let preload = is_preload_safe.then_some((agent.path(), &invitation));
    let placement = Placement::of(&arguments.output);
    let mut child = Child::spawn(&program, &arguments.command, &variables, preload, relay)?;
    output.keep();
    let outlets = Outlets::new(recorder, &start, arguments, rotation, placement);
    let live = outlets.feed.as_ref().map(|feed| prepared.start(&arguments.live, feed, &arguments.debug_dir));
    let mut collector = Collector::new(outlets, listener, Intake::new(settings, wall_clock, perf));
    if let Some(obstacle) = obstacle {
        collector.add_unsampled_program(&executable::process_name(program.as_os_str().as_bytes()), obstacle);
    }
    let stopped_early = collect(arguments, &mut collector, &mut child);
    let outcome = collector.finish(child.usage().filter(|_| !stopped_early));
    live.into_iter().for_each(|live| live.stop(arguments.quiet));
    summary::print(arguments, outcome, child.ending_signal());
    while child.status().is_none() {
        child.wait(Duration::from_secs(3600));
    }
    let (status, ending_signal) = (child.status().unwrap_or(1), child.ending_signal());
    drop(child);
    if let Some(signal) = ending_signal {
        signals::die_of(signal);
    }
    Ok(status)
}

/// Returns the opener where perf is used, and the reason where it was refused.
fn choose_engine(engine: Engine) -> Result<(Option<PerfOpener>, String), Failure> {
    if matches!(engine, Engine::CpuTimer | Engine::Interrupter) {
        return Ok((None, String::new()));
    }
    match PerfOpener::check_allowed().and_then(|()| PerfOpener::new(PERF_DESCRIPTOR)) {
        Ok(opener) => Ok((Some(opener), String::new())),
        Err(error) if engine == Engine::Auto => Ok((None, reason(&error))),
        Err(error) => Err(Failure::new(format!(
            "perf_event_open is refused ({}); leave out --engine to fall back to CPU timers, or set kernel.perf_event_paranoid to 2",
            reason(&error)
        ))),
    }
}

/// Returns whether it stopped for another reason than the program's end.
fn collect(arguments: &Arguments, collector: &mut Collector, child: &mut Child) -> bool {
    let deadline = arguments.duration.map(|duration| Instant::now() + Duration::from_nanos(duration));
    let mut last_company = Instant::now();
    loop {
        let left =
            deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let had_ended = child.status().is_some();
        let was_told_to_stop = child.wait(collector.wait().min(left));
        if child.status().is_some() && (!arguments.wait_all || (had_ended && was_told_to_stop)) {
            return false;
        }
        collector.poll();
        // A full disk is no reason to stop serving or pushing.
        if left.is_zero() || (collector.has_failed() && !arguments.live.is_used()) {
            return true;
        }
        if child.status().is_none() || collector.running() > 0 {
            last_company = Instant::now();
        } else if last_company.elapsed() > STRAGGLER_GRACE {
            return false;
        }
    }
}
