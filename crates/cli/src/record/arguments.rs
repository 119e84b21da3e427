//! The command line of `tickscope record`.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::ValueEnum;
use tickscope_format::records::Start;
use tickscope_os::outside::PerfEvent;
use tickscope_outside::{Options, Purpose};
use tickscope_probe::sys;
use tickscope_recorder::start_record;
use tickscope_text::parse_size;
use tickscope_wire::Settings;

use super::live::LiveArguments;
use crate::failure::Failure;
use crate::output::DEFAULT_FILE;
use crate::sampler::process_id;
use crate::values::seconds;

#[derive(clap::Args)]
#[command(
    override_usage = "tickscope record [OPTIONS] -- PROGRAM [ARGS]...\n       tickscope record [OPTIONS] --pid PID"
)]
pub struct Arguments {
    /// Record this running process and its children, until it ends or you press Ctrl-C
    #[arg(short, long, value_name = "PID", allow_negative_numbers = true, value_parser = process_id,
        conflicts_with_all = ["heap", "engine", "signal", "isolates_only", "no_runtime_options"])]
    pub pid: Option<u32>,
    /// The recording to write; an earlier one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    pub output: PathBuf,
    /// Keep only about this much of the newest samples on disk, as FILE and FILE.earlier
    #[arg(long, value_name = "BYTES", value_parser = max_size)]
    pub max_size: Option<u64>,
    /// Samples per second of each thread's time, up to 10000
    #[arg(long, value_name = "HZ", default_value_t = Settings::DEFAULT_RATE, allow_negative_numbers = true,
        value_parser = |text: &str| whole_number(text, Settings::RATES))]
    pub rate: u32,
    /// The most frames in a stack; a deeper one keeps its leaf end, and is marked
    #[arg(long, value_name = "N", default_value_t = Settings::DEFAULT_DEPTH, allow_negative_numbers = true,
        value_parser = |text: &str| whole_number(text, Settings::DEPTHS))]
    pub depth: u32,
    /// The time to sample
    #[arg(long, value_enum, default_value_t = Clock::Cpu)]
    pub clock: Clock,
    /// Give each wait for a lock its lock and its holder; implies --clock wall
    #[arg(long)]
    pub locks: bool,
    /// Put asyncio's coroutines under the tasks that await them; with wall time, also sample suspended tasks and goroutines
    #[arg(long, conflicts_with = "no_interpreters")]
    pub tasks: bool,
    /// Sample a perf event in place of time, from outside: page-faults, context-switches, cycles, cache-misses and so on
    #[arg(long, value_name = "NAME", value_parser = PerfEvent::named,
        conflicts_with_all = ["clock", "locks", "tasks", "heap", "engine", "signal", "isolates_only"])]
    pub event: Option<PerfEvent>,
    /// Take a sample at every Nth event [default: as many as give --rate]
    #[arg(long, value_name = "N", requires = "event", conflicts_with = "rate", allow_negative_numbers = true,
        value_parser = |text: &str| whole_number(text, 1..=u32::MAX))]
    pub period: Option<u32>,
    /// What triggers samples
    #[arg(long, value_enum, default_value_t = EngineChoice::Auto)]
    pub engine: EngineChoice,
    /// Also sample allocations, one in this many bytes on average; 1 records them all [default: auto, which grows from 1K to 512K]
    #[arg(long, value_name = "BYTES", num_args = 0..=1, require_equals = true, default_missing_value = "auto", value_parser = heap_interval, help_heading = "Memory")]
    pub heap: Option<HeapInterval>,
    /// How many sampled allocations of a process can be live at once [default: enough for a 128 GiB heap, or 16 million]
    #[arg(long, value_name = "N", requires = "heap", allow_negative_numbers = true, value_parser = |text: &str| whole_number(text, Settings::HEAP_BLOCKS), help_heading = "Memory")]
    pub heap_blocks: Option<u32>,
    /// Record every allocation of this class, in a runtime that links Tickscope; may be repeated
    #[arg(long, value_name = "NAME", requires = "heap", help_heading = "Memory")]
    pub trace_class: Vec<String>,
    /// Sample allocations alone, with no timer and no signal
    #[arg(long, requires = "heap", conflicts_with_all = ["rate", "clock", "locks", "engine", "signal"], help_heading = "Memory")]
    pub no_cpu: bool,
    /// Stop sampling after this long; the program runs on, and is waited for unless it was given by --pid
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true, value_parser = positive_seconds)]
    pub duration: Option<u64>,
    /// Sample threads only while they are inside an isolate of a runtime that links Tickscope
    #[arg(long)]
    pub isolates_only: bool,
    /// Go on until every descendant has ended too, as for a program that turns itself into a daemon
    #[arg(long)]
    pub wait_all: bool,
    /// Set no option in Dart, the JVM or Go; your own perf maps and jitdumps are still read
    #[arg(long)]
    pub no_runtime_options: bool,
    /// Read no frames of Python, Ruby, PHP, Perl, Lua, Node, Java or Go, and so walk only native stacks
    #[arg(long)]
    pub no_interpreters: bool,
    /// The signal that samples are taken in
    #[arg(long, value_enum, ignore_case = true, default_value_t = Signal::Auto)]
    pub signal: Signal,
    /// Also look here for separate debug files; may be repeated
    #[arg(long, value_name = "DIR")]
    pub debug_dir: Vec<PathBuf>,
    /// Unfold the runtime's own frames in the summary, on the live routes and in pushes; the recording always has them
    #[arg(long)]
    pub show_runtime: bool,
    /// Print no summary, only what went wrong
    #[arg(short, long)]
    pub quiet: bool,
    /// Print each stage's time and counts
    #[arg(short, long)]
    pub verbose: bool,
    #[command(flatten)]
    pub live: LiveArguments,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required_unless_present = "pid", trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl Arguments {
    pub fn is_wall_clock(&self) -> bool {
        self.clock == Clock::Wall || self.locks
    }

    /// What every recording of these options begins with.
    pub fn start_record(&self, command: Vec<String>) -> Start {
        Start {
            wall_clock: self.is_wall_clock(),
            thread_states: self.is_wall_clock(),
            locks: self.locks,
            tasks: self.tasks,
            command,
            origin: "record".into(),
            ..start_record(sys::now_ns(), sys::kernel_tick_ns(), self.rate, self.depth)
        }
    }

    /// Fails if the event cannot be sampled here.
    pub fn outside_options(&self, purpose: Purpose) -> Result<Options, Failure> {
        let allowed = |event: PerfEvent| {
            event.allowed().map_err(|why| Failure::new(format!("cannot sample {}: {why}", event.name())))
        };
        let event = self.event.map(allowed).transpose()?;
        if event.is_some_and(PerfEvent::is_cpu_time) && self.period.is_some() {
            return Err(Failure::usage("a clock has no --period; give --rate"));
        }
        Ok(Options {
            purpose,
            event: event
                .filter(|event| !event.is_cpu_time())
                .map(|event| (event, self.period.map(u64::from))),
            period_ns: Settings::period_for(self.rate),
            depth: self.depth,
            wall_clock: self.is_wall_clock(),
            locks: self.locks,
            tasks: self.tasks,
            heaps: self.heap.is_some(),
            reads_interpreters: !self.no_interpreters,
        })
    }

    /// The first record of a recording that is made wholly from outside.
    pub fn outside_start(&self, options: &Options, command: Vec<String>) -> Start {
        let mut start = Start { engine: "outside".into(), ..self.start_record(command) };
        if let Some((event, period)) = options.event {
            start.event = event.name();
            if let Some(period) = period {
                (start.rate_hz, start.period_ns) = (0, period);
            }
        }
        start
    }

    pub fn command_words(&self) -> Vec<String> {
        self.command.iter().map(|word| word.to_string_lossy().into_owned()).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Clock {
    /// Time on a processor, in the program or in the kernel for it
    Cpu,
    /// All of each thread's time, asleep too, with what it waits in
    Wall,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum EngineChoice {
    /// perf where it is allowed, and otherwise cpu-timer
    Auto,
    /// A perf event for user time and a CPU timer for kernel time
    Perf,
    /// A CPU timer alone, which is held to the kernel's tick
    CpuTimer,
    /// Signals sent on a schedule: any rate without perf, but system calls can fail with EINTR. With wall time, auto is used instead
    Interrupter,
}

/// Only signals that are ignored by default will do: one can arrive after an `exec` has reset the handler.
#[derive(Clone, Copy, ValueEnum)]
pub enum Signal {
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

#[derive(Clone, Copy, Default)]
pub struct HeapInterval {
    pub bytes: u64,
    /// Whether it begins smaller, and grows to that.
    pub grows: bool,
}

fn heap_interval(text: &str) -> Result<HeapInterval, &'static str> {
    if text == "auto" {
        return Ok(HeapInterval { bytes: Settings::DEFAULT_HEAP_INTERVAL, grows: true });
    }
    parse_size(text)
        .filter(|bytes| Settings::HEAP_INTERVALS.contains(bytes))
        .map(|bytes| HeapInterval { bytes, grows: false })
        .ok_or("give a number of bytes from 1 to 1024G, such as 4096 or 64K, or auto")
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
