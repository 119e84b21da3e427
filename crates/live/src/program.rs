//! A `Program` is what the routes and the pusher know of the running program. It makes its samples into profiles.

use std::io;
use std::sync::{Arc, Mutex};

use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{Event, Filter, Profile};
use tickscope_export::pprof::{Limits, Sums};
use tickscope_format::Recording;
use tickscope_format::records::Start;
use tickscope_probe::sys;
use tickscope_recorder::{Feed, HeapState, Unsymbolized, lock};
use tickscope_symbols::SymbolReader;

use crate::threads::OwnWork;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Sampling,
    Paused,
    Ended,
    /// This is a forked child, which must touch nothing of its parent's.
    Forked,
}

pub struct Isolate {
    pub pid: u32,
    pub id: u64,
    pub name: String,
}

/// Whoever collects the program's samples, and gives them to the feed. It is never called with the feed locked.
pub trait Host: Send + Sync {
    /// Brings the feed as near to this moment as it can.
    fn catch_up(&self) -> Status;

    /// The samples that have been kept so far, or `None` if profiling has ended.
    fn recent(&self) -> Option<Unsymbolized>;

    /// The isolates that are known to be alive, sampled or not.
    fn isolates(&self) -> Vec<Isolate> {
        Vec::new()
    }

    /// The stack that every thread has now, or why that cannot be had.
    fn dump(&self, _: &mut SymbolReader, _as_json: bool, _shows_runtime: bool) -> Result<Vec<u8>, String> {
        Err("only `tickscope record` has this route; run `tickscope dump --pid PID` instead".into())
    }
}

pub struct Program {
    pub host: Box<dyn Host>,
    pub own_work: OwnWork,
    pub start: Start,
    /// Whether profiles have a runtime's machinery unfolded, unless a request says otherwise.
    pub shows_runtime: bool,
    feed: Arc<Mutex<Feed>>,
    /// Whoever makes a profile holds this lock, so all our threads together take at most one core and one profile's memory.
    symbols: Mutex<SymbolReader>,
}

/// A profile in pprof's format, gzipped.
pub struct Pprof {
    pub bytes: Vec<u8>,
    pub is_empty: bool,
    /// The time that it covers, since 1970.
    pub from_ns: u64,
    pub until_ns: u64,
}

impl Program {
    pub fn new(
        host: Box<dyn Host>,
        own_work: OwnWork,
        feed: Arc<Mutex<Feed>>,
        symbols: SymbolReader,
        shows_runtime: bool,
    ) -> Arc<Self> {
        let start = lock(&feed).start().clone();
        Arc::new(Self { host, own_work, start, shows_runtime, feed, symbols: Mutex::new(symbols) })
    }

    /// Brings the feed up to date, and calls `act` with it and the present time. The collector waits meanwhile.
    pub fn now<T>(&self, act: impl FnOnce(&mut Feed, u64) -> T) -> T {
        self.host.catch_up();
        act(&mut lock(&self.feed), sys::now_ns())
    }

    /// Calls `work` with the recent samples, symbolized. It waits for its turn, and only then fetches them.
    /// `with_code` keeps the machine code of their functions.
    pub fn with_recent<T>(&self, with_code: bool, work: impl FnOnce(Recording) -> T) -> io::Result<T> {
        let mut symbols = lock(&self.symbols);
        let recent = self.host.recent().ok_or_else(|| io::Error::other("profiling has ended"))?;
        let recent = if with_code { recent } else { recent.without_code() };
        Ok(work(recent.symbolize(&mut symbols).map_err(io::Error::other)?))
    }

    /// See [`Host::dump`]. It waits for its turn.
    pub fn dump(&self, as_json: bool, shows_runtime: bool) -> Result<Vec<u8>, String> {
        self.host.dump(&mut lock(&self.symbols), as_json, shows_runtime)
    }

    /// It waits for its turn.
    pub fn symbolize(&self, samples: Unsymbolized) -> io::Result<Recording> {
        samples.without_code().symbolize(&mut lock(&self.symbols)).map_err(io::Error::other)
    }

    /// With no metric, it is that of the clock.
    pub fn time_pprof(
        &self,
        samples: Unsymbolized,
        metric: Option<Metric>,
        limits: Limits,
        fold_runtime: bool,
    ) -> io::Result<Pprof> {
        let mut symbols = lock(&self.symbols);
        let recording = samples.without_code().symbolize(&mut symbols).map_err(io::Error::other)?;
        let profile = whole_profile(&recording, fold_runtime)?;
        let sums = Sums::of(&profile, metric.unwrap_or(Metric::clock(&recording.contents)));
        Ok(describe(sums.gzipped(limits)?, &sums, &recording))
    }

    pub fn heap_pprof(
        &self,
        state: HeapState,
        metric: Metric,
        fold_runtime: bool,
        encode: impl FnOnce(&Sums<'_>) -> io::Result<Vec<u8>>,
    ) -> io::Result<Pprof> {
        let mut symbols = lock(&self.symbols);
        let other = state.other;
        let (allocations, values) = state.into_unsymbolized();
        let recording = allocations.without_code().symbolize(&mut symbols).map_err(io::Error::other)?;
        let profile = whole_profile(&recording, fold_runtime)?;
        let mut sums = Sums::empty(&profile, metric);
        sums.other = other;
        profile.for_each_event(|event| {
            if let Event::Allocation(row, allocation) = event {
                sums.add(row, values.get(allocation.block as usize - 1).copied().unwrap_or_default());
            }
            Ok(())
        })?;
        Ok(describe(encode(&sums)?, &sums, &recording))
    }
}

pub fn whole_profile(recording: &Recording, fold_runtime: bool) -> io::Result<Profile<'_>> {
    Profile::build(recording, &Filter { fold_runtime, ..Filter::default() }, &mut |_| {})
        .map_err(io::Error::other)
}

fn describe(bytes: Vec<u8>, sums: &Sums<'_>, Recording { contents, .. }: &Recording) -> Pprof {
    Pprof {
        bytes,
        is_empty: sums.is_empty(),
        from_ns: contents.start.unix_time_ns,
        until_ns: contents.start.to_unix(contents.end_ns),
    }
}
