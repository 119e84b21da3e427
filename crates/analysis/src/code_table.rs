//! A [`CodeTable`] says what was at an address at a time.
//!
//! A [`History`] turns loads and unloads into spans. Each holds a range of addresses for a range of time, and no
//! two hold one address at once.
//!
//! The spans' distinct starts cut the addresses into slots. All the spans over a slot's first address are
//! apart in time, so a lookup is one search for the slot and another for the time. Listing a wide span in
//! each of its slots could take quadratic memory, so runs of 16 slots, 256 slots and so on have lists too.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::ranks::Ranks;

const FANOUT_BITS: u32 = 4;
/// The end of a span that lasts until the end of the recording.
pub const FOREVER: u64 = u64::MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span<T> {
    pub addresses: Range<u64>,
    pub times: Range<u64>,
    pub value: T,
}

/// Collects spans from loads and unloads, which must come in order of time.
pub struct History<T> {
    /// In order of their beginnings.
    spans: Vec<Span<T>>,
    /// Indexes into `spans`, by start.
    live: BTreeMap<u64, usize>,
}

impl<T> Default for History<T> {
    fn default() -> Self {
        Self { spans: Vec::new(), live: BTreeMap::new() }
    }
}

impl<T: PartialEq> History<T> {
    /// Ends whatever it overlaps. Announcing the very same thing again changes nothing.
    pub fn add(&mut self, time: u64, addresses: Range<u64>, value: T) {
        let is_repeat = self
            .starting_at(addresses.start)
            .is_some_and(|old| old.addresses == addresses && old.value == value);
        if addresses.is_empty() || is_repeat {
            return;
        }
        while let Some((&start, &index)) = self.live.range(..addresses.end).next_back()
            && self.spans[index].addresses.end > addresses.start
        {
            self.remove(time, start);
        }
        self.live.insert(addresses.start, self.spans.len());
        self.spans.push(Span { addresses, times: time..FOREVER, value });
    }

    pub fn starting_at(&self, start: u64) -> Option<&Span<T>> {
        self.live.get(&start).map(|&index| &self.spans[index])
    }

    pub fn remove(&mut self, time: u64, start: u64) {
        if let Some(index) = self.live.remove(&start) {
            self.spans[index].times.end = time;
        }
    }

    pub fn into_table(mut self) -> CodeTable<T> {
        self.spans.retain(|span| !span.times.is_empty());
        CodeTable::new(self.spans)
    }
}

pub struct CodeTable<T> {
    spans: Vec<Span<T>>,
    starts: Ranks,
    /// For each slot, the latest span that begins there. Most lookups need no other.
    latest: Vec<Latest>,
    /// The lists of single slots, then those of runs of 16, and so on.
    levels: Vec<Level>,
}

/// A copy of what a lookup needs, which saves it a read that would miss the cache.
#[derive(Clone, Default)]
struct Latest {
    end: u64,
    times: Range<u64>,
    index: usize,
}

impl Latest {
    fn of<T>(spans: &[Span<T>], index: u32) -> Self {
        let Span { addresses, times, .. } = &spans[index as usize];
        Self { end: addresses.end, times: times.clone(), index: index as usize }
    }

    #[inline]
    fn answer(&self, address: u64, slot: usize) -> Lookup {
        Lookup { span: (address < self.end).then_some(self.index), times: self.times.clone(), slot }
    }
}

/// List `n` is `spans[bounds[n]..bounds[n + 1]]`, in order of time.
struct Level {
    bounds: Vec<u32>,
    spans: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// An index into [`CodeTable::spans`].
    pub span: Option<usize>,
    /// The answer is the same at all these times.
    pub times: Range<u64>,
    /// Between two misses with the same slot and times there is nothing either.
    pub slot: usize,
}

/// The times that are in both.
pub fn intersect(first: &Range<u64>, second: &Range<u64>) -> Range<u64> {
    first.start.max(second.start)..first.end.min(second.end)
}

impl<T> CodeTable<T> {
    fn new(spans: Vec<Span<T>>) -> Self {
        let mut starts: Vec<u64> = spans.iter().map(|span| span.addresses.start).collect();
        starts.sort_unstable();
        starts.dedup();
        let slots = starts.len();
        let starts = Ranks::new(starts);
        let mut latest = vec![Latest::default(); slots];
        // For each level, the pairs of a list and a span that belongs in it.
        let mut members: Vec<Vec<(u32, u32)>> = Vec::new();
        for (index, span) in (0..).zip(&spans) {
            let slot = |address: u64| starts.below(address) as u32;
            let (mut lists, mut level) = (slot(span.addresses.start)..slot(span.addresses.end), 0);
            latest[lists.start as usize] = Latest::of(&spans, index);
            while !lists.is_empty() {
                let runs = lists.start.div_ceil(1 << FANOUT_BITS)..lists.end >> FANOUT_BITS;
                // Whole runs go up to the next level, and only the lists on either side of them stay on this one.
                let (left, right) = if runs.is_empty() {
                    (lists, 0..0)
                } else {
                    (lists.start..runs.start << FANOUT_BITS, runs.end << FANOUT_BITS..lists.end)
                };
                members.resize_with(members.len().max(level + 1), Vec::new);
                members[level].extend(left.chain(right).map(|list| (list, index)));
                (lists, level) = (runs, level + 1);
            }
        }
        let list_count = |level: u32| (slots >> (level * FANOUT_BITS)) + 1;
        let levels =
            (0..).zip(members).map(|(level, members)| Level::new(&members, list_count(level))).collect();
        Self { spans, starts, latest, levels }
    }

    pub fn spans(&self) -> &[Span<T>] {
        &self.spans
    }

    #[inline]
    pub fn find(&self, address: u64, time: u64) -> Lookup {
        let slot = self.starts.up_to(address);
        match slot.checked_sub(1).map(|list| &self.latest[list]) {
            None => Lookup { span: None, times: 0..FOREVER, slot },
            Some(latest) if latest.times.contains(&time) => latest.answer(address, slot),
            Some(_) => self.search(address, time, slot),
        }
    }

    fn search(&self, address: u64, time: u64, slot: usize) -> Lookup {
        let (mut list, mut times) = (slot - 1, 0..FOREVER);
        for level in &self.levels {
            let listed = &level.spans[level.bounds[list] as usize..level.bounds[list + 1] as usize];
            let (begun, later) = listed
                .split_at(listed.partition_point(|&index| self.spans[index as usize].times.start <= time));
            if let Some(&index) = begun.last() {
                let span = &self.spans[index as usize];
                if time < span.times.end {
                    return Latest::of(&self.spans, index).answer(address, slot);
                }
                times.start = times.start.max(span.times.end);
            }
            if let Some(&index) = later.first() {
                times.end = times.end.min(self.spans[index as usize].times.start);
            }
            list >>= FANOUT_BITS;
        }
        Lookup { span: None, times, slot }
    }
}

impl Level {
    /// A counting sort, which keeps each list's spans in the order given.
    fn new(members: &[(u32, u32)], list_count: usize) -> Self {
        let mut bounds = vec![0; list_count + 1];
        for &(list, _) in members {
            bounds[list as usize] += 1;
        }
        for list in 1..bounds.len() {
            bounds[list] += bounds[list - 1];
        }
        let mut spans = vec![0; members.len()];
        for &(list, span) in members.iter().rev() {
            bounds[list as usize] -= 1;
            spans[bounds[list as usize] as usize] = span;
        }
        Self { bounds, spans }
    }
}
