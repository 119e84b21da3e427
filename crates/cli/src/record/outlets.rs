//! Where what the processes say goes: the recording, and the feed for whatever begins later.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tickscope_analysis::quality::store_full_advice;
use tickscope_format::records::{Process, Start};
use tickscope_live::lock;
use tickscope_probe::sys;
use tickscope_recorder::{Feed, History, ProcessId, Recorder, Update};
use tickscope_wire::Counter;
use tickscope_wire::event::ThreadKey;

use super::cost::CostMeter;
use super::placement::Placement;
use super::rotation::Rotation;
use crate::naming::Naming;
use crate::terminal::say;

pub struct Outlets {
    pub recorder: Recorder<File>,
    pub naming: Naming,
    pub feed: Option<Arc<Mutex<Feed>>>,
    pub rotation: Option<Rotation>,
    /// `None` unless the recording is a plain file.
    pub placement: Option<Placement>,
    pub cost: CostMeter,
    debug_folders: Vec<PathBuf>,
    isolates_only: bool,
    /// What to say when a table of blocks fills, until it has been said.
    store_full: Option<String>,
    /// The processes' CPU time when this piece of the recording began.
    earlier_cpu_ns: u64,
}

impl Outlets {
    pub fn new(
        recorder: Recorder<File>,
        start: &Start,
        arguments: &super::Arguments,
        rotation: Option<Rotation>,
        placement: Option<Placement>,
    ) -> Self {
        Self {
            recorder,
            naming: Naming::start(arguments.debug_dir.clone()),
            feed: (rotation.is_some() || arguments.live.is_used())
                .then(|| Arc::new(Mutex::new(Feed::new(start.clone())))),
            rotation,
            placement,
            cost: CostMeter::new(start.engine == "perf"),
            debug_folders: arguments.debug_dir.clone(),
            isolates_only: arguments.isolates_only,
            store_full: Some(store_full_advice(start)),
            earlier_cpu_ns: 0,
        }
    }

    #[inline]
    fn with_feed(&self, act: impl FnOnce(&mut Feed)) {
        if let Some(feed) = &self.feed {
            act(&mut lock(feed));
        }
    }

    pub fn accept(&mut self, id: ProcessId, update: &Update<'_>) {
        match update {
            Update::Sample(tick, ..) if self.isolates_only && tick.tags.isolate == 0 => {
                return self.accept(id, &Update::Count(Counter::OutsideIsolatesNs, tick.weight_ns));
            }
            Update::Count(Counter::UnrecordedStoreFull, _) => {
                self.store_full.take().iter().for_each(|advice| say(advice))
            }
            _ => {}
        }
        self.recorder.apply(id, update);
        self.with_feed(|feed| feed.apply(id, update));
    }

    pub fn add_process(&mut self, record: Process) -> ProcessId {
        let id = ProcessId::unused();
        self.recorder.add_process_as(id, &record);
        self.with_feed(|feed| feed.add_process(id, record, History::default()));
        id
    }

    /// `ended_ns` is `None` for a process that lasted to the end of the recording.
    pub fn remove_process(&mut self, id: ProcessId, ended_ns: Option<u64>) {
        if let Some(time_ns) = ended_ns {
            self.recorder.end_process(id, time_ns);
            self.with_feed(|feed| feed.end_process(id, time_ns));
        }
        self.recorder.forget_process(id);
    }

    pub fn forget_threads(&mut self, id: ProcessId, ended: &[ThreadKey]) {
        ended.iter().for_each(|&key| self.recorder.forget_thread(id, key));
        self.with_feed(|feed| feed.tidy(id, ended, sys::now_ns()));
    }

    pub fn note_cpu(&mut self, cpu_ns: u64) {
        self.recorder.set_counter(Counter::ProcessCpuNs, cpu_ns.saturating_sub(self.earlier_cpu_ns));
        self.cost.update(&mut self.recorder);
    }

    /// Asks for the names that have come to be needed, and writes those that have been found.
    pub fn exchange_names(&mut self) {
        let before = self.recorder.record_bytes();
        self.naming.ask(self.recorder.take_requests());
        self.naming.answers_so_far().for_each(|answer| self.recorder.add_answer(answer));
        self.rotation
            .iter_mut()
            .for_each(|rotation| rotation.fixed_bytes += self.recorder.record_bytes().saturating_sub(before));
    }

    /// Begins another piece of the recording if this one is full. `cpu_ns` is asked for only then.
    pub fn turn_if_due(&mut self, cpu_ns: impl FnOnce() -> u64) {
        let Some((rotation, newest)) = self.rotation.as_mut().zip(self.placement.as_mut()) else { return };
        let next = rotation.turn_if_due(&self.recorder, newest);
        let Some((file, feed)) = next.zip(self.feed.clone()) else { return };
        let (now_ns, cpu_ns) = (sys::now_ns(), cpu_ns());
        self.note_cpu(cpu_ns);
        self.earlier_cpu_ns = cpu_ns;
        self.cost.begin_piece();
        let full = std::mem::replace(&mut self.recorder, lock(&feed).resume(file, now_ns));
        let naming = std::mem::replace(&mut self.naming, Naming::start(self.debug_folders.clone()));
        if let Some(rotation) = &mut self.rotation {
            rotation.finish_piece(full, naming, now_ns);
            rotation.fixed_bytes = self.recorder.record_bytes();
        }
    }
}
