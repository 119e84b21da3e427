//! Counting allocations by site, in memory that does not grow with their number.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_format::records::Start;
use tickscope_wire::Counter;
use tickscope_wire::event::BlockKind;
use tickscope_wire::event::Frame;

use super::process::{ProcessInfo, RunningProcess};
use crate::catalog::Reference;
use crate::encoding::{Recorder, Unsymbolized};
use crate::history::History;
use crate::start::heap_only;
use crate::stored::{Event, StoredUpdate};
use crate::update::ProcessId;

/// Past so many sites, those that have been idle longest are counted without their stacks.
const MAX_SITES: usize = 1 << 16;
/// Past so many processes that have ended, the sites of the oldest are counted without their stacks.
const MAX_ENDED_PROCESSES: usize = 64;

/// The values of a sample in a pprof heap profile: allocated objects and bytes, then live objects and bytes.
type Values = [i64; 4];

/// A hash that is the same for allocations with the same stack, in the same code, with the same tags and a like size.
pub(super) fn site_of(stored: &StoredUpdate, history: &History) -> u64 {
    let mut hasher = DefaultHasher::new();
    if let Event::Allocation(allocation) = &stored.event {
        (allocation.tags, allocation.end as u8, allocation.block.size.leading_zeros()).hash(&mut hasher);
    }
    for &frame in &stored.frames {
        (frame, history.loaded_at(Frame(frame).address())).hash(&mut hasher);
    }
    for reference in &stored.references {
        if let Reference::Code(code) = reference {
            code.serial.hash(&mut hasher);
        }
    }
    hasher.finish()
}

#[derive(Clone, Copy, Default)]
struct Amount {
    objects: i64,
    bytes: i64,
}

impl Amount {
    fn of(stored: &StoredUpdate) -> Self {
        let Event::Allocation(allocation) = &stored.event else { return Self::default() };
        if allocation.block.kind == BlockKind::Mapping {
            return Self::default();
        }
        let (bytes, objects) = allocation.weights();
        Self { objects: objects.try_into().unwrap_or(i64::MAX), bytes: bytes.try_into().unwrap_or(i64::MAX) }
    }

    fn add(&mut self, other: Self) {
        self.objects = self.objects.saturating_add(other.objects);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

struct Site {
    /// The stack of the latest allocation stands for them all.
    latest: Arc<StoredUpdate>,
    total: Amount,
}

/// What has been allocated at each site since a start.
pub(super) struct SiteTotals {
    start: Start,
    sites: FxHashMap<(ProcessId, u64), Site>,
    without_stacks: Amount,
    /// The processes that have ended and still have sites, oldest first.
    ended_processes: VecDeque<(ProcessId, ProcessInfo)>,
}

impl SiteTotals {
    pub fn new(start: Start) -> Self {
        Self {
            start,
            sites: FxHashMap::default(),
            without_stacks: Amount::default(),
            ended_processes: VecDeque::new(),
        }
    }

    pub fn add(&mut self, process: ProcessId, site: u64, allocation: &Arc<StoredUpdate>) {
        let new_site = || Site { latest: Arc::clone(allocation), total: Amount::default() };
        let site = self.sites.entry((process, site)).or_insert_with(new_site);
        site.latest = Arc::clone(allocation);
        site.total.add(Amount::of(allocation));
        if self.sites.len() > MAX_SITES {
            let mut times = Vec::from_iter(self.sites.values().map(|site| site.latest.time_ns()));
            let (_, &mut first_quartile_ns, _) = times.select_nth_unstable(MAX_SITES / 4);
            self.forget_stacks(|_, site| site.latest.time_ns() <= first_quartile_ns);
        }
    }

    /// Takes a block off again, as far as it has been counted here.
    pub fn withdraw(&mut self, process: ProcessId, site: u64, allocation: &StoredUpdate) {
        let Some(Site { total, .. }) = self.sites.get_mut(&(process, site)) else { return };
        let amount = Amount::of(allocation);
        total.objects = (total.objects - amount.objects).max(0);
        total.bytes = (total.bytes - amount.bytes).max(0);
        if total.objects == 0 {
            self.sites.remove(&(process, site));
        }
    }

    fn forget_stacks(&mut self, is_chosen: impl Fn(ProcessId, &Site) -> bool) {
        for (_, site) in self.sites.extract_if(|&(process, _), site| is_chosen(process, site)) {
            self.without_stacks.add(site.total);
        }
    }

    pub fn note_ended_process(&mut self, process: ProcessId, info: &ProcessInfo) {
        if self.sites.keys().any(|&(other, _)| other == process) {
            self.ended_processes.push_back((process, info.clone()));
        }
        if self.ended_processes.len() > MAX_ENDED_PROCESSES
            && let Some((oldest, _)) = self.ended_processes.pop_front()
        {
            self.forget_stacks(|process, _| process == oldest);
        }
    }

    pub fn state(&self, end_ns: u64, counters: BTreeMap<Counter, u64>) -> HeapState {
        let rows = self.sites.iter().map(|(&(process, _), site)| Row {
            process,
            allocation: Arc::clone(&site.latest),
            role: Role::Allocated(site.total),
        });
        HeapState {
            start: self.start.clone(),
            end_ns,
            processes: self.ended_processes.iter().cloned().collect(),
            rows: rows.collect(),
            other: [self.without_stacks.objects, self.without_stacks.bytes, 0, 0],
            counters,
        }
    }
}

/// One stack of a heap profile.
struct Row {
    process: ProcessId,
    allocation: Arc<StoredUpdate>,
    role: Role,
}

#[derive(Clone, Copy)]
enum Role {
    /// The row stands for all that was allocated at its site.
    Allocated(Amount),
    Live,
    /// The block was live in an earlier state, which is subtracted.
    WasLive,
}

/// The heap over a stretch of time. It is cheap to make, and becomes a recording once the feed's lock is released.
pub struct HeapState {
    start: Start,
    end_ns: u64,
    processes: BTreeMap<ProcessId, ProcessInfo>,
    rows: Vec<Row>,
    /// What was counted without a stack.
    pub other: Values,
    counters: BTreeMap<Counter, u64>,
}

impl HeapState {
    pub(super) fn add_live(&mut self, id: ProcessId, process: &RunningProcess) {
        self.processes.insert(id, process.info.clone());
        for allocation in process.live_blocks.values() {
            self.rows.push(Row { process: id, allocation: Arc::clone(allocation), role: Role::Live });
        }
    }

    /// Makes what is live a difference from what was live earlier.
    pub fn less_live_in(mut self, earlier: Self) -> Self {
        for (id, info) in earlier.processes {
            self.processes.entry(id).or_insert(info);
        }
        let live = earlier.rows.into_iter().filter(|row| matches!(row.role, Role::Live));
        self.rows.extend(live.map(|row| Row { role: Role::WasLive, ..row }));
        self
    }

    /// Servers take a profile that has a duration for a difference, and otherwise for the state at its time.
    pub fn as_of_its_end(self) -> Self {
        Self { start: self.start.moved_to(self.end_ns), ..self }
    }

    /// A recording that has the stacks, and for each of its allocations the values that it stands for.
    pub fn into_unsymbolized(mut self) -> (Unsymbolized, Vec<Values>) {
        let start = heap_only(self.start);
        let mut recorder = Recorder::new(Vec::new(), &start);
        for (&id, info) in &self.processes {
            info.introduce(id, &start, &mut recorder);
        }
        for (&counter, &total) in &self.counters {
            recorder.set_counter(counter, total);
        }
        self.rows.sort_by_key(|row| row.allocation.time_ns());
        let mut values = Vec::new();
        for Row { process, allocation: stored, role } in &self.rows {
            let Event::Allocation(mut allocation) = stored.event else { continue };
            // One block can be in several rows.
            allocation.block.id = values.len() as u64;
            recorder.add_allocation(*process, &allocation, &stored.frames, &stored.references);
            let Amount { objects, bytes } = Amount::of(stored);
            values.push(match role {
                Role::Allocated(total) => [total.objects, total.bytes, 0, 0],
                Role::Live => [0, 0, objects, bytes],
                Role::WasLive => [0, 0, -objects, -bytes],
            });
        }
        (recorder.snapshot(self.end_ns), values)
    }
}
