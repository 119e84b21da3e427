//! Replaying allocations and frees in order of time, to find what each stack held at the end, at a moment and at the peak.

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_format::{AllocationAt, Contents, FreeAt};

use super::{Amount, Row, Totals};

/// Events are put in order within a window of this many. That is more than a collector takes from a process at once.
const WINDOW: usize = 1 << 18;
const TIMELINE_STEPS: u64 = 500;

/// The live heap over time, of the allocations that pass the filters of tags, threads and times.
#[derive(Clone, Debug, Default)]
pub struct HeapHistory {
    pub peak_ns: u64,
    /// The moment that live amounts are of, if that is not the end.
    pub live_at_ns: Option<u64>,
    /// For equal steps from the recording's start, the most bytes that were live in each.
    pub timeline: Vec<u64>,
    pub step_ns: u64,
}

#[derive(Clone, Copy)]
struct Event {
    time_ns: u64,
    block: u64,
    /// `None` for a free.
    allocated: Option<(u32, Amount)>,
}

struct Account {
    row: Row,
    is_wanted: bool,
    /// Until the moment for them has passed, `live` follows the blocks that are not freed.
    totals: Totals,
    /// It differs from that once the process has ended.
    now: Amount,
    /// How many peaks there had been when `at_peak` was brought up to date.
    peaks: u64,
}

pub(super) struct Ledger<'a> {
    contents: &'a Contents,
    accounts: Vec<Account>,
    numbers: FxHashMap<(Row, bool), u32>,
    /// The accounts that have allocated since the process last ended.
    by_process: FxHashMap<u32, FxHashSet<u32>>,
    waiting: Vec<Event>,
    /// Times and processes, latest first.
    ends: Vec<(u64, u32)>,
    blocks: FxHashMap<u64, (u32, Amount)>,
    is_live_settled: bool,
    /// Of the wanted accounts, and of all.
    now: [Amount; 2],
    peak: [Amount; 2],
    peaks: u64,
    history: HeapHistory,
}

impl Account {
    fn catch_up(&mut self, peaks: u64) {
        if std::mem::replace(&mut self.peaks, peaks) != peaks && self.is_wanted {
            self.totals.at_peak = self.now;
        }
    }
}

impl<'a> Ledger<'a> {
    pub fn new(contents: &'a Contents, live_at_ns: Option<u64>) -> Self {
        let mut ends: Vec<_> = contents.process_ends.iter().map(|end| (end.time_ns, end.process)).collect();
        ends.sort_unstable_by_key(|&end| std::cmp::Reverse(end));
        let step_ns = contents.duration_ns() / TIMELINE_STEPS + 1;
        let (accounts, numbers, by_process, waiting, blocks, now, peak) = Default::default();
        let history =
            HeapHistory { peak_ns: contents.start.time_ns, live_at_ns, timeline: Vec::new(), step_ns };
        Self {
            contents,
            accounts,
            numbers,
            by_process,
            waiting,
            ends,
            blocks,
            is_live_settled: false,
            now,
            peak,
            peaks: 0,
            history,
        }
    }

    pub fn allocate(&mut self, allocation: &AllocationAt, row: Row, is_wanted: bool) {
        let number = *self.numbers.entry((row, is_wanted)).or_insert_with(|| {
            let number = self.accounts.len() as u32;
            self.accounts.push(Account {
                row,
                is_wanted,
                totals: Totals::default(),
                now: Amount::default(),
                peaks: 0,
            });
            number
        });
        let &AllocationAt { block, time_ns, bytes, objects, .. } = allocation;
        let (totals, amount) =
            (&mut self.accounts[number as usize].totals, Amount { bytes, objects, blocks: 1 });
        totals.blocks += 1;
        if !allocation.is_carried {
            totals.allocated += amount;
        }
        self.add(Event { time_ns, block, allocated: Some((number, amount)) });
    }

    pub fn free(&mut self, &FreeAt { block, time_ns }: &FreeAt) {
        self.add(Event { time_ns, block, allocated: None });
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
        for Event { time_ns, block, allocated } in waiting.drain(..count) {
            self.advance_to(time_ns);
            if let Some((number, amount)) = allocated {
                let Account { row, now, .. } = self.accounts[number as usize];
                if now == Amount::default() {
                    let process = self.contents.threads[row.thread as usize].process;
                    self.by_process.entry(process).or_default().insert(number);
                }
                self.blocks.insert(block, (number, amount));
                self.change(number, |sum| *sum += amount);
                self.note_height(time_ns);
            } else if let Some((number, amount)) = self.blocks.remove(&block) {
                self.change(number, |sum| *sum -= amount);
            }
        }
        self.waiting = waiting;
    }

    fn change(&mut self, number: u32, change: impl Fn(&mut Amount)) {
        let account = &mut self.accounts[number as usize];
        account.catch_up(self.peaks);
        change(&mut account.now);
        if !self.is_live_settled {
            change(&mut account.totals.live);
        }
        self.now[usize::from(!account.is_wanted)..].iter_mut().for_each(change);
    }

    fn note_height(&mut self, time_ns: u64) {
        if self.now[0].bytes > self.peak[0].bytes {
            (self.peak[0], self.history.peak_ns) = (self.now[0], time_ns.max(self.contents.start.time_ns));
            self.peaks += 1;
        }
        if self.now[1].bytes > self.peak[1].bytes {
            self.peak[1] = self.now[1];
        }
        self.history.timeline.last_mut().into_iter().for_each(|most| *most = self.now[0].bytes.max(*most));
    }

    /// Does all that comes before an event at this time.
    fn advance_to(&mut self, time_ns: u64) {
        loop {
            let end = self.ends.pop_if(|&mut (end_ns, _)| end_ns < time_ns);
            let until = end.map_or(time_ns, |(end_ns, _)| end_ns);
            if !self.is_live_settled && self.history.live_at_ns.is_some_and(|moment| moment < until) {
                self.is_live_settled = true;
                self.accounts.iter_mut().for_each(|account| account.totals.live = account.now);
            }
            let steps = until.min(self.contents.end_ns).saturating_sub(self.contents.start.time_ns)
                / self.history.step_ns
                + 1;
            self.history.timeline.resize(self.history.timeline.len().max(steps as usize), self.now[0].bytes);
            let Some((_, process)) = end else { return };
            for number in self.by_process.remove(&process).unwrap_or_default() {
                let Account { now: held, totals: Totals { live, .. }, .. } = self.accounts[number as usize];
                self.change(number, |sum| *sum -= held);
                self.accounts[number as usize].totals.live = live;
            }
        }
    }

    /// Hands over each row with whether it is wanted. Returns the history, and the peak whatever the filters.
    pub fn finish(mut self, mut accept: impl FnMut(Row, bool, Totals)) -> (HeapHistory, Amount) {
        self.replay(self.waiting.len());
        self.advance_to(u64::MAX);
        for mut account in self.accounts {
            account.catch_up(self.peaks);
            accept(account.row, account.is_wanted, account.totals);
        }
        (self.history, self.peak[1])
    }
}
