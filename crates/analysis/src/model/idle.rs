//! Finding the threads that only waited for work. A pool has many, and their wall time would swamp that of the others.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tickscope_wire::WaitState;

use super::profile::Profile;
use super::row::Row;
use crate::totals::Totals;

/// An idle thread does other things than wait for work for less than this part of its time, and a little for its start.
const BUSY_SHARE: u64 = 200;
const START_NS: u64 = 5_000_000;
/// So many threads that never leave one stack are a pool, if work can come by what they wait in.
const POOL_THREADS: usize = 4;
/// A thread that lives for less than this part of its process's longest was started for a job, however little it computes.
const LIFE_SHARE: u64 = 4;
/// A system call's wrapper is among this many innermost frames.
const WRAPPER_FRAMES: usize = 4;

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
    queued_ns: u64,
    is_blamed: bool,
    /// The row that it slept longest in, and for how long.
    longest: (u64, Option<Row>),
}

/// It finds none if all are idle, since waiting is then all that there is to show.
pub(super) fn find(profile: &Profile<'_>, rows: impl Iterator<Item = (Row, Totals)>) -> BTreeSet<u32> {
    let contents = profile.contents;
    let mut threads = FxHashMap::<u32, Sums>::default();
    for (row, Totals { wall_ns, blame, .. }) in rows.filter(|_| contents.start.thread_states) {
        let sums = threads.entry(row.thread).or_default();
        sums.wall_ns = sums.wall_ns.saturating_add(wall_ns);
        sums.is_blamed |= blame.ns > 0;
        let is_task = contents.holds_tasks(row.thread);
        // Waking for a timeout can mean a long wait for a processor, and is no work.
        let is_idle = [WaitState::Condition, WaitState::Poll, WaitState::Signal, WaitState::RunQueue]
            .contains(&row.wait);
        if row.wait == WaitState::RunQueue {
            sums.queued_ns = sums.queued_ns.saturating_add(wall_ns);
        }
        if is_task || !is_idle {
            sums.busy_ns = sums.busy_ns.saturating_add(wall_ns);
        }
        if !is_task && ![WaitState::Running, WaitState::Lock].contains(&row.wait) {
            sums.longest = sums.longest.max((wall_ns, Some(row)));
        }
    }
    let process_of = |thread: u32| contents.threads[thread as usize].process;
    let mut longest_lives = FxHashMap::<u32, u64>::default();
    for (&thread, sums) in threads.iter().filter(|&(&thread, _)| !contents.holds_tasks(thread)) {
        let longest_ns = longest_lives.entry(process_of(thread)).or_default();
        *longest_ns = sums.wall_ns.max(*longest_ns);
    }
    let mut idle = BTreeSet::new();
    let mut by_stack = FxHashMap::<u32, Vec<u32>>::default();
    for (&thread, sums) in &threads {
        if sums.is_blamed
            || sums.queued_ns >= sums.wall_ns / 10 * 9
            || longest_lives.get(&process_of(thread)).is_none_or(|ns| sums.wall_ns < ns / LIFE_SHARE)
        {
            continue;
        }
        if sums.busy_ns <= sums.wall_ns / BUSY_SHARE + START_NS.min(sums.wall_ns / 10) {
            idle.insert(thread);
        } else if let (longest_ns, Some(row)) = sums.longest
            && can_bring_work(profile, &row)
            && sums.wall_ns - longest_ns <= START_NS
        {
            by_stack.entry(row.node).or_default().push(thread);
        }
    }
    idle.extend(by_stack.into_values().filter(|pool| pool.len() >= POOL_THREADS).flatten());
    if idle.len() == threads.len() { BTreeSet::new() } else { idle }
}

/// Threads that all wait for a file, a child or a peer's answer are stuck, which is what the user looks for.
fn can_bring_work(profile: &Profile<'_>, row: &Row) -> bool {
    match row.wait {
        WaitState::Timer | WaitState::File | WaitState::Child => false,
        WaitState::Socket => {
            let mut calls = profile
                .stack(row.node)
                .take(WRAPPER_FRAMES)
                .flat_map(|node| &profile.location_of(node).calls);
            calls.any(|call| profile.functions[call.function as usize].name.contains("accept"))
        }
        _ => true,
    }
}
