//! [`Options`] holds a session's settings, reads them from the environment, and checks them.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use tickscope_probe::HAS_TIMERS;
use tickscope_recorder::memory::Keep;
use tickscope_text::parse_size;
use tickscope_wire::Settings;

use crate::environment::{choice, number, parsed, switch, variable};
use crate::error::{Error, Result};
use crate::files::usable_directory;
use crate::format::Format;

/// The largest window, in samples. It holds about 10 GiB of typical stacks.
const MAX_WINDOW: usize = 1 << 24;

/// The kind of time that a session samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Clock {
    /// Time on a processor, in the program or in the kernel for it.
    #[default]
    Cpu,
    /// All of each thread's time, with the time on a processor told apart from the rest. Sleeping threads are read
    /// where they lie, so no system call is disturbed.
    Wall,
}

/// The mechanism that triggers samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// `Perf` where it is allowed and otherwise `CpuTimer`. On Windows, `Interrupter`.
    #[default]
    Auto,
    /// A perf event for each thread's user time, and a CPU timer for its kernel time.
    Perf,
    /// A CPU timer alone, which fires only at the kernel tick: usually 250 samples a second.
    CpuTimer,
    /// Signals sent on a schedule. This engine reaches any rate without perf, but system calls can fail with `EINTR`.
    /// It is the only engine on Windows, where it suspends threads and no call fails. On Linux, wall time takes it for
    /// `Auto`.
    Interrupter,
}

type Open = dyn Fn(&str) -> io::Result<Box<dyn Write>> + Send + Sync;

/// Where profiles are written when an isolate shuts down or the session ends.
#[derive(Clone)]
pub(crate) enum Destination {
    Directory(PathBuf),
    Writers(Arc<Open>),
}

/// The settings of a [`Session`](crate::Session): how it samples, and what it keeps.
///
/// ```
/// let session = tickscope::Options::new().rate(4000).window(100_000).start()?;
/// # Ok::<(), tickscope::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) rate: u32,
    pub(crate) depth: u32,
    pub(crate) clock: Clock,
    pub(crate) engine: Engine,
    pub(crate) isolates_only: bool,
    pub(crate) samples_time: bool,
    pub(crate) heap_interval: u64,
    pub(crate) heap_blocks: Option<u32>,
    pub(crate) keep: Keep,
    pub(crate) destination: Option<Destination>,
    pub(crate) format: Format,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Options {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Options")
            .field("rate", &self.rate)
            .field("depth", &self.depth)
            .field("clock", &self.clock)
            .field("heap", &self.heap_interval)
            .field("engine", &self.engine)
            .field("keep", &self.keep)
            .finish_non_exhaustive()
    }
}

impl Options {
    /// An interval for [`heap_interval`](Self::heap_interval) that is cheap enough to leave on: 512 KiB.
    pub const DEFAULT_HEAP_INTERVAL: u64 = Settings::DEFAULT_HEAP_INTERVAL;

    /// Returns the defaults: CPU time at 1,000 samples a second, 1,024 frames deep, all kept in memory at about 12
    /// bytes a sample.
    pub fn new() -> Self {
        Self {
            rate: Settings::DEFAULT_RATE,
            depth: Settings::DEFAULT_DEPTH,
            clock: Clock::Cpu,
            engine: Engine::Auto,
            isolates_only: false,
            samples_time: true,
            heap_interval: 0,
            heap_blocks: None,
            keep: Keep::Everything,
            destination: None,
            format: Format::Recording,
        }
    }

    /// Sets the number of samples per second of each thread's time, from 1 to 10,000.
    pub fn rate(self, hertz: u32) -> Self {
        Self { rate: hertz, ..self }
    }

    /// Sets the most frames in a stack, from 1 to 65,536. A deeper stack keeps its leaf end, and is marked as
    /// truncated.
    pub fn depth(self, frames: u32) -> Self {
        Self { depth: frames, ..self }
    }

    /// Sets the kind of time to sample.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// Sets what triggers samples. Sessions that overlap share one engine: the interrupter if any of them uses it,
    /// and otherwise perf if any of them uses perf.
    pub fn engine(self, engine: Engine) -> Self {
        Self { engine, ..self }
    }

    /// Samples threads only while they are inside an [`Isolate`](crate::Isolate).
    pub fn isolates_only(self, only: bool) -> Self {
        Self { isolates_only: only, ..self }
    }

    /// Also samples allocations, once in `interval` bytes on average. 1 records every allocation, and 0 none.
    ///
    /// The session sees the allocations that go through an [`Allocator`](crate::Allocator) or are reported to a
    /// [`Heap`](crate::Heap). Sessions that overlap all get the smallest of their intervals.
    pub fn heap_interval(self, interval: u64) -> Self {
        Self { heap_interval: interval, ..self }
    }

    /// Sets how many sampled allocations can be live at once. Only the live ones take memory. The default is enough for
    /// a heap of 128 GiB, up to 16 million allocations. Sessions that overlap share the first session's limit.
    pub fn heap_blocks(self, blocks: u32) -> Self {
        Self { heap_blocks: Some(blocks), ..self }
    }

    /// Sets whether to sample time. With this off, a session samples allocations alone, with no timer and no signal.
    pub fn cpu(self, on: bool) -> Self {
        Self { samples_time: on, ..self }
    }

    /// Keeps only a window of the newest samples, for a session that is always on. Each sample takes about 200 bytes,
    /// and 8 more for each frame.
    ///
    /// The session also keeps that many freed allocations, and all the live ones.
    pub fn window(self, samples: usize) -> Self {
        Self { keep: Keep::Shared(samples), ..self }
    }

    /// Gives each isolate a window of its own, so that a busy one cannot push out another's samples.
    /// Samples outside isolates have a window too. An isolate's window is dropped when the isolate shuts down.
    pub fn window_per_isolate(self, samples: usize) -> Self {
        Self { keep: Keep::PerIsolate(samples), ..self }
    }

    /// Writes each isolate's profile to this directory when the isolate shuts down, as
    /// `PROCESS-PID-ISOLATE-NUMBER.tks`. When the session ends, it writes the profiles of the remaining isolates, and
    /// the whole profile as `PROCESS-PID.tks`. No file is ever replaced.
    pub fn directory(self, path: impl Into<PathBuf>) -> Self {
        Self { destination: Some(Destination::Directory(path.into())), ..self }
    }

    /// Works like [`directory`](Self::directory), but each profile goes to the writer that `open` gives for its file
    /// name.
    pub fn output<W: Write + 'static>(
        self,
        open: impl Fn(&str) -> io::Result<W> + Send + Sync + 'static,
    ) -> Self {
        let open = move |name: &str| Ok(Box::new(open(name)?) as Box<dyn Write>);
        Self { destination: Some(Destination::Writers(Arc::new(open))), ..self }
    }

    /// Sets the format of the profiles that are written at shutdown.
    pub fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Replaces each setting whose variable is set. A setuid program ignores the variables.
    ///
    /// | Variable | Values |
    /// |---|---|
    /// | `TICKSCOPE_RATE`, `TICKSCOPE_DEPTH` | A number |
    /// | `TICKSCOPE_CLOCK` | `cpu`, `wall` |
    /// | `TICKSCOPE_ENGINE` | `auto`, `perf`, `cpu-timer`, `interrupter` |
    /// | `TICKSCOPE_ISOLATES_ONLY` | `1`, `0` |
    /// | `TICKSCOPE_HEAP_INTERVAL` | A number of bytes, such as `512K` |
    /// | `TICKSCOPE_HEAP_BLOCKS` | A number |
    /// | `TICKSCOPE_CPU` | `1`, `0` |
    /// | `TICKSCOPE_WINDOW`, `TICKSCOPE_WINDOW_PER_ISOLATE` | A number of samples |
    /// | `TICKSCOPE_DIR` | The [`directory`](Self::directory) |
    /// | `TICKSCOPE_FORMAT` | `tks`, `folded`, `flamegraph`, `pprof`, `chrome`, `cpuprofile`, `speedscope`, `firefox`, `profile-json`, `html` |
    pub fn with_env(self) -> Result<Self> {
        let clocks = [("cpu", Clock::Cpu), ("wall", Clock::Wall)];
        let engines = [
            ("auto", Engine::Auto),
            ("perf", Engine::Perf),
            ("cpu-timer", Engine::CpuTimer),
            ("interrupter", Engine::Interrupter),
        ];
        let formats = Format::ALL.map(|format| (format.name(), format));
        let bytes = |name| parsed(name, "a number of bytes, such as 512K", parse_size);
        Ok(self
            .set_if_some(number("TICKSCOPE_RATE")?, Self::rate)
            .set_if_some(number("TICKSCOPE_DEPTH")?, Self::depth)
            .set_if_some(choice("TICKSCOPE_CLOCK", &clocks)?, Self::clock)
            .set_if_some(choice("TICKSCOPE_ENGINE", &engines)?, Self::engine)
            .set_if_some(switch("TICKSCOPE_ISOLATES_ONLY")?, Self::isolates_only)
            .set_if_some(bytes("TICKSCOPE_HEAP_INTERVAL")?, Self::heap_interval)
            .set_if_some(number("TICKSCOPE_HEAP_BLOCKS")?, Self::heap_blocks)
            .set_if_some(switch("TICKSCOPE_CPU")?, Self::cpu)
            .set_if_some(number("TICKSCOPE_WINDOW")?, Self::window)
            .set_if_some(number("TICKSCOPE_WINDOW_PER_ISOLATE")?, Self::window_per_isolate)
            .set_if_some(variable("TICKSCOPE_DIR"), Self::directory)
            .set_if_some(choice("TICKSCOPE_FORMAT", &formats)?, Self::format))
    }

    fn set_if_some<T>(self, value: Option<T>, setter: fn(Self, T) -> Self) -> Self {
        match value {
            Some(value) => setter(self, value),
            None => self,
        }
    }

    /// Checks the settings, settles the engine as far as they decide it, and makes the directory.
    pub(crate) fn validated(mut self) -> Result<Self> {
        if !self.samples_time
            && (self.heap_interval == 0 || self.clock != Clock::Cpu || self.engine != Engine::Auto)
        {
            return Err(Error::invalid(
                "with `cpu` off only allocations are sampled; set `heap_interval`, and no clock or engine",
            ));
        }
        self.format.check_built()?;
        if self.clock == Clock::Wall && HAS_TIMERS && !cfg!(feature = "wall") {
            return Err(Error::unsupported("wall time needs the crate's feature `wall`"));
        }
        check_range("rate", self.rate, Settings::RATES)?;
        check_range("depth", self.depth, Settings::DEPTHS)?;
        check_range("heap's interval", self.heap_interval.max(1), Settings::HEAP_INTERVALS)?;
        check_range("number of heap blocks", self.heap_blocks.unwrap_or(1), Settings::HEAP_BLOCKS)?;
        if let Keep::Shared(samples) | Keep::PerIsolate(samples) = self.keep
            && !(1..=MAX_WINDOW).contains(&samples)
        {
            return Err(Error::invalid(format!(
                "the window is {samples} samples; give one from 1 to {MAX_WINDOW}"
            )));
        }
        self.engine = match (self.clock, self.engine) {
            (_, Engine::Auto) if !HAS_TIMERS && self.samples_time => Engine::Interrupter,
            // Its signals would wake sleepers, and wall time needs none of them.
            (Clock::Wall, Engine::Interrupter) if HAS_TIMERS => Engine::Auto,
            (_, Engine::Perf | Engine::CpuTimer) if !HAS_TIMERS => {
                return Err(Error::unsupported(
                    "only the interrupter can sample on this platform; leave the engine on auto",
                ));
            }
            (_, engine) => engine,
        };
        if let Some(Destination::Directory(path)) = &mut self.destination {
            *path = usable_directory(path)
                .map_err(|error| Error::io(format_args!("profiles in {}", path.display()), &error))?;
        }
        Ok(self)
    }
}

fn check_range<T: PartialOrd + Display>(name: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::invalid(format!("the {name} is {value}; give one from {} to {}", range.start(), range.end())))
}
