//! What running processes say, handed on to recordings that begin and end at any time.
//!
//! Every update goes to whatever is open when it arrives, so two recordings that meet miss nothing and share nothing.

mod heap;

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_format::records::{Process, Start};
use tickscope_wire::Counter;
use tickscope_wire::event::ThreadKey;

pub use self::heap::HeapState;
use self::heap::Tally;
use super::kept::Kept;
use super::{History, ProcessId, Recorder, Unsymbolized, Update};
use crate::catalog::Use;

/// A live block's code can be named after it was sampled. So much of such code is remembered.
const MAX_LATE: usize = 4096;
/// The recent past is between one and two times this long: about half a million samples to a million.
const RECENT_BYTES: u64 = 4 << 20;
/// The calendar's clock is followed again if it has got this far from ours, as after a suspend.
const MAX_DRIFT_NS: u64 = 5_000_000_000;

/// What it takes to name a process's stacks.
#[derive(Clone)]
struct Known {
    record: Process,
    history: History,
    late: VecDeque<Use>,
}

impl Known {
    fn introduce(&self, id: ProcessId, start: &Start, recorder: &mut Recorder<impl Write>) {
        recorder.add_process_as(id, &self.record);
        self.history
            .modules_for(start)
            .cloned()
            .chain(self.history.threads())
            .for_each(|fact| recorder.add_fact(id, &fact));
        if start.samples_heap() {
            recorder.apply(id, &Update::Late(&Vec::from(self.late.clone())));
        }
    }
}

struct Running {
    known: Known,
    /// By id.
    live: FxHashMap<u64, Arc<Kept>>,
}

/// Names a recording of time, or a count of allocations, until it is closed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tap(u64);

pub struct Feed {
    start: Start,
    processes: BTreeMap<ProcessId, Running>,
    of_time: BTreeMap<Tap, Recorder<Vec<u8>>>,
    of_heap: BTreeMap<Tap, Tally>,
    /// Up to two, the older first, each with its size as it began.
    recent: VecDeque<(Recorder<Vec<u8>>, u64)>,
    heap_counters: BTreeMap<Counter, u64>,
    taps_opened: u64,
}

impl Feed {
    pub fn new(start: Start) -> Self {
        let (processes, of_time, of_heap, recent, heap_counters) = Default::default();
        Self { start, processes, of_time, of_heap, recent, heap_counters, taps_opened: 0 }
    }

    pub fn start(&self) -> &Start {
        &self.start
    }

    fn recorders(&mut self) -> impl Iterator<Item = &mut Recorder<Vec<u8>>> {
        self.of_time.values_mut().chain(self.recent.iter_mut().map(|(recorder, _)| recorder))
    }

    pub fn add_process(&mut self, id: ProcessId, record: Process, history: History) {
        let (known, start) = (Known { record, history, late: VecDeque::new() }, self.start.clone());
        self.recorders().for_each(|recorder| known.introduce(id, &start, recorder));
        self.processes.insert(id, Running { known, live: FxHashMap::default() });
    }

    pub fn end_process(&mut self, id: ProcessId, time_ns: u64) {
        for recorder in self.recorders() {
            recorder.end_process(id, time_ns);
            recorder.forget_process(id);
        }
        if let Some(Running { known, .. }) = self.processes.remove(&id) {
            self.of_heap.values_mut().for_each(|tally| tally.note_departure(id, &known));
        }
    }

    pub fn apply(&mut self, id: ProcessId, update: &Update<'_>) {
        let Some(Running { known, live }) = self.processes.get_mut(&id) else { return };
        match *update {
            Update::Fact(ref fact) => known.history.add(fact),
            Update::Allocation(allocation, ..) => {
                let Some(kept) = Kept::new(update, &known.history) else { return };
                if !self.of_heap.is_empty() {
                    let site = heap::site(&kept, &known.history);
                    self.of_heap.values_mut().for_each(|tally| tally.add(id, site, &kept));
                }
                live.insert(allocation.block.id, kept);
            }
            Update::Free(free) => {
                if let Some(kept) = live.remove(&free.id).filter(|_| free.is_pool_chunk) {
                    let site = heap::site(&kept, &known.history);
                    self.of_heap.values_mut().for_each(|tally| tally.withdraw(id, site, &kept));
                }
            }
            Update::StillLive(ids, _) => live.retain(|id, _| ids.contains(id)),
            Update::Late(uses) if self.start.samples_heap() => {
                known.late.extend(uses.iter().cloned());
                known.late.drain(..known.late.len().saturating_sub(MAX_LATE));
            }
            Update::Count(counter, amount) if counter.is_of_heap() => {
                *self.heap_counters.entry(counter).or_default() += amount
            }
            _ => {}
        }
        self.recent.iter_mut().for_each(|(recorder, _)| recorder.apply(id, update));
        if !matches!(
            update,
            Update::Allocation(..) | Update::Free(_) | Update::StillLive(..) | Update::Switch(..)
        ) {
            self.of_time.values_mut().for_each(|recorder| recorder.apply(id, update));
        }
    }

    /// Call it a few times a second, also when no thread has ended.
    pub fn tidy(&mut self, id: ProcessId, ended: &[ThreadKey], now_ns: u64) {
        for key in ended {
            self.processes
                .get_mut(&id)
                .into_iter()
                .for_each(|process| process.known.history.forget_thread(key));
            self.recorders().for_each(|recorder| recorder.forget_thread(id, *key));
        }
        self.recorders().for_each(Recorder::close_ended_code);
        if self.recent.back().is_some_and(|(newest, began_with)| {
            newest.record_bytes() - began_with > RECENT_BYTES.max(*began_with)
        }) {
            self.recent.drain(..self.recent.len() - 1);
            let start = self.start_at(now_ns);
            self.add_recent_piece(&start);
        }
    }

    fn start_at(&mut self, now_ns: u64) -> Start {
        let calendar_ns = std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as u64);
        if self.start.to_unix(now_ns).abs_diff(calendar_ns) > MAX_DRIFT_NS {
            self.start = Start { unix_time_ns: calendar_ns, ..self.start.moved_to(now_ns) };
        }
        self.start.moved_to(now_ns)
    }

    /// A recording that goes on from now, with the blocks that are live. The caller gives it all further updates.
    pub fn resume<W: Write>(&mut self, out: W, now_ns: u64) -> Recorder<W> {
        let start = self.start_at(now_ns);
        self.begin(out, &start)
    }

    fn begin<W: Write>(&self, out: W, start: &Start) -> Recorder<W> {
        let mut recorder = Recorder::new(out, start);
        for (&id, Running { known, live }) in &self.processes {
            known.introduce(id, start, &mut recorder);
            let mut blocks = Vec::from_iter(live.values().filter(|_| start.samples_heap()));
            blocks.sort_unstable_by_key(|kept| kept.time_ns());
            blocks.into_iter().flat_map(|kept| kept.updates()).for_each(|update| recorder.apply(id, &update));
            // A block's thread may have had another name then.
            known.history.threads().for_each(|fact| recorder.add_fact(id, &fact));
        }
        recorder
    }

    /// Makes [`Self::recent`] give something. Call it before the first update, since it begins where the recording does.
    pub fn keep_recent(&mut self) {
        self.add_recent_piece(&self.start.clone());
    }

    fn add_recent_piece(&mut self, start: &Start) {
        let recorder = self.begin(Vec::new(), start);
        let began_with = recorder.record_bytes();
        self.recent.push_back((recorder, began_with));
    }

    pub fn recent(&mut self, now_ns: u64) -> Option<Unsymbolized> {
        self.recent.front_mut().map(|(recorder, _)| recorder.snapshot(now_ns))
    }

    fn new_tap(&mut self) -> Tap {
        self.taps_opened += 1;
        Tap(self.taps_opened)
    }

    fn begin_time(&mut self, now_ns: u64) -> Recorder<Vec<u8>> {
        let start = Start { heap_interval: 0, ..self.start_at(now_ns) };
        self.begin(Vec::new(), &start)
    }

    pub fn open_time(&mut self, now_ns: u64) -> Tap {
        let (tap, recorder) = (self.new_tap(), self.begin_time(now_ns));
        self.of_time.insert(tap, recorder);
        tap
    }

    /// Returns the samples since the tap was opened or last cut.
    pub fn cut_time(&mut self, tap: Tap, now_ns: u64) -> Option<Unsymbolized> {
        let next = self.begin_time(now_ns);
        Some(std::mem::replace(self.of_time.get_mut(&tap)?, next).snapshot(now_ns))
    }

    pub fn open_heap(&mut self, now_ns: u64) -> Tap {
        let (tap, tally) = (self.new_tap(), Tally::new(self.start_at(now_ns)));
        self.of_heap.insert(tap, tally);
        tap
    }

    /// Also counts the blocks that are live already as allocated, for a tap that stands for all of the past.
    pub fn open_heap_with_live(&mut self, now_ns: u64) -> Tap {
        let (tap, mut tally) = (self.new_tap(), Tally::new(self.start_at(now_ns)));
        for (&id, Running { known, live }) in &self.processes {
            live.values().for_each(|kept| tally.add(id, heap::site(kept, &known.history), kept));
        }
        self.of_heap.insert(tap, tally);
        tap
    }

    /// What is live, and what has been allocated since the tap was opened or last cut.
    pub fn heap(&self, tap: Tap, now_ns: u64) -> Option<HeapState> {
        let mut state = self.of_heap.get(&tap)?.state(now_ns, self.heap_counters.clone());
        self.processes
            .iter()
            .for_each(|(&id, Running { known, live })| state.add_live(id, known, live.values()));
        Some(state)
    }

    pub fn cut_heap(&mut self, tap: Tap, now_ns: u64) -> Option<HeapState> {
        let (state, next) = (self.heap(tap, now_ns)?, Tally::new(self.start_at(now_ns)));
        self.of_heap.insert(tap, next);
        Some(state)
    }

    pub fn close(&mut self, tap: Tap) {
        self.of_time.remove(&tap);
        self.of_heap.remove(&tap);
    }
}
