//! Handing updates on to recordings that begin and end at any time, such as the intervals that are pushed to a server.
//!
//! Every update goes to whatever is open when it arrives, so two recordings that meet miss nothing and share nothing.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;

use tickscope_format::records::Start;
use tickscope_wire::Counter;

use super::heap::{HeapState, SiteTotals, site_of};
use super::process::RunningProcess;
use crate::encoding::{Recorder, Unsymbolized};
use crate::start::unix_time_ns;
use crate::stored::StoredUpdate;
use crate::update::{ProcessId, Update};

/// The recent past is between one and two times this long: about half a million samples to a million.
const RECENT_BYTES: u64 = 4 << 20;
/// The calendar's clock is followed again if it has got this far from ours, as after a suspend.
const MAX_DRIFT_NS: u64 = 5_000_000_000;

/// A handle to an open recording of time, or an open count of allocations.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tap(u64);

/// A recording of the recent past.
struct RecentPiece {
    recorder: Recorder<Vec<u8>>,
    /// The size of the modules and live blocks that it began with.
    initial_bytes: u64,
}

pub struct Feed {
    start: Start,
    processes: BTreeMap<ProcessId, RunningProcess>,
    time_taps: BTreeMap<Tap, Recorder<Vec<u8>>>,
    heap_taps: BTreeMap<Tap, SiteTotals>,
    /// Up to two overlapping pieces, the older first.
    recent: VecDeque<RecentPiece>,
    heap_counters: BTreeMap<Counter, u64>,
    taps_opened: u64,
}

impl Feed {
    pub fn new(start: Start) -> Self {
        Self {
            start,
            processes: BTreeMap::new(),
            time_taps: BTreeMap::new(),
            heap_taps: BTreeMap::new(),
            recent: VecDeque::new(),
            heap_counters: BTreeMap::new(),
            taps_opened: 0,
        }
    }

    pub fn start(&self) -> &Start {
        &self.start
    }

    pub(crate) fn process(&self, id: ProcessId) -> Option<&RunningProcess> {
        self.processes.get(&id)
    }

    pub fn apply(&mut self, id: ProcessId, update: &Update<'_>) {
        if let Update::ProcessStarted(record) = update {
            self.processes.insert(id, RunningProcess::new(record.clone()));
        }
        let Some(process) = self.processes.get_mut(&id) else { return };
        match *update {
            // A process that lasts to the end is still there for the last profiles.
            Update::ProcessEnded(None) => return,
            Update::ProcessEnded(_) => {
                for totals in self.heap_taps.values_mut() {
                    totals.note_ended_process(id, &process.info);
                }
                self.processes.remove(&id);
            }
            Update::Allocation(allocation, ..) => {
                let Some(stored) = StoredUpdate::new(update, &process.info.history) else { return };
                if !self.heap_taps.is_empty() {
                    let site = site_of(&stored, &process.info.history);
                    for totals in self.heap_taps.values_mut() {
                        totals.add(id, site, &stored);
                    }
                }
                process.live_blocks.insert(allocation.block.id, stored);
            }
            Update::Free(free) => {
                if let Some(stored) = process.live_blocks.remove(&free.id)
                    && free.is_pool_chunk
                {
                    for totals in self.heap_taps.values_mut() {
                        totals.withdraw(id, site_of(&stored, &process.info.history), &stored);
                    }
                }
            }
            Update::LateCode(code) if self.start.samples_heap() => process.info.add_late_code(code),
            Update::Count(counter, amount) if counter.is_of_heap() => {
                *self.heap_counters.entry(counter).or_default() += amount;
            }
            _ => process.info.history.apply(update),
        }
        for piece in &mut self.recent {
            piece.recorder.apply(id, update);
        }
        if !matches!(update, Update::Allocation(..) | Update::Free(_) | Update::Switch(..) | Update::Mark(..))
        {
            for recorder in self.time_taps.values_mut() {
                recorder.apply(id, update);
            }
        }
    }

    /// Lets go of code that has gone, and of the older piece of the recent past. Call it a few times a second.
    pub fn tidy(&mut self, now_ns: u64) {
        let recent = self.recent.iter_mut().map(|piece| &mut piece.recorder);
        for recorder in self.time_taps.values_mut().chain(recent) {
            recorder.close_ended_code();
        }
        if let Some(newest) = self.recent.back()
            && newest.recorder.record_bytes() - newest.initial_bytes > RECENT_BYTES.max(newest.initial_bytes)
        {
            self.recent.drain(..self.recent.len() - 1);
            let start = self.start_at(now_ns);
            self.add_recent_piece(&start);
        }
    }

    fn start_at(&mut self, now_ns: u64) -> Start {
        let unix_time_ns = unix_time_ns();
        if self.start.to_unix(now_ns).abs_diff(unix_time_ns) > MAX_DRIFT_NS {
            self.start = Start { unix_time_ns, ..self.start.moved_to(now_ns) };
        }
        self.start.moved_to(now_ns)
    }

    /// A recording that goes on from now, with the blocks that are live. The caller gives it all further updates.
    pub fn resume<W: Write>(&mut self, out: W, now_ns: u64) -> Recorder<W> {
        let start = self.start_at(now_ns);
        self.new_recorder(out, &start)
    }

    fn new_recorder<W: Write>(&self, out: W, start: &Start) -> Recorder<W> {
        let mut recorder = Recorder::new(out, start);
        for (&id, process) in &self.processes {
            process.introduce(id, start, &mut recorder);
        }
        recorder
    }

    /// Makes [`Self::recent`] give something. Call it before the first update, since it begins where the recording does.
    pub fn keep_recent(&mut self) {
        self.add_recent_piece(&self.start.clone());
    }

    fn add_recent_piece(&mut self, start: &Start) {
        let recorder = self.new_recorder(Vec::new(), start);
        self.recent.push_back(RecentPiece { initial_bytes: recorder.record_bytes(), recorder });
    }

    /// A recording of the recent past.
    pub fn recent(&mut self, now_ns: u64) -> Option<Unsymbolized> {
        Some(self.recent.front_mut()?.recorder.snapshot(now_ns))
    }

    fn new_tap(&mut self) -> Tap {
        self.taps_opened += 1;
        Tap(self.taps_opened)
    }

    fn new_time_recorder(&mut self, now_ns: u64) -> Recorder<Vec<u8>> {
        let start = Start { heap_interval: 0, ..self.start_at(now_ns) };
        self.new_recorder(Vec::new(), &start)
    }

    pub fn open_time(&mut self, now_ns: u64) -> Tap {
        let tap = self.new_tap();
        let recorder = self.new_time_recorder(now_ns);
        self.time_taps.insert(tap, recorder);
        tap
    }

    /// Returns the samples since the tap was opened or last cut.
    pub fn cut_time(&mut self, tap: Tap, now_ns: u64) -> Option<Unsymbolized> {
        let next = self.new_time_recorder(now_ns);
        Some(std::mem::replace(self.time_taps.get_mut(&tap)?, next).snapshot(now_ns))
    }

    pub fn open_heap(&mut self, now_ns: u64) -> Tap {
        let tap = self.new_tap();
        let totals = SiteTotals::new(self.start_at(now_ns));
        self.heap_taps.insert(tap, totals);
        tap
    }

    /// Also counts the blocks that are live already as allocated, for a tap that stands for all of the past.
    pub fn open_heap_with_live(&mut self, now_ns: u64) -> Tap {
        let tap = self.new_tap();
        let mut totals = SiteTotals::new(self.start_at(now_ns));
        for (&id, process) in &self.processes {
            for allocation in process.live_blocks.values() {
                totals.add(id, site_of(allocation, &process.info.history), allocation);
            }
        }
        self.heap_taps.insert(tap, totals);
        tap
    }

    /// What is live, and what has been allocated since the tap was opened or last cut.
    pub fn heap(&self, tap: Tap, now_ns: u64) -> Option<HeapState> {
        let mut state = self.heap_taps.get(&tap)?.state(now_ns, self.heap_counters.clone());
        for (&id, process) in &self.processes {
            state.add_live(id, process);
        }
        Some(state)
    }

    /// Like [`Self::heap`], and begins to count afresh.
    pub fn cut_heap(&mut self, tap: Tap, now_ns: u64) -> Option<HeapState> {
        let state = self.heap(tap, now_ns)?;
        let next = SiteTotals::new(self.start_at(now_ns));
        self.heap_taps.insert(tap, next);
        Some(state)
    }

    pub fn close(&mut self, tap: Tap) {
        self.time_taps.remove(&tap);
        self.heap_taps.remove(&tap);
    }
}
