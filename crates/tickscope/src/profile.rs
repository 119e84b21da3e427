//! What a session gives.

use std::fmt;
use std::io::Write;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::time::Instant;

use rustc_hash::FxHashMap;
use tickscope_analysis::model::{self, Filter, Stage, Totals};
use tickscope_format::{ReadError, Recording, TimedRecord};
use tickscope_probe::heap::Quiet;
use tickscope_text::{counted, duration, size};
use tickscope_wire::Counter;

use crate::diagnostics::trace;
use crate::format::{Format, Metric};
use crate::options::create_unique;
use crate::sample::sample_of;
use crate::{Allocation, Error, IsolateId, Result, Sample, ThreadId, Timestamp};

/// Samples with all their names. It depends on nothing else, not even the program's files.
///
/// Displaying it gives a summary of its quality.
pub struct Profile(pub(crate) Recording);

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

    /// Writes a recording that only its owner can read, or on Windows with its folder's rights.
    /// A file at that path is replaced only once the new one is whole.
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

    /// Writes it in a format, measuring the time that was sampled, or failing that the bytes.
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
            Metric::AllocBytes => model::Metric::AllocBytes,
            Metric::AllocObjects => model::Metric::AllocObjects,
            Metric::LiveBytes => model::Metric::LiveBytes,
            Metric::LiveObjects => model::Metric::LiveObjects,
            Metric::PeakBytes => model::Metric::PeakBytes,
            Metric::PeakObjects => model::Metric::PeakObjects,
        };
        if !metric.is_in(&self.0.contents) {
            return Err(Error::invalid(match metric {
                model::Metric::Wall | model::Metric::OffCpu => {
                    "the profile has no wall time; start its session with the wall clock"
                }
                model::Metric::Cpu | model::Metric::Samples => {
                    "the profile has only allocations; leave its session's `cpu` on"
                }
                _ => "the profile has no allocations; start its session with `heap_interval`",
            }));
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

    fn model(&self, visit: impl FnMut(&TimedRecord, u32)) -> Result<model::Profile<'_>> {
        let _quiet = Quiet::begin();
        let model = model::Profile::build_visiting(&self.0, &Filter::default(), &mut |_| {}, visit)
            .map_err(unreadable)?;
        model.stages.iter().for_each(trace);
        Ok(model)
    }

    /// Only what happened in one isolate, which may have shut down.
    pub fn isolate(&self, isolate: IsolateId) -> Result<Self> {
        tickscope_analysis::subset(&self.0, 0..u64::MAX, |_, id| (id == isolate.as_raw()).then_some(0))
            .map(Self)
            .map_err(unreadable)
    }

    /// Only what happened in a range of time, and the earlier allocations that were still live in it.
    pub fn between(&self, times: impl RangeBounds<Timestamp>) -> Result<Self> {
        let edge = |bound: Bound<&Timestamp>, is_end: bool| match bound {
            Bound::Included(time) => time.as_nanos().saturating_add(is_end.into()),
            Bound::Excluded(time) => time.as_nanos().saturating_add((!is_end).into()),
            Bound::Unbounded if is_end => u64::MAX,
            Bound::Unbounded => 0,
        };
        tickscope_analysis::subset(
            &self.0,
            edge(times.start_bound(), false)..edge(times.end_bound(), true),
            |_, _| Some(0),
        )
        .map(Self)
        .map_err(unreadable)
    }

    /// How many samples of time it has.
    pub fn sample_count(&self) -> u64 {
        self.0.contents.sample_count
    }

    /// How many samples newer ones have pushed out of the session's [windows](crate::Options::window).
    pub fn overwritten(&self) -> u64 {
        self.0.contents.counter(Counter::Overwritten)
    }

    /// Visits the samples of time, in order.
    pub fn for_each_sample(&self, mut visit: impl FnMut(Sample<'_>)) -> Result<()> {
        let mut samples = Vec::new();
        let model = self.model(|entry, node| {
            if let TimedRecord::Sample(sample) = entry {
                samples.push((*sample, node))
            }
        })?;
        samples.sort_by_key(|(sample, _)| sample.time_ns);
        samples.iter().for_each(|(at, node)| visit(Sample { model: &model, at, node: *node }));
        Ok(())
    }

    /// Visits the sampled allocations, in order of time.
    pub fn for_each_allocation(&self, mut visit: impl FnMut(Sample<'_>, Allocation<'_>)) -> Result<()> {
        let (mut allocations, mut frees) = (Vec::new(), FxHashMap::default());
        let mut model = self.model(|entry, node| match entry {
            TimedRecord::Allocation(allocation) => allocations.push((*allocation, node)),
            TimedRecord::Free(free) => _ = frees.insert(free.block, Timestamp::from_nanos(free.time_ns)),
            TimedRecord::Sample(_) | TimedRecord::Switch(_) => {}
        })?;
        allocations.sort_by_key(|(allocation, _)| allocation.time_ns);
        allocations.iter_mut().for_each(|(_, node)| *node = model.without_plumbing(*node));
        for (at, node) in allocations {
            let (class, freed) = (model.contents.class_of(at.tags), frees.get(&at.block).copied());
            let allocation = Allocation { size: at.size, bytes: at.bytes, objects: at.objects, class, freed };
            visit(Sample { model: &model, at: &sample_of(&at), node }, allocation);
        }
        Ok(())
    }

    /// Visits the entries to and exits from isolates, in order of time.
    pub fn for_each_isolate_event(&self, visit: impl FnMut(IsolateEvent)) -> Result<()> {
        let mut events = Vec::new();
        let collect = |entry: &TimedRecord| {
            if let TimedRecord::Switch(switch) = entry {
                events.extend(IsolateId::from_raw(switch.isolate).map(|isolate| IsolateEvent {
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
        let Totals { samples, cpu_ns, allocated, live, .. } = quality.totals;
        let of_time = format!("{} of CPU time in {}", duration(cpu_ns), counted(samples, "sample"));
        let of_heap = format!("{} allocated and {} live", size(allocated.bytes), size(live.bytes));
        let parts = [
            contents.start.samples_time().then_some(of_time),
            contents.start.samples_heap().then_some(of_heap),
        ];
        write!(
            out,
            "{}, over {}",
            Vec::from_iter(parts.into_iter().flatten()).join("; "),
            duration(contents.duration_ns())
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
