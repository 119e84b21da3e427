//! The recording that `record` writes: a pipeline into a file, with its cost, its pieces and its place on disk.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tickscope_analysis::quality::store_full_advice;
use tickscope_format::records::Start;
use tickscope_probe::sys;
use tickscope_recorder::{
    Feed, FileStore, Filter, PeriodicTimer, Pipeline, ProcessId, Recorder, Subscriber, Update, lock,
};
use tickscope_sourcemaps::Rewriter;
use tickscope_text::say;
use tickscope_wire::Counter;

use super::arguments::Arguments;
use super::cost::CostMeter;
use super::placement::Placement;
use super::rotation::Rotation;
use crate::debuginfod::{self, NamingProgress};
use crate::failure::{Failure, cannot_write};
use crate::output::Output;

pub struct OpenRecording {
    pub pipeline: Pipeline<FileStore>,
    source_maps: Rewriter,
    rotation: Option<Rotation>,
    /// `None` unless the recording is a plain file.
    placement: Option<Placement>,
    cost: CostMeter,
    counter_timer: PeriodicTimer,
    debug_folders: Vec<PathBuf>,
    /// The processes' CPU time when this piece of the recording began.
    earlier_cpu_ns: u64,
}

pub struct Written {
    /// With the place where the recording was written again, if the program had deleted it.
    pub outcome: io::Result<Option<PathBuf>>,
    pub earlier_piece: Option<PathBuf>,
}

/// A recording's file, which is removed again unless it is opened.
pub struct RecordingFile {
    output: Output,
    recorder: Recorder<std::fs::File>,
    rotation: Option<Rotation>,
    placement: Option<Placement>,
}

impl RecordingFile {
    pub fn create(arguments: &Arguments, start: &Start) -> Result<Self, Failure> {
        let unwritable =
            |error: &io::Error| Failure::new(cannot_write(&arguments.output.display().to_string(), error));
        let (output, file) = Output::create(&arguments.output).map_err(|error| unwritable(&error))?;
        let recorder = Recorder::new(file, start);
        if let Some(error) = recorder.failure() {
            return Err(unwritable(error));
        }
        let rotation = arguments.max_size.map(|bytes| Rotation::new(&arguments.output, bytes)).transpose()?;
        Ok(Self { output, recorder, rotation, placement: Placement::of(&arguments.output) })
    }
}

impl OpenRecording {
    pub fn new(file: RecordingFile, start: &Start, arguments: &Arguments) -> Self {
        let RecordingFile { output, recorder, rotation, placement } = file;
        output.keep();
        debuginfod::enable();
        let store = FileStore::new(recorder, &arguments.debug_dir);
        let needs_feed = rotation.is_some() || arguments.live.is_used();
        let feed = needs_feed.then(|| Arc::new(Mutex::new(Feed::new(start.clone()))));
        let mut pipeline = Pipeline::new(Filter::new(start, arguments.isolates_only), store, feed);
        let advice = store_full_advice(start);
        pipeline.on_block_table_full(move || say(advice));
        Self {
            pipeline,
            source_maps: Rewriter::default(),
            rotation,
            placement,
            cost: CostMeter::new(start.engine == "perf"),
            counter_timer: PeriodicTimer::every_ms(1000),
            debug_folders: arguments.debug_dir.clone(),
            earlier_cpu_ns: 0,
        }
    }

    pub fn has_failed(&self) -> bool {
        self.pipeline.store.recorder.failure().is_some()
    }

    fn note_cpu(&mut self, cpu_ns: u64) {
        let recorder = &mut self.pipeline.store.recorder;
        recorder.set_counter(Counter::ProcessCpuNs, cpu_ns.saturating_sub(self.earlier_cpu_ns));
        self.cost.update(recorder);
    }

    /// Begins another piece of the recording if this one is full.
    fn rotate_if_due(&mut self, cpu_ns: &dyn Fn() -> u64) {
        let (Some(rotation), Some(newest)) = (&mut self.rotation, &mut self.placement) else { return };
        let Some(file) = rotation.next_file_if_due(&self.pipeline.store, newest) else { return };
        let Some(feed) = self.pipeline.feed.clone() else { return };
        let (now_ns, cpu_ns) = (sys::now_ns(), cpu_ns());
        self.note_cpu(cpu_ns);
        self.earlier_cpu_ns = cpu_ns;
        self.cost.begin_piece();
        let next = FileStore::new(lock(&feed).resume(file, now_ns), &self.debug_folders);
        let full = std::mem::replace(&mut self.pipeline.store, next);
        if let Some(rotation) = &mut self.rotation {
            rotation.finish_piece(full, now_ns);
        }
    }

    /// Whether the newest piece is not the first.
    pub fn has_rotated(&self) -> bool {
        self.earlier_cpu_ns > 0
    }

    pub fn finish(mut self, ended_ns: u64, cpu_ns: u64, peak_resident_bytes: u64) -> Written {
        self.source_maps.finish(&mut self.pipeline);
        self.note_cpu(cpu_ns);
        self.pipeline.store.recorder.set_counter(Counter::PeakResidentBytes, peak_resident_bytes);
        let mut progress = NamingProgress::new();
        let mut recorder = self.pipeline.store.finish_names(move |done| progress.set(done));
        self.cost.update(&mut recorder);
        let finished = recorder.finish(ended_ns);
        let earlier_piece = self.rotation.and_then(Rotation::finish);
        let restored = self.placement.map_or(Ok(None), |mut placement| placement.restore());
        Written { outcome: finished.and(restored), earlier_piece }
    }
}

impl Subscriber for OpenRecording {
    fn accept(&mut self, process: ProcessId, update: &Update<'_>) {
        self.source_maps.accept(process, update, &mut self.pipeline);
    }

    fn maintain(&mut self, cpu_ns: &dyn Fn() -> u64) {
        self.source_maps.release(&mut self.pipeline);
        if self.counter_timer.is_due() {
            self.note_cpu(cpu_ns());
            self.pipeline.store.recorder.write_counters();
        }
        self.rotate_if_due(cpu_ns);
        self.pipeline.maintain(cpu_ns);
    }
}
