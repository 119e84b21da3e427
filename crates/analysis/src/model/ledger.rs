//! The ledger replays allocations and frees in order of time, to find what each row held at the end, at a chosen
//! moment and at the peak.

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_format::{AllocationAt, Contents, FreeAt};

use super::filter::Filtered;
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
}

/// What the ledger found.
pub(super) struct HeapSums {
    pub rows: FxHashMap<Row, Filtered<Totals>>,
    pub history: HeapHistory,
    /// The peak, whatever the filters.
    pub whole_peak: Amount,
}

/// What a sampled allocation stands for, and the account that it is charged to.
#[derive(Clone, Copy)]
struct Charge {
    account: u32,
    amount: Amount,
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
    is_wanted: bool,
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
    /// The accounts' numbers, by row and by whether the filter keeps them.
    numbers: FxHashMap<(Row, bool), u32>,
    /// The accounts that have allocated since the process last ended.
    by_process: FxHashMap<u32, FxHashSet<u32>>,
    waiting: Vec<Event>,
    /// The ends of processes that are still to come, as times and processes, latest first.
    ends: Vec<(u64, u32)>,
    live_blocks: FxHashMap<u64, Charge>,
    /// Whether the moment for live amounts has passed.
    is_live_settled: bool,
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
        Self {
            contents,
            accounts: Vec::new(),
            numbers: FxHashMap::default(),
            by_process: FxHashMap::default(),
            waiting: Vec::new(),
            ends,
            live_blocks: FxHashMap::default(),
            is_live_settled: false,
            now: Filtered::default(),
            peak: Filtered::default(),
            peaks: 0,
            history: HeapHistory {
                peak_ns: contents.start.time_ns,
                live_at_ns: live_after_ns.map(|elapsed| contents.start.time_ns.saturating_add(elapsed)),
                timeline: Vec::new(),
                step_ns: contents.duration_ns() / TIMELINE_STEPS + 1,
            },
        }
    }

    pub fn allocate(&mut self, allocation: &AllocationAt, row: Row, is_wanted: bool) {
        let account = *self.numbers.entry((row, is_wanted)).or_insert_with(|| {
            self.accounts.push(Account {
                row,
                is_wanted,
                totals: Totals::default(),
                now: Amount::default(),
                peaks: 0,
            });
            self.accounts.len() as u32 - 1
        });
        let &AllocationAt { block, time_ns, bytes, objects, .. } = allocation;
        let amount = Amount { bytes, objects, blocks: 1 };
        let totals = &mut self.accounts[account as usize].totals;
        totals.blocks += 1;
        if !allocation.is_carried {
            totals.allocated += amount;
        }
        self.add(Event { time_ns, block, charge: Some(Charge { account, amount }) });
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
                let Account { row, now, .. } = self.accounts[charge.account as usize];
                if now == Amount::default() {
                    let process = self.contents.threads[row.thread as usize].process;
                    self.by_process.entry(process).or_default().insert(charge.account);
                }
                self.live_blocks.insert(block, charge);
                self.change(charge.account, |sum| *sum += charge.amount);
                self.note_peaks(time_ns);
            } else if let Some(charge) = self.live_blocks.remove(&block) {
                self.change(charge.account, |sum| *sum -= charge.amount);
            }
        }
        self.waiting = waiting;
    }

    /// Applies a change to an account, and to every sum that it is part of.
    fn change(&mut self, number: u32, change: impl Fn(&mut Amount)) {
        let account = &mut self.accounts[number as usize];
        account.catch_up(self.peaks);
        change(&mut account.now);
        if !self.is_live_settled {
            change(&mut account.totals.live);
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

    /// Extends the timeline over a time in which nothing changes, and settles live amounts if their moment is in it.
    #[inline]
    fn pass_time(&mut self, until_ns: u64) {
        let HeapHistory { live_at_ns, timeline, step_ns, .. } = &mut self.history;
        if !self.is_live_settled && live_at_ns.is_some_and(|moment| moment < until_ns) {
            self.is_live_settled = true;
            for account in &mut self.accounts {
                account.totals.live = account.now;
            }
        }
        let elapsed = until_ns.min(self.contents.end_ns).saturating_sub(self.contents.start.time_ns);
        let steps = (elapsed / *step_ns + 1) as usize;
        timeline.resize(timeline.len().max(steps), self.now.wanted.bytes);
    }

    pub fn finish(mut self) -> HeapSums {
        self.replay(self.waiting.len());
        self.advance_to(u64::MAX);
        let mut rows = FxHashMap::<Row, Filtered<Totals>>::default();
        for mut account in self.accounts {
            account.catch_up(self.peaks);
            let sums = rows.entry(account.row).or_default();
            sums.all += account.totals;
            if account.is_wanted {
                sums.wanted += account.totals;
            }
        }
        HeapSums { rows, history: self.history, whole_peak: self.peak.all }
    }
}
