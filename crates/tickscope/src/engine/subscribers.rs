//! The sessions as subscribers to the engine. Each has a pipeline of its own, into memory.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use tickscope_analysis::quality::store_full_advice;
use tickscope_collector::inside::EmbeddedSettings;
use tickscope_format::records::{Process, Start};
use tickscope_probe::sys;
use tickscope_recorder::memory::MemoryStore;
use tickscope_recorder::{Feed, Filter, History, Pipeline, ProcessId, Subscriber, Update, start_record};
use tickscope_text::{reason, say};
use tickscope_wire::Settings;

use super::delivery::{Delivery, isolate_stem};
use crate::ids::IsolateId;
use crate::options::{Clock, Engine, Options};

/// Everyone that the process's updates go to.
pub(super) struct Subscribers {
    pub process: ProcessId,
    /// The probe names each thread and module only once, so a session that starts later is told from this.
    pub history: History,
    /// By the number in each session's id.
    pub sessions: BTreeMap<u64, SessionState>,
}

impl Default for Subscribers {
    fn default() -> Self {
        Self { process: ProcessId::unused(), history: History::default(), sessions: BTreeMap::new() }
    }
}

impl Subscriber for Subscribers {
    fn accept(&mut self, process: ProcessId, update: &Update<'_>) {
        self.history.apply(update);
        for session in self.sessions.values_mut() {
            session.pipeline.accept(process, update);
        }
    }

    fn maintain(&mut self, cpu_ns: &dyn Fn() -> u64) {
        for session in self.sessions.values_mut() {
            session.pipeline.maintain(cpu_ns);
        }
    }
}

/// An isolate that has not shut down.
#[derive(Clone)]
pub(super) struct LivingIsolate {
    pub name: String,
    /// It tells the files of isolates with one name apart.
    pub number: u64,
}

pub(super) struct SessionState {
    pub options: Options,
    pub start: Start,
    pub pipeline: Pipeline<MemoryStore>,
}

impl SessionState {
    pub fn new(options: Options, perf_refusal: Option<io::Error>, subscribers: &Subscribers) -> Self {
        let start = start_of(&options, perf_refusal);
        let id = subscribers.process;
        let process = Process { pid: sys::pid(), time_ns: start.time_ns, name: tickscope_os::process_name() };
        let feed = Arc::new(Mutex::new(Feed::new(start.clone())));
        let store = MemoryStore::new(
            start.clone(),
            id,
            Arc::clone(&feed),
            options.keep,
            options.destination.is_some(),
        );
        let mut pipeline = Pipeline::new(Filter::new(&start, options.isolates_only), store, Some(feed));
        if start.samples_heap() {
            let advice = store_full_advice(&start);
            pipeline.on_block_table_full(|| say(advice));
        }
        pipeline.accept(id, &Update::ProcessStarted(process));
        for metadata in subscribers.history.metadata_for(&start) {
            pipeline.accept(id, &Update::Metadata(metadata));
        }
        Self { options, start, pipeline }
    }

    pub fn engine_settings(&self) -> EmbeddedSettings {
        EmbeddedSettings {
            samples_time: self.options.samples_time,
            period_ns: if self.options.samples_time { self.start.period_ns } else { Settings::period_for(1) },
            depth: self.options.depth,
            perf: self.start.engine == "perf",
            interrupter: self.options.engine == Engine::Interrupter,
            wall_clock: self.start.wall_clock && self.options.samples_time,
            isolates_only: self.options.isolates_only,
        }
    }

    pub fn is_paused(&self) -> bool {
        self.pipeline.filter.is_paused
    }

    /// Returns the isolate's profile, if that has somewhere to go.
    pub fn remove_isolate(&mut self, id: IsolateId, isolate: &LivingIsolate) -> Option<Delivery> {
        let pending = self.pipeline.store.remove_isolate(id.as_raw())?;
        Some(Delivery {
            pending,
            stem: isolate_stem(&isolate.name, isolate.number),
            destination: self.options.destination.clone()?,
            format: self.options.format,
        })
    }

    pub fn remove_isolates(&mut self, isolates: &BTreeMap<IsolateId, LivingIsolate>) -> Vec<Delivery> {
        isolates.iter().filter_map(|(&id, isolate)| self.remove_isolate(id, isolate)).collect()
    }
}

fn start_of(options: &Options, perf_refusal: Option<io::Error>) -> Start {
    let engine = match options.engine {
        _ if !options.samples_time => "none",
        Engine::Interrupter => "interrupter",
        Engine::Auto | Engine::Perf if perf_refusal.is_none() => "perf",
        _ => "cpu-timer",
    };
    Start {
        engine: engine.into(),
        perf_refusal: perf_refusal.map(|error| reason(&error)).unwrap_or_default(),
        command: std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect(),
        origin: "library".into(),
        wall_clock: options.clock == Clock::Wall,
        thread_states: options.clock == Clock::Wall && tickscope_probe::HAS_TIMERS,
        heap_interval: options.heap_interval,
        heap_blocks: options.heap_blocks.unwrap_or(Settings::heap_blocks_for(options.heap_interval)),
        ..start_record(sys::now_ns(), sys::kernel_tick_ns(), options.rate, options.depth)
    }
}
