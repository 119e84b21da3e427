//! Finding the threads that only waited for work. A pool has many, and their wall time would swamp that of the others.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tickscope_format::Contents;
use tickscope_wire::WaitState;

use super::row::Row;
use crate::totals::Totals;

/// An idle thread does other things than wait for work for less than this part of its time, and a little for its start.
const BUSY_SHARE: u64 = 200;
const START_NS: u64 = 5_000_000;
/// So many threads that never leave one stack are a pool, whatever they wait in.
const POOL_THREADS: usize = 4;

/// The threads that a filter has left out for being idle.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeftOut {
    pub threads: u64,
    pub totals: Totals,
}

#[derive(Default)]
struct Sums {
    wall_ns: u64,
    busy_ns: u64,
    /// The row that it slept longest in, and for how long.
    longest: (u64, Option<Row>),
}

/// It finds none if all are idle, since waiting is then all that there is to show.
pub(super) fn find(contents: &Contents, rows: impl Iterator<Item = (Row, Totals)>) -> BTreeSet<u32> {
    let mut threads = FxHashMap::<u32, Sums>::default();
    for (row, Totals { wall_ns, blame, .. }) in rows.filter(|_| contents.start.thread_states) {
        let sums = threads.entry(row.thread).or_default();
        sums.wall_ns = sums.wall_ns.saturating_add(wall_ns);
        let is_task = contents.threads[row.thread as usize].tid == 0;
        // Waking for a timeout can mean a long wait for a processor, and is no work.
        let is_idle = [WaitState::Condition, WaitState::Poll, WaitState::Signal, WaitState::RunQueue]
            .contains(&row.wait);
        if is_task || !is_idle {
            sums.busy_ns = sums.busy_ns.saturating_add(wall_ns).saturating_add(blame.ns);
        }
        if !is_task && ![WaitState::Running, WaitState::Lock].contains(&row.wait) {
            sums.longest = sums.longest.max((wall_ns, Some(row)));
        }
    }
    let is_little = |ns: u64, sums: &Sums| ns <= sums.wall_ns / BUSY_SHARE + START_NS.min(sums.wall_ns / 10);
    let mut idle = BTreeSet::new();
    let mut by_stack = FxHashMap::<u32, Vec<u32>>::default();
    for (&thread, sums) in &threads {
        if is_little(sums.busy_ns, sums) {
            idle.insert(thread);
        } else if let (longest_ns, Some(row)) = sums.longest
            && row.wait != WaitState::Timer
            && sums.wall_ns - longest_ns <= START_NS
        {
            by_stack.entry(row.node).or_default().push(thread);
        }
    }
    idle.extend(by_stack.into_values().filter(|pool| pool.len() >= POOL_THREADS).flatten());
    if idle.len() == threads.len() { BTreeSet::new() } else { idle }
}
