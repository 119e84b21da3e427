//! The ledger replays allocations and frees in order of time, to find what each row held at the end, at a chosen
//! moment and at the peak, and how it came to that.

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_format::{AllocationAt, Contents, FreeAt};
use tickscope_wire::event::BlockKind;

use super::course::{Course, GROWTH_STEPS, TEMPORARY_NS};
use super::filter::Filtered;
use super::garbage::{Census, Collections, Estimator, Judged, Young};
use super::row::Row;
use crate::totals::{Amount, Totals};

/// Events are put in order within a window of this many. That is more than a collector takes from a process at once.
const WINDOW: usize = 1 << 18;
const TIMELINE_STEPS: u64 = 500;

/// The live heap over time, of the allocations that pass the filters of tags, threads and times.
#[derive(Clone, Debug, Default)]
pub struct HeapHistory {
    pub peak_ns: u64,
    /// The moment at which live amounts are taken, if that is not the end.
    pub live_at_ns: Option<u64>,
    /// For equal steps from the recording's start, the most bytes that were live in each.
    pub timeline: Vec<u64>,
    pub step_ns: u64,
    /// The time over which growth is measured.
    pub growth_ns: u64,
    /// By block, what is left out of the live amounts as garbage that no collection has looked at yet.
    pub garbage: FxHashMap<u64, Amount>,
    /// The bytes that count as live although nothing tells whether a collection would free them.
    pub uncollected_bytes: u64,
    /// A bit for each block.
    temporaries: Vec<u64>,
}

impl HeapHistory {
    pub fn is_temporary(&self, block: u64) -> bool {
        self.temporaries.get((block / 64) as usize).is_some_and(|bits| bits >> (block % 64) & 1 == 1)
    }

    fn mark_temporary(&mut self, block: u64) {
        let word = (block / 64) as usize;
        self.temporaries.resize(self.temporaries.len().max(word + 1), 0);
        self.temporaries[word] |= 1 << (block % 64);
    }
}

/// What the ledger found.
pub(super) struct HeapSums {
    pub rows: FxHashMap<Row, Filtered<Totals>>,
    /// Of the rows that the filter keeps.
    pub courses: Vec<(Row, Course)>,
    pub history: HeapHistory,
    /// The peak, whatever the filters.
    pub whole_peak: Amount,
}

/// What a sampled allocation stands for, and the account that it is charged to.
#[derive(Clone, Copy)]
struct Charge {
    account: u32,
    amount: Amount,
    allocated_ns: u64,
    is_carried: bool,
}

#[derive(Clone, Copy)]
struct Event {
    time_ns: u64,
    block: u64,
    /// `None` for a free.
    charge: Option<Charge>,
}

/// The allocations of one row that the filter keeps, or those that it drops.
struct Account {
    row: Row,
    process: u32,
    kind: BlockKind,
    is_wanted: bool,
    course: Course,
    /// Until the moment for live amounts has passed, `live` follows the blocks that are not freed.
    totals: Totals,
    /// What it holds now. Unlike `totals.live`, this drops to nothing when the process ends.
    now: Amount,
    /// How many peaks there had been when `totals.at_peak` was brought up to date.
    peaks: u64,
}

pub(super) struct Ledger<'a> {
    contents: &'a Contents,
    accounts: Vec<Account>,
    /// The accounts' numbers, by row, kind and whether the filter keeps them.
    numbers: FxHashMap<(Row, BlockKind, bool), u32>,
    /// The accounts that have allocated since the process last ended.
    by_process: FxHashMap<u32, FxHashSet<u32>>,
    waiting: Vec<Event>,
    /// The ends of processes that are still to come, as times and processes, latest first.
    ends: Vec<(u64, u32)>,
    live_blocks: FxHashMap<u64, Charge>,
    /// By process.
    collections: FxHashMap<u32, Collections>,
    /// The moments at which live amounts are noted, of which the last is the one that is shown, and how many have passed.
    marks_ns: [u64; GROWTH_STEPS + 1],
    marks_passed: usize,
    /// One for each mark that has passed.
    censuses: Vec<Census>,
    now: Filtered<Amount>,
    peak: Filtered<Amount>,
    /// How many times the wanted accounts have reached a new peak.
    peaks: u64,
    history: HeapHistory,
}

impl Account {
    /// A new peak would have to visit every account, so each notes its share only just before it next changes.
    fn catch_up(&mut self, peaks: u64) {
        if self.peaks != peaks && self.is_wanted {
            self.totals.at_peak = self.now;
        }
        self.peaks = peaks;
    }
}

impl<'a> Ledger<'a> {
    /// `live_after_ns` is the time into the recording at which live amounts are taken, if that is not the end.
    pub fn new(contents: &'a Contents, live_after_ns: Option<u64>) -> Self {
        let mut ends: Vec<_> = contents.process_ends.iter().map(|end| (end.time_ns, end.process)).collect();
        ends.sort_unstable_by_key(|&end| std::cmp::Reverse(end));
        let live_at_ns = live_after_ns.map(|elapsed| contents.start.time_ns.saturating_add(elapsed));
        let end_ns = live_at_ns.unwrap_or(contents.end_ns);
        let growth_ns = end_ns.saturating_sub(contents.start.time_ns.max(contents.start.heap_since_ns)) / 2;
        let mut marks_ns =
            std::array::from_fn(|step| end_ns - growth_ns + growth_ns / GROWTH_STEPS as u64 * step as u64);
        marks_ns[GROWTH_STEPS] = live_at_ns.unwrap_or(u64::MAX);
        Self {
            contents,
            accounts: Vec::new(),
            numbers: FxHashMap::default(),
            by_process: FxHashMap::default(),
            waiting: Vec::new(),
            ends,
            live_blocks: FxHashMap::default(),
            collections: FxHashMap::default(),
            marks_ns,
            marks_passed: 0,
            censuses: Vec::new(),
            now: Filtered::default(),
            peak: Filtered::default(),
            peaks: 0,
            history: HeapHistory {
                peak_ns: contents.start.time_ns,
                live_at_ns,
                step_ns: contents.duration_ns() / TIMELINE_STEPS + 1,
                growth_ns,
                ..HeapHistory::default()
            },
        }
    }

    pub fn allocate(&mut self, allocation: &AllocationAt, row: Row, is_wanted: bool) {
        let &AllocationAt { block, time_ns, kind, is_carried, .. } = allocation;
        let account = *self.numbers.entry((row, kind, is_wanted)).or_insert_with(|| {
            self.accounts.push(Account {
                row,
                process: self.contents.threads[row.thread as usize].process,
                kind,
                is_wanted,
                course: Course::default(),
                totals: Totals::default(),
                now: Amount::default(),
                peaks: 0,
            });
            self.accounts.len() as u32 - 1
        });
        let amount = Amount::of(allocation);
        let Account { totals, course, .. } = &mut self.accounts[account as usize];
        totals.blocks += 1;
        if !is_carried {
            totals.allocated += amount;
            if self.history.live_at_ns.is_some_and(|moment_ns| time_ns > moment_ns) {
                course.allocated_later += amount;
            }
        }
        self.add(Event {
            time_ns,
            block,
            charge: Some(Charge { account, amount, allocated_ns: time_ns, is_carried }),
        });
    }

    pub fn free(&mut self, &FreeAt { block, time_ns }: &FreeAt) {
        self.add(Event { time_ns, block, charge: None });
    }

    fn add(&mut self, event: Event) {
        self.waiting.push(event);
        if self.waiting.len() == 2 * WINDOW {
            self.replay(WINDOW);
        }
    }

    fn replay(&mut self, count: usize) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_by_key(|event| event.time_ns);
        for Event { time_ns, block, charge } in waiting.drain(..count) {
            self.advance_to(time_ns);
            if let Some(charge) = charge {
                let Account { process, now, .. } = self.accounts[charge.account as usize];
                if now == Amount::default() {
                    self.by_process.entry(process).or_default().insert(charge.account);
                }
                self.live_blocks.insert(block, charge);
                self.change(charge.account, |sum| *sum += charge.amount);
                self.note_peaks(time_ns);
            } else if let Some(charge) = self.live_blocks.remove(&block) {
                self.change(charge.account, |sum| *sum -= charge.amount);
                self.note_lifetime(block, charge, time_ns);
            }
        }
        self.waiting = waiting;
    }

    fn note_lifetime(
        &mut self,
        block: u64,
        Charge { account, amount, allocated_ns, is_carried }: Charge,
        freed_ns: u64,
    ) {
        let (account, lifetime_ns) =
            (&mut self.accounts[account as usize], freed_ns.saturating_sub(allocated_ns));
        let is_temporary = match account.kind {
            BlockKind::Mapping => return,
            BlockKind::Collected => {
                self.collections.entry(account.process).or_default().note_free(allocated_ns, freed_ns)
            }
            BlockKind::Malloc | BlockKind::Managed => lifetime_ns < TEMPORARY_NS,
        };
        if is_carried {
            return;
        }
        if is_temporary {
            account.totals.temporary += amount;
            self.history.mark_temporary(block);
        } else {
            account.course.add_freed(lifetime_ns, amount.bytes);
        }
    }

    /// Applies a change to an account, and to every sum that it is part of.
    fn change(&mut self, number: u32, change: impl Fn(&mut Amount)) {
        let account = &mut self.accounts[number as usize];
        account.catch_up(self.peaks);
        change(&mut account.now);
        if self.marks_passed < self.marks_ns.len() {
            change(&mut account.totals.live);
        }
        if account.kind == BlockKind::Mapping {
            return;
        }
        if account.is_wanted {
            change(&mut self.now.wanted);
        }
        change(&mut self.now.all);
    }

    fn note_peaks(&mut self, time_ns: u64) {
        if self.now.wanted.bytes > self.peak.wanted.bytes {
            self.peak.wanted = self.now.wanted;
            self.history.peak_ns = time_ns.max(self.contents.start.time_ns);
            self.peaks += 1;
        }
        if self.now.all.bytes > self.peak.all.bytes {
            self.peak.all = self.now.all;
        }
        if let Some(most) = self.history.timeline.last_mut() {
            *most = self.now.wanted.bytes.max(*most);
        }
    }

    /// Does all that comes before an event at this time, such as taking away the memory of processes that ended.
    fn advance_to(&mut self, time_ns: u64) {
        while let Some((end_ns, process)) = self.ends.pop_if(|&mut (end_ns, _)| end_ns < time_ns) {
            self.pass_time(end_ns);
            for number in self.by_process.remove(&process).unwrap_or_default() {
                // What a process never freed still counts as live, but is no part of a later peak.
                let Account { now: held, totals: Totals { live, .. }, .. } = self.accounts[number as usize];
                self.change(number, |sum| *sum -= held);
                self.accounts[number as usize].totals.live = live;
            }
        }
        self.pass_time(time_ns);
    }

    /// Extends the timeline over a time in which nothing changes, and notes live amounts at the moments in it.
    #[inline]
    fn pass_time(&mut self, until_ns: u64) {
        while self.marks_ns.get(self.marks_passed).is_some_and(|&moment| moment < until_ns) {
            self.pass_mark();
        }
        let HeapHistory { timeline, step_ns, .. } = &mut self.history;
        let elapsed = until_ns.min(self.contents.end_ns).saturating_sub(self.contents.start.time_ns);
        let steps = (elapsed / *step_ns + 1) as usize;
        timeline.resize(timeline.len().max(steps), self.now.wanted.bytes);
    }

    #[cold]
    fn pass_mark(&mut self) {
        let (mark, is_last) = (self.marks_passed, self.marks_passed == GROWTH_STEPS);
        self.marks_passed += 1;
        // At a chosen moment, a process that has ended holds nothing.
        let is_chosen = self.history.live_at_ns.is_some();
        let live_in = |account: &Account| if is_chosen { account.now } else { account.totals.live };
        let live = Vec::from_iter(self.accounts.iter().map(live_in));
        self.censuses.push(self.census(&live));
        for (account, live) in self.accounts.iter_mut().zip(live) {
            account.course.live_bytes[mark] = live.bytes;
            if mark == 0 {
                account.course.first_blocks = live.blocks;
            } else if is_last {
                (account.course.last_blocks, account.totals.live) = (live.blocks, live);
            }
        }
        if is_last {
            for charge in self.live_blocks.values().filter(|charge| charge.allocated_ns <= self.marks_ns[0]) {
                self.accounts[charge.account as usize].course.lasting_blocks += 1;
            }
        }
    }

    /// `live` is what counts as live in each account.
    fn census(&self, live: &[Amount]) -> Census {
        let mut judged = vec![Judged::default(); self.accounts.len()];
        for (judged, account) in judged.iter_mut().zip(&self.accounts) {
            if account.kind == BlockKind::Collected {
                let lasting = account.course.freed_bytes.into_iter();
                judged.freed_bytes = lasting.fold(account.totals.temporary.bytes, u64::saturating_add);
            }
        }
        let mut young = Vec::new();
        for (&block, &Charge { account, amount, allocated_ns, is_carried }) in &self.live_blocks {
            let Account { process, kind: BlockKind::Collected, .. } = &self.accounts[account as usize] else {
                continue;
            };
            let is_judged = self.collections.get(process).is_some_and(|seen| seen.has_judged(allocated_ns));
            if is_judged && !is_carried {
                let kept_bytes = &mut judged[account as usize].kept_bytes;
                *kept_bytes = kept_bytes.saturating_add(amount.bytes);
            } else if !is_judged && live[account as usize].blocks > 0 {
                young.push(Young { block, account, amount });
            }
        }
        let judged = (0..).zip(judged).filter(|(_, judged)| judged.freed_bytes > 0 || judged.kept_bytes > 0);
        Census { judged: judged.collect(), young }
    }

    fn leave_out_garbage(&mut self, estimator: &Estimator) {
        let accounts = Vec::from_iter(self.accounts.iter().map(|account| (account.row, account.process)));
        for (mark, census) in self.censuses.iter().enumerate() {
            for (young, garbage) in census.young.iter().zip(estimator.garbage(census, &accounts)) {
                let Account { course, totals, .. } = &mut self.accounts[young.account as usize];
                let Some(garbage) = garbage else {
                    if mark == GROWTH_STEPS {
                        let uncollected = &mut self.history.uncollected_bytes;
                        *uncollected = uncollected.saturating_add(young.amount.bytes);
                    }
                    continue;
                };
                course.live_bytes[mark] = course.live_bytes[mark].saturating_sub(garbage.bytes);
                if mark == 0 {
                    course.first_blocks = course.first_blocks.saturating_sub(garbage.blocks);
                } else if mark == GROWTH_STEPS {
                    totals.live -= garbage;
                    course.last_blocks = totals.live.blocks;
                    self.history.garbage.insert(young.block, garbage);
                }
            }
        }
    }

    /// `estimator` is called only if a collected heap has young objects.
    pub fn finish(mut self, estimator: impl FnOnce() -> Estimator) -> HeapSums {
        self.replay(self.waiting.len());
        self.advance_to(u64::MAX);
        while self.marks_passed < self.marks_ns.len() {
            self.pass_mark();
        }
        if self.censuses.iter().any(|census| !census.young.is_empty()) {
            self.leave_out_garbage(&estimator());
        }
        let (mut rows, mut courses) = (FxHashMap::<Row, Filtered<Totals>>::default(), Vec::new());
        for mut account in self.accounts {
            account.catch_up(self.peaks);
            if account.kind == BlockKind::Mapping {
                let Totals { blocks: mappings, live, .. } = account.totals;
                account.totals = Totals { mappings, mapped_bytes: live.bytes, ..Totals::default() };
            } else if account.is_wanted {
                courses.push((account.row, account.course));
            }
            let sums = rows.entry(account.row).or_default();
            sums.all += account.totals;
            if account.is_wanted {
                sums.wanted += account.totals;
            }
        }
        HeapSums { rows, courses, history: self.history, whole_peak: self.peak.all }
    }
}
