//! The running program, and making its samples into profiles.

use std::io;
use std::sync::{Arc, Mutex};

use tickscope_analysis::model::{Event, Filter, Metric, Profile};
use tickscope_export::pprof::{Limits, Sums};
use tickscope_format::Recording;
use tickscope_format::records::Start;
use tickscope_probe::sys;
use tickscope_recorder::{Feed, HeapState, Unsymbolized};
use tickscope_symbols::SymbolReader;

use crate::threads::{OwnWork, lock};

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

    /// What has been kept so far.
    fn recent(&self) -> Option<Unsymbolized>;

    /// Those that are known to be alive, sampled or not.
    fn isolates(&self) -> Vec<Isolate> {
        Vec::new()
    }
}

pub struct Program {
    pub host: Box<dyn Host>,
    pub own_work: OwnWork,
    pub start: Start,
    feed: Arc<Mutex<Feed>>,
    /// Whoever makes a profile holds this, so all of us together take at most one core and one profile's memory.
    symbols: Mutex<SymbolReader>,
}

/// A gzipped pprof.
pub struct Packed {
    pub bytes: Vec<u8>,
    pub is_empty: bool,
    /// Since 1970.
    pub from_ns: u64,
    pub until_ns: u64,
}

impl Program {
    pub fn new(
        host: Box<dyn Host>,
        own_work: OwnWork,
        feed: Arc<Mutex<Feed>>,
        symbols: SymbolReader,
    ) -> Arc<Self> {
        let start = lock(&feed).start().clone();
        Arc::new(Self { host, own_work, start, feed, symbols: Mutex::new(symbols) })
    }

    /// Acts on the feed at this moment, which it passes on. The collector waits meanwhile.
    pub fn now<T>(&self, act: impl FnOnce(&mut Feed, u64) -> T) -> T {
        self.host.catch_up();
        act(&mut lock(&self.feed), sys::now_ns())
    }

    /// Waits for its turn, and only then gets the recording.
    pub fn with_named<T>(
        &self,
        get: impl FnOnce() -> Option<Unsymbolized>,
        work: impl FnOnce(Recording) -> T,
    ) -> io::Result<T> {
        let mut symbols = lock(&self.symbols);
        let unnamed = get().ok_or_else(|| io::Error::other("profiling has ended"))?;
        Ok(work(unnamed.name(&mut symbols).map_err(io::Error::other)?))
    }

    pub fn pack_time(&self, unnamed: Unsymbolized, limits: Limits) -> io::Result<Packed> {
        self.with_named(
            || Some(unnamed.without_code()),
            |recording| {
                let profile = whole(&recording)?;
                packed(&Sums::of(&profile, Metric::clock(&recording.contents)), &recording, limits)
            },
        )?
    }

    pub fn pack_heap(&self, state: HeapState, metric: Metric, limits: Limits) -> io::Result<Packed> {
        let (other, values) = (state.other, std::cell::OnceCell::new());
        let encode = || {
            let (unnamed, own) = state.into_unsymbolized();
            values.set(own).ok().map(|()| unnamed.without_code())
        };
        self.with_named(encode, |recording| {
            let (profile, values) = (whole(&recording)?, values.get_or_init(Vec::new));
            let mut sums = Sums::empty(&profile, metric);
            sums.other = other;
            profile.for_each_event(|event| {
                if let Event::Allocation(row, allocation) = event {
                    sums.add(row, values.get(allocation.block as usize - 1).copied().unwrap_or_default());
                }
                Ok(())
            })?;
            packed(&sums, &recording, limits)
        })?
    }
}

fn whole(recording: &Recording) -> io::Result<Profile<'_>> {
    Profile::build(recording, &Filter::default(), &mut |_| {}).map_err(io::Error::other)
}

fn packed(sums: &Sums<'_>, Recording { contents, .. }: &Recording, limits: Limits) -> io::Result<Packed> {
    let (from_ns, until_ns) = (contents.start.unix_time_ns, contents.start.to_unix(contents.end_ns));
    Ok(Packed { bytes: sums.gzipped(limits)?, is_empty: sums.is_empty(), from_ns, until_ns })
}
