//! A [`Profile`] is a recording that the program can save, export, narrow down and iterate over.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::time::Instant;

use rustc_hash::FxHashMap;
use tickscope_analysis::metric;
use tickscope_analysis::model::{self, Filter};
use tickscope_analysis::stage::Stage;
use tickscope_analysis::totals::Totals;
use tickscope_format::{ReadError, Recording, TimedRecord};
use tickscope_probe::heap::NoSampling;
use tickscope_text::{counted, duration, size};
use tickscope_wire::Counter;

use crate::diagnostics::trace;
use crate::error::{Error, Result};
use crate::files::create_unique;
use crate::format::{Format, Metric};
use crate::ids::{IsolateId, ThreadId};
use crate::sample::{Allocation, Sample, sample_of};
use crate::time::Timestamp;

/// A set of samples with all their names. A profile depends on nothing else, not even the program's files.
///
/// Displaying a profile gives a summary of its quality.
pub struct Profile(pub(crate) Recording);

/// A thread entered or left an isolate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IsolateEvent {
    /// The time of the event.
    pub time: Timestamp,
    /// The thread that entered or left.
    pub thread: ThreadId,
    /// The isolate that was entered or left.
    pub isolate: IsolateId,
    /// True if the thread entered the isolate, and false if it left.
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

    /// Writes the profile as a recording that only its owner can read. On Windows the file has its folder's rights.
    /// A file at that path is replaced only once the new one is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        self.save_to(&path).map_err(|error| Error::io(path.display(), &error))
    }

    fn save_to(&self, path: &Path) -> io::Result<()> {
        // A pipe or a device is written in place.
        if path.exists() && !path.is_file() {
            return self.0.copy_to(&mut File::create(path)?);
        }
        let (draft, mut file) = create_unique(path.parent().unwrap_or(path), ".tickscope", "tmp")?;
        let saved = self.0.copy_to(&mut file).and_then(|()| fs::rename(&draft, path));
        if saved.is_err() {
            let _ = fs::remove_file(&draft);
        }
        saved
    }

    /// Writes the profile in a format. The export measures the time that was sampled, or bytes if no time was.
    pub fn export(&self, format: Format, mut out: impl Write) -> Result<()> {
        self.write(format, metric::Metric::default_for(&self.0.contents), &mut out)
    }

    /// Writes the profile in a format, measuring `metric`. This fails if the session did not sample that metric.
    pub fn export_metric(&self, format: Format, metric: Metric, mut out: impl Write) -> Result<()> {
        let metric = match metric {
            Metric::Cpu => metric::Metric::Cpu,
            Metric::Wall => metric::Metric::Wall,
            Metric::OffCpu => metric::Metric::OffCpu,
            Metric::RunQueue => metric::Metric::RunQueue,
            Metric::Samples => metric::Metric::Samples,
            Metric::AllocBytes => metric::Metric::AllocBytes,
            Metric::AllocObjects => metric::Metric::AllocObjects,
            Metric::LiveBytes => metric::Metric::LiveBytes,
            Metric::LiveObjects => metric::Metric::LiveObjects,
            Metric::PeakBytes => metric::Metric::PeakBytes,
            Metric::PeakObjects => metric::Metric::PeakObjects,
        };
        if !metric.is_in(&self.0.contents) {
            return Err(Error::invalid(match metric.needs() {
                metric::Sampled::WallTime | metric::Sampled::ThreadStates | metric::Sampled::Locks => {
                    "the profile has no wall time; start its session with the wall clock"
                }
                metric::Sampled::CpuTime | metric::Sampled::AnyClock | metric::Sampled::Event => {
                    "the profile has only allocations; leave its session's `cpu` on"
                }
                metric::Sampled::Heap => {
                    "the profile has no allocations; start its session with `heap_interval`"
                }
            }));
        }
        self.write(format, metric, &mut out)
    }

    fn write(&self, format: Format, metric: metric::Metric, out: &mut dyn Write) -> Result<()> {
        format.check_built()?;
        let model = match format.exporter() {
            Some(exporter) => Some((exporter, self.model(|_, _| {})?)),
            None => None,
        };
        let mut began = Instant::now();
        let written = match model {
            Some((exporter, model)) => exporter.write(&model, metric, out),
            None => self.0.copy_to(&mut &mut *out).and_then(|()| out.flush()),
        };
        trace(Stage::since(&mut began, "write", &[]));
        written.map_err(|error| Error::io("the profile", &error))
    }

    /// Resolves the recording. `visit` gets each record with the node of its stack.
    fn model(&self, visit: impl FnMut(&TimedRecord, u32)) -> Result<model::Profile<'_>> {
        let _no_sampling = NoSampling::begin();
        let model = model::Profile::build_visiting(&self.0, &Filter::default(), &mut |_| {}, visit)
            .map_err(unreadable)?;
        for stage in &model.stages {
            trace(stage);
        }
        Ok(model)
    }

    /// Returns a profile of only what happened in one isolate, which may have shut down.
    pub fn isolate(&self, isolate: IsolateId) -> Result<Self> {
        tickscope_analysis::subset(&self.0, 0..u64::MAX, |_, id| (id == isolate.as_raw()).then_some(0))
            .map(Self)
            .map_err(unreadable)
    }

    /// Returns a profile of only what happened in a range of time, and the earlier allocations that were still live in
    /// it.
    pub fn between(&self, times: impl RangeBounds<Timestamp>) -> Result<Self> {
        let start = match times.start_bound() {
            Bound::Included(time) => time.as_nanos(),
            Bound::Excluded(time) => time.as_nanos().saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match times.end_bound() {
            Bound::Included(time) => time.as_nanos().saturating_add(1),
            Bound::Excluded(time) => time.as_nanos(),
            Bound::Unbounded => u64::MAX,
        };
        tickscope_analysis::subset(&self.0, start..end, |_, _| Some(0)).map(Self).map_err(unreadable)
    }

    /// Returns the number of samples of time. Allocations are not counted.
    pub fn sample_count(&self) -> u64 {
        self.0.contents.sample_count
    }

    /// Returns the number of samples that newer ones have pushed out of the session's
    /// [windows](crate::Options::window).
    pub fn overwritten(&self) -> u64 {
        self.0.contents.counter(Counter::Overwritten)
    }

    /// Visits the samples of time, oldest first.
    pub fn for_each_sample(&self, mut visit: impl FnMut(Sample<'_>)) -> Result<()> {
        let mut samples = Vec::new();
        let model = self.model(|record, node| {
            if let TimedRecord::Sample(sample) = record {
                samples.push((*sample, node))
            }
        })?;
        samples.sort_by_key(|(sample, _)| sample.time_ns);
        for (at, node) in &samples {
            visit(Sample { model: &model, at, node: *node });
        }
        Ok(())
    }

    /// Visits the sampled allocations, oldest first.
    pub fn for_each_allocation(&self, mut visit: impl FnMut(Sample<'_>, Allocation<'_>)) -> Result<()> {
        let mut allocations = Vec::new();
        let mut frees = FxHashMap::default();
        let mut model = self.model(|record, node| match record {
            TimedRecord::Allocation(allocation) if allocation.is_mapping() => {}
            TimedRecord::Allocation(allocation) => allocations.push((*allocation, node)),
            TimedRecord::Free(free) => _ = frees.insert(free.block, Timestamp::from_nanos(free.time_ns)),
            TimedRecord::Sample(_) | TimedRecord::Switch(_) | TimedRecord::Mark(_) => {}
        })?;
        allocations.sort_by_key(|(allocation, _)| allocation.time_ns);
        for (_, node) in &mut allocations {
            *node = model.without_plumbing(*node);
        }
        for (at, node) in allocations {
            let class = model.contents.class_of(at.tags);
            let freed = frees.get(&at.block).copied();
            let allocation = Allocation { size: at.size, bytes: at.bytes, objects: at.objects, class, freed };
            visit(Sample { model: &model, at: &sample_of(&at), node }, allocation);
        }
        Ok(())
    }

    /// Visits each event of a thread entering or leaving an isolate, oldest first.
    pub fn for_each_isolate_event(&self, mut visit: impl FnMut(IsolateEvent)) -> Result<()> {
        let mut events = Vec::new();
        let collect = |record: &TimedRecord| {
            if let TimedRecord::Switch(switch) = record
                && let Some(isolate) = IsolateId::from_raw(switch.isolate)
            {
                events.push(IsolateEvent {
                    time: Timestamp::from_nanos(switch.time_ns),
                    thread: ThreadId::from_raw(self.0.contents.threads[switch.thread as usize].tid.into()),
                    isolate,
                    entered: switch.entered,
                });
            }
        };
        self.0.for_each_timed(&mut |_| {}, collect).map_err(unreadable)?;
        events.sort_by_key(|event| event.time);
        for event in events {
            visit(event);
        }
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
        let mut totals = Vec::new();
        if contents.start.samples_time() {
            totals.push(format!("{} of CPU time in {}", duration(cpu_ns), counted(samples, "sample")));
        }
        if contents.start.samples_heap() {
            totals.push(format!("{} allocated and {} live", size(allocated.bytes), size(live.bytes)));
        }
        write!(out, "{}, over {}", totals.join("; "), duration(contents.duration_ns()))?;
        let notes = quality.advice(contents).into_iter().map(|advice| ("Note", advice));
        for (heading, text) in quality.summary(contents).into_iter().chain(notes) {
            write!(out, "\n{heading:9}{text}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Profile").field("samples", &self.sample_count()).finish_non_exhaustive()
    }
}
