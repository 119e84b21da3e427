//! Merges several recordings, called its parts, into one. This file lays out their times, and combines their settings and
//! counters; `merger` copies their records.

mod merger;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use tickscope_wire::Counter;

use self::merger::Merger;
pub use self::merger::Runs;
use crate::contents::{Contents, Ending};
use crate::error::ReadError;
use crate::reader::Recording;
use crate::records::{Counters, End, Start};

#[derive(Debug)]
pub enum MergeError {
    Read(ReadError),
    NothingInCommon,
}

impl fmt::Display for MergeError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(error) => error.fmt(out),
            Self::NothingInCommon => {
                out.write_str("there is nothing that they all measured; choose recordings of one kind")
            }
        }
    }
}

impl Recording {
    /// Whether both recordings have some of one isolate's time in one run, which a merge would count twice.
    pub fn overlaps(&self, other: &Self) -> bool {
        let [first, second] = [&self.contents, &other.contents];
        let isolates = |contents: &Contents| {
            BTreeSet::from_iter(contents.tags.iter().map(|tags| tags.isolate).filter(|&id| id != 0))
        };
        let [ours, theirs] = [first, second].map(isolates);
        let are_of_other_isolates = !ours.is_empty() && !theirs.is_empty() && ours.is_disjoint(&theirs);
        first.start.run_id() == second.start.run_id()
            && first.start.time_ns.max(second.start.time_ns) < first.end_ns.min(second.end_ns)
            && !are_of_other_isolates
    }

    /// The result has the metrics that all the parts have. They keep their order and overlap by the calendar, but the time
    /// between runs is left out.
    pub fn merge(parts: &[Self], runs: Runs) -> Result<Self, MergeError> {
        let all: Vec<&Contents> = parts.iter().map(|part| &part.contents).collect();
        let mut order: Vec<usize> = (0..all.len()).collect();
        order.sort_by_key(|&index| all[index].start.unix_time_ns);
        let first = all[*order.first().ok_or(MergeError::NothingInCommon)?];
        let mut beginnings = vec![0; all.len()];
        let mut end_ns = first.start.unix_time_ns;
        // Each run moves earlier by all the gaps before it.
        let mut gaps_ns = 0;
        let mut shifts = BTreeMap::new();
        for &index in &order {
            let start = &all[index].start;
            let shift_ns = *shifts.entry(start.run_id()).or_insert_with(|| {
                gaps_ns += start.unix_time_ns.saturating_sub(gaps_ns).saturating_sub(end_ns);
                gaps_ns
            });
            beginnings[index] = start.unix_time_ns - shift_ns;
            end_ns = end_ns.max(beginnings[index].saturating_add(all[index].duration_ns()));
        }
        if runs == Runs::KeepApart {
            order.sort_unstable();
        }
        let mut merger = Merger::new(shared_start(&first.start, &all)?, runs);
        for index in order {
            merger.add(&parts[index], beginnings[index]).map_err(MergeError::Read)?;
        }
        let mut out = merger.finish(end_ns);
        out.put(&summed_counters(&all));
        out.put(&End { time_ns: end_ns });
        let bytes = out.finish().map_err(|error| MergeError::Read(error.into()))?;
        let mut merged = Self::from_bytes(bytes).map_err(MergeError::Read)?;
        let mut endings = all.iter().map(|contents| contents.ending).chain([merged.contents.ending]);
        merged.contents.ending = endings.find(|&ending| ending != Ending::Whole).unwrap_or(Ending::Whole);
        Ok(merged)
    }
}

/// The merged recording's first record. Its times count from 1970, so that moving a part's never makes one negative.
fn shared_start(first: &Start, all: &[&Contents]) -> Result<Start, MergeError> {
    let starts = || all.iter().map(|contents| &contents.start);
    let has_time = starts().all(|start| start.samples_time() && start.event == first.event);
    let has_heap = starts().all(Start::samples_heap);
    let common = |text: fn(&Start) -> &String| {
        if starts().all(|start| text(start) == text(first)) { text(first).clone() } else { "mixed".into() }
    };
    let start = Start {
        time_ns: first.unix_time_ns,
        engine: if has_time { first.engine.clone() } else { "none".into() },
        event: if has_time { first.event.clone() } else { String::new() },
        other_events: Vec::new(),
        wall_clock: has_time && starts().all(|start| start.wall_clock),
        thread_states: has_time && starts().all(|start| start.thread_states),
        locks: has_time && starts().all(|start| start.locks),
        tasks: starts().any(|start| start.tasks),
        heap_interval: if has_heap {
            starts().map(|start| start.heap_interval).max().unwrap_or(0)
        } else {
            0
        },
        heap_since_ns: 0,
        first_heap_interval: starts().map(|start| start.first_heap_interval).max().unwrap_or(0),
        rate_hz: starts().map(|start| start.rate_hz).min().unwrap_or(0),
        period_ns: starts().map(|start| start.period_ns).max().unwrap_or(0),
        perf_refusal: starts().map(|start| start.perf_refusal.clone()).max().unwrap_or_default(),
        architecture: common(|start| &start.architecture),
        system: common(|start| &start.system),
        maker: if starts().all(|start| start.maker == first.maker) { first.maker } else { 0 },
        ..first.clone()
    };
    if has_time || has_heap { Ok(start) } else { Err(MergeError::NothingInCommon) }
}

fn summed_counters(all: &[&Contents]) -> Counters {
    let mut by_name = BTreeMap::<&str, u64>::new();
    let mut costs = BTreeMap::<u64, u64>::new();
    let mut unsampled = BTreeMap::<(String, String), u64>::new();
    for Contents { counters, .. } in all {
        for (program, runs) in &counters.unsampled_programs {
            let sum = unsampled.entry(program.clone()).or_default();
            *sum = sum.saturating_add(*runs);
        }
        for (name, amount) in &counters.by_name {
            let sum = by_name.entry(name).or_default();
            *sum = if name == Counter::PeakResidentBytes.name() {
                *amount.max(sum)
            } else {
                sum.saturating_add(*amount)
            };
        }
        for &(cost, samples) in &counters.handler_costs {
            let sum = costs.entry(cost).or_default();
            *sum = sum.saturating_add(samples);
        }
    }
    Counters {
        by_name: by_name.into_iter().map(|(name, sum)| (name.into(), sum)).collect(),
        handler_costs: costs.into_iter().collect(),
        unsampled_programs: unsampled.into_iter().collect(),
    }
}
