//! What a session gives.

use std::fmt;
use std::io::Write;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::time::{Duration, Instant};

use tickscope_profile::model::{self, Filter, Stage, Totals};
use tickscope_profile::recording::{Entry, ReadError, Recording, SampleAt};
use tickscope_profile::text::{counted, duration};
use tickscope_profile::{Counter, WalkEnd, export};

use crate::environment::trace;
use crate::options::create_unique;
use crate::{Error, IsolateId, Result, Symbol, ThreadId, Timestamp};

/// A form in which a [`Profile`] can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Tickscope's own `.tks`, which holds everything and which every `tickscope` command reads.
    Recording,
    /// Lines of `root;…;leaf WEIGHT`.
    Folded,
    /// An SVG flame graph.
    Flamegraph,
    /// A gzipped `profile.proto`.
    Pprof,
}

impl Format {
    pub(crate) const ALL: [Self; 4] = [Self::Recording, Self::Folded, Self::Flamegraph, Self::Pprof];

    fn exporter(self) -> Option<export::Format> {
        match self {
            Self::Recording => None,
            Self::Folded => Some(export::Format::Folded),
            Self::Flamegraph => Some(export::Format::Flamegraph),
            Self::Pprof => Some(export::Format::Pprof),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        self.exporter().map_or("tks", export::Format::name)
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Recording => "tks",
            Self::Folded => "folded",
            Self::Flamegraph => "svg",
            Self::Pprof => "pb.gz",
        }
    }
}

/// What an export measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Metric {
    /// Nanoseconds on a processor.
    Cpu,
    /// Nanoseconds of threads' lives. It needs [`Clock::Wall`](crate::Clock::Wall).
    Wall,
    /// Wall time less CPU time.
    OffCpu,
    /// The number of samples.
    Samples,
}

/// Samples with all their names. It depends on nothing else, not even the program's files.
///
/// Displaying it gives a summary of its quality.
pub struct Profile(pub(crate) Recording);

/// One stack of one thread at one moment.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    model: &'a model::Profile<'a>,
    at: &'a SampleAt,
    node: u32,
}

/// A thread entered or left an isolate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IsolateEvent {
    /// When.
    pub time: Timestamp,
    /// On which thread.
    pub thread: ThreadId,
    /// Which isolate.
    pub isolate: IsolateId,
    /// False if it left.
    pub entered: bool,
}

fn unreadable(error: ReadError) -> Error {
    Error::unreadable("the recording", &error)
}

impl Profile {
    /// Opens a recording.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Recording::open(path, &mut |_| {})
            .map(Self)
            .map_err(|error| Error::unreadable(path.display(), &error))
    }

    /// Writes a recording that only its owner can read. A file at that path is replaced only once the new one is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let save = || {
            if path.exists() && !path.is_file() {
                return self.0.copy_to(&mut std::fs::File::create(&path)?);
            }
            let (draft, mut file) = create_unique(path.parent().unwrap_or(&path), ".tickscope", "tmp")?;
            self.0
                .copy_to(&mut file)
                .and_then(|()| std::fs::rename(&draft, &path))
                .inspect_err(|_| _ = std::fs::remove_file(&draft))
        };
        save().map_err(|error| Error::io(path.display(), &error))
    }

    /// Writes it in a format, measuring the time that was sampled.
    pub fn export(&self, format: Format, mut out: impl Write) -> Result<()> {
        self.write(format, model::Metric::natural(&self.0.contents), &mut out)
    }

    /// Writes it in a format, measuring something else.
    pub fn export_metric(&self, format: Format, metric: Metric, mut out: impl Write) -> Result<()> {
        let metric = match metric {
            Metric::Cpu => model::Metric::Cpu,
            Metric::Wall => model::Metric::Wall,
            Metric::OffCpu => model::Metric::OffCpu,
            Metric::Samples => model::Metric::Samples,
        };
        if !metric.is_in(&self.0.contents) {
            return Err(Error::invalid(
                "the profile has no wall time; start its session with the wall clock",
            ));
        }
        self.write(format, metric, &mut out)
    }

    fn write(&self, format: Format, metric: model::Metric, out: &mut dyn Write) -> Result<()> {
        let model = format.exporter().map(|exporter| Ok((exporter, self.model(|_, _| {})?))).transpose()?;
        let mut began = Instant::now();
        let written = match model {
            Some((exporter, model)) => exporter.write(&model, metric, out),
            None => self.0.copy_to(&mut &mut *out).and_then(|()| out.flush()),
        };
        trace(Stage::since(&mut began, "write", &[]));
        written.map_err(|error| Error::io("the profile", &error))
    }

    fn model(&self, visit: impl FnMut(&SampleAt, u32)) -> Result<model::Profile<'_>> {
        let model = model::Profile::build_visiting(&self.0, &Filter::default(), &mut |_| {}, visit)
            .map_err(unreadable)?;
        model.stages.iter().for_each(trace);
        Ok(model)
    }

    /// Only what happened in one isolate, which may have shut down.
    pub fn isolate(&self, isolate: IsolateId) -> Result<Self> {
        self.0.subset(0..u64::MAX, |_, id| id == isolate.as_u64()).map(Self).map_err(unreadable)
    }

    /// Only what happened in a range of time.
    pub fn between(&self, times: impl RangeBounds<Timestamp>) -> Result<Self> {
        let edge = |bound: Bound<&Timestamp>, is_end: bool| match bound {
            Bound::Included(time) => time.as_nanos().saturating_add(is_end.into()),
            Bound::Excluded(time) => time.as_nanos().saturating_add((!is_end).into()),
            Bound::Unbounded if is_end => u64::MAX,
            Bound::Unbounded => 0,
        };
        self.0
            .subset(edge(times.start_bound(), false)..edge(times.end_bound(), true), |_, _| true)
            .map(Self)
            .map_err(unreadable)
    }

    /// How many samples it has.
    pub fn sample_count(&self) -> u64 {
        self.0.contents.sample_count
    }

    /// How many samples newer ones have pushed out of the session's [windows](crate::Options::window).
    pub fn overwritten(&self) -> u64 {
        self.0.contents.counter(Counter::Overwritten)
    }

    /// Visits the samples in order of time.
    pub fn for_each_sample(&self, mut visit: impl FnMut(Sample<'_>)) -> Result<()> {
        let mut samples = Vec::new();
        let model = self.model(|sample, node| samples.push((*sample, node)))?;
        samples.sort_by_key(|(sample, _)| sample.time_ns);
        samples.iter().for_each(|(at, node)| visit(Sample { model: &model, at, node: *node }));
        Ok(())
    }

    /// Visits the entries to and exits from isolates, in order of time.
    pub fn for_each_isolate_event(&self, visit: impl FnMut(IsolateEvent)) -> Result<()> {
        let mut events = Vec::new();
        let collect = |entry: &Entry| {
            if let Entry::Switch(switch) = entry {
                events.extend(IsolateId::from_u64(switch.isolate).map(|isolate| IsolateEvent {
                    time: Timestamp::from_nanos(switch.time_ns),
                    thread: ThreadId::from_raw(self.0.contents.threads[switch.thread as usize].tid.into()),
                    isolate,
                    entered: switch.entered,
                }));
            }
        };
        self.0.for_each(&mut |_| {}, collect).map_err(unreadable)?;
        events.sort_by_key(|event| event.time);
        events.into_iter().for_each(visit);
        Ok(())
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (contents, quality) = match self.model(|_, _| {}) {
            Ok(model) => (model.contents, model.quality),
            Err(error) => return error.fmt(out),
        };
        let Totals { samples, cpu_ns, .. } = quality.totals;
        write!(
            out,
            "{} of CPU time over {}: {}",
            duration(cpu_ns),
            duration(contents.duration_ns()),
            counted(samples, "sample")
        )?;
        let notes = quality.advice(contents).into_iter().map(|advice| ("Note", advice));
        quality
            .summary(contents)
            .into_iter()
            .chain(notes)
            .try_for_each(|(heading, text)| write!(out, "\n{heading:9}{text}"))
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Profile").field("samples", &self.sample_count()).finish_non_exhaustive()
    }
}

impl<'a> Sample<'a> {
    /// When it was taken.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_nanos(self.at.time_ns)
    }

    /// The CPU time that it stands for.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.at.cpu_ns)
    }

    /// The wall time that it stands for, which is zero unless that was sampled.
    pub fn wall_time(&self) -> Duration {
        Duration::from_nanos(self.at.wall_ns)
    }

    /// How many samples it stands for. That is one, except for a thread that slept through several.
    pub fn count(&self) -> u64 {
        self.at.count
    }

    /// Its thread.
    pub fn thread(&self) -> ThreadId {
        ThreadId::from_raw(self.model.contents.threads[self.at.thread as usize].tid.into())
    }

    /// The last name that its thread had.
    pub fn thread_name(&self) -> &'a str {
        &self.model.contents.threads[self.at.thread as usize].name
    }

    /// The isolate that the thread was in.
    pub fn isolate(&self) -> Option<IsolateId> {
        IsolateId::from_u64(self.model.contents.tags[self.at.tags as usize].isolate)
    }

    /// That isolate's name.
    pub fn isolate_name(&self) -> Option<&'a str> {
        self.model.contents.isolate_of(self.at.tags)
    }

    /// The name of the thread's state.
    pub fn state(&self) -> Option<&'a str> {
        self.model.contents.state_of(self.at.tags)
    }

    /// Keys and values, in order of key.
    pub fn labels(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.model.contents.labels_of(self.at.tags)
    }

    /// Whether the stack reaches the thread's first frame.
    pub fn is_whole(&self) -> bool {
        self.at.end == WalkEnd::Root
    }

    /// Its frames, leaf first, with those of inlined functions among them.
    pub fn frames(&self) -> impl Iterator<Item = Symbol> + use<'a> {
        let model = self.model;
        model.stack(self.node).flat_map(move |node| Symbol::all_at(model, node))
    }
}

impl fmt::Debug for Sample<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let frames: Vec<String> = self.frames().map(|frame| frame.name).collect();
        out.debug_struct("Sample")
            .field("time", &self.time())
            .field("frames", &frames)
            .finish_non_exhaustive()
    }
}
