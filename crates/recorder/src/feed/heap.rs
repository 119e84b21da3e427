//! Counting allocations by site, in memory that does not follow their number.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_format::records::Start;
use tickscope_wire::Counter;
use tickscope_wire::event::{Block, Frame};

use super::Known;
use crate::catalog::Use;
use crate::kept::{Event, Kept};
use crate::{Allocation, History, ProcessId, Recorder, Unsymbolized, Update};

/// Allocated objects and bytes, then live objects and bytes.
type Values = [i64; 4];

/// Past these, those that have been idle longest are counted without their stacks.
const MAX_SITES: usize = 1 << 16;
const MAX_DEPARTED: usize = 64;

/// The same for allocations that have the same stack, in the same code, with the same tags and a like size.
pub(super) fn site(kept: &Kept, history: &History) -> u64 {
    let mut hasher = DefaultHasher::new();
    if let Event::Allocation(allocation, frames) = &kept.event {
        (allocation.tags, allocation.end as u8, allocation.block.size.leading_zeros(), frames)
            .hash(&mut hasher);
        frames.iter().for_each(|&frame| history.loaded_at(Frame(frame).address()).hash(&mut hasher));
    }
    for used in &kept.uses {
        if let Use::Code(placed) = used {
            placed.serial.hash(&mut hasher);
        }
    }
    hasher.finish()
}

/// Objects and bytes.
fn amounts(kept: &Kept) -> [i64; 2] {
    let Event::Allocation(allocation, _) = &kept.event else { return [0; 2] };
    let (bytes, objects) = allocation.weights();
    [objects, bytes].map(|amount| amount.try_into().unwrap_or(i64::MAX))
}

fn add(sum: &mut [i64; 2], [objects, bytes]: [i64; 2]) {
    *sum = [sum[0].saturating_add(objects), sum[1].saturating_add(bytes)];
}

struct Site {
    /// It stands for the others.
    latest: Arc<Kept>,
    sum: [i64; 2],
}

pub(super) struct Tally {
    start: Start,
    sites: FxHashMap<(ProcessId, u64), Site>,
    other: [i64; 2],
    departed: VecDeque<(ProcessId, Known)>,
}

impl Tally {
    pub fn new(start: Start) -> Self {
        Self { start, sites: FxHashMap::default(), other: [0; 2], departed: VecDeque::new() }
    }

    pub fn add(&mut self, process: ProcessId, site: u64, kept: &Arc<Kept>) {
        let site = self
            .sites
            .entry((process, site))
            .or_insert_with(|| Site { latest: Arc::clone(kept), sum: [0; 2] });
        site.latest = Arc::clone(kept);
        add(&mut site.sum, amounts(kept));
        if self.sites.len() > MAX_SITES {
            let mut times = Vec::from_iter(self.sites.values().map(|site| site.latest.time_ns()));
            let cut_ns = *times.select_nth_unstable(MAX_SITES / 4).1;
            self.forget(|_, site| site.latest.time_ns() <= cut_ns);
        }
    }

    /// Takes a block off again, as far as this tally has counted it.
    pub fn withdraw(&mut self, process: ProcessId, site: u64, kept: &Kept) {
        if let Some(Site { sum, .. }) = self.sites.get_mut(&(process, site)) {
            let [objects, bytes] = amounts(kept);
            *sum = [(sum[0] - objects).max(0), (sum[1] - bytes).max(0)];
            if sum[0] == 0 {
                self.sites.remove(&(process, site));
            }
        }
    }

    fn forget(&mut self, is_forgotten: impl Fn(ProcessId, &Site) -> bool) {
        self.sites
            .extract_if(|&(process, _), site| is_forgotten(process, site))
            .for_each(|(_, site)| add(&mut self.other, site.sum));
    }

    pub fn note_departure(&mut self, process: ProcessId, known: &Known) {
        if self.sites.keys().any(|&(other, _)| other == process) {
            self.departed.push_back((process, known.clone()));
        }
        if self.departed.len() > MAX_DEPARTED
            && let Some((oldest, _)) = self.departed.pop_front()
        {
            self.forget(|process, _| process == oldest);
        }
    }

    pub fn state(&self, end_ns: u64, counters: BTreeMap<Counter, u64>) -> HeapState {
        let sites = self
            .sites
            .iter()
            .map(|(&(process, _), site)| (process, Arc::clone(&site.latest), Part::Allocated(site.sum)));
        HeapState {
            start: self.start.clone(),
            end_ns,
            processes: self.departed.iter().cloned().collect(),
            parts: sites.collect(),
            other: [self.other[0], self.other[1], 0, 0],
            counters,
        }
    }
}

#[derive(Clone, Copy)]
enum Part {
    Allocated([i64; 2]),
    Live,
    WasLive,
}

/// The heap over a stretch of time, to be made a recording with no lock held.
pub struct HeapState {
    start: Start,
    end_ns: u64,
    processes: BTreeMap<ProcessId, Known>,
    parts: Vec<(ProcessId, Arc<Kept>, Part)>,
    /// What has no stack.
    pub other: Values,
    counters: BTreeMap<Counter, u64>,
}

impl HeapState {
    pub(super) fn add_live<'a>(
        &mut self,
        process: ProcessId,
        known: &Known,
        live: impl Iterator<Item = &'a Arc<Kept>>,
    ) {
        self.processes.insert(process, known.clone());
        self.parts.extend(live.map(|kept| (process, Arc::clone(kept), Part::Live)));
    }

    /// Makes what is live a difference from what was live earlier.
    pub fn less_live_in(mut self, earlier: Self) -> Self {
        earlier.processes.into_iter().for_each(|(id, known)| _ = self.processes.entry(id).or_insert(known));
        let live = earlier.parts.into_iter().filter(|(.., part)| matches!(part, Part::Live));
        self.parts.extend(live.map(|(process, kept, _)| (process, kept, Part::WasLive)));
        self
    }

    /// Servers take a profile that has a duration for a difference, and otherwise for the state at its time.
    pub fn as_of_its_end(self) -> Self {
        Self { start: self.start.moved_to(self.end_ns), ..self }
    }

    /// A recording that has the stacks, and for each of its allocations the values that it stands for.
    pub fn into_unsymbolized(mut self) -> (Unsymbolized, Vec<Values>) {
        let start =
            Start { engine: "none".into(), wall_clock: false, perf_refusal: String::new(), ..self.start };
        let mut recorder = Recorder::new(Vec::new(), &start);
        self.processes.iter().for_each(|(&id, known)| known.introduce(id, &start, &mut recorder));
        self.counters.iter().for_each(|(&counter, &total)| recorder.set_counter(counter, total));
        self.parts.sort_by_key(|(_, kept, _)| kept.time_ns());
        let values = (0..).zip(&self.parts).filter_map(|(id, (process, kept, part))| {
            let Event::Allocation(allocation, frames) = &kept.event else { return None };
            let allocation = Allocation { block: Block { id, ..allocation.block }, ..*allocation };
            recorder.apply(*process, &Update::Allocation(allocation, frames, &kept.uses));
            Some(match (*part, amounts(kept)) {
                (Part::Allocated([objects, bytes]), _) => [objects, bytes, 0, 0],
                (Part::Live, [objects, bytes]) => [0, 0, objects, bytes],
                (Part::WasLive, [objects, bytes]) => [0, 0, -objects, -bytes],
            })
        });
        let values = values.collect();
        (recorder.snapshot(self.end_ns), values)
    }
}
