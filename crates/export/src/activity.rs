//! Works out what goes beside the stacks on an axis of time: stays in isolates, a runtime's marks, CPU use and the live heap.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use rustc_hash::FxHashMap;
use tickscope_analysis::model::{Event, Profile};
use tickscope_format::{Contents, MarkAt, SwitchAt};

const MAX_STEPS: u64 = 1000;
const MAX_NESTED: usize = 256;
/// Over fewer periods than this, the CPU use would be mostly noise.
const PERIODS_PER_STEP: u64 = 20;

/// A stretch that a thread spent in an isolate. Times are from the recording's start.
pub(super) struct Stay<'a> {
    pub thread: u32,
    pub isolate: &'a str,
    pub times: Range<u64>,
}

#[derive(Default)]
struct OpenStays {
    /// The isolates that a thread is in, outermost first, each with the time of its entry.
    open: Vec<(u64, u64)>,
    last_switch_ns: u64,
}

/// Visits the stays, which nest on each thread. One whose entry or exit was not recorded reaches as far as it can.
pub(super) fn for_each_stay<'a>(
    profile: &Profile<'a>,
    mut visit: impl FnMut(Stay<'a>) -> io::Result<()>,
) -> io::Result<()> {
    let contents = profile.contents;
    let whole = profile.times();
    if contents.definitions.is_empty() {
        return Ok(());
    }
    let mut emit = |thread: u32, isolate: u64, from: u64, until: u64| {
        let name = contents.name_of(contents.threads[thread as usize].process, isolate).unwrap_or_default();
        let [start, end] =
            [from, until].map(|time| time.clamp(whole.start, whole.end) - contents.start.time_ns);
        if start < end { visit(Stay { thread, isolate: name, times: start..end }) } else { Ok(()) }
    };
    let mut threads = BTreeMap::<u32, OpenStays>::new();
    profile.for_each_event(|event| {
        let &Event::Switch(SwitchAt { thread, time_ns, isolate, entered }) = event else { return Ok(()) };
        let OpenStays { open, last_switch_ns } = threads.entry(thread).or_default();
        let earlier_ns = *last_switch_ns;
        let time_ns = time_ns.max(earlier_ns);
        *last_switch_ns = time_ns;
        if entered {
            if open.len() < MAX_NESTED {
                open.push((isolate, time_ns));
            }
        } else if let Some(at) = open.iter().rposition(|&(other, _)| other == isolate) {
            for (isolate, from) in open.drain(at..) {
                emit(thread, isolate, from, time_ns)?;
            }
        } else {
            emit(thread, isolate, earlier_ns, time_ns)?;
        }
        Ok(())
    })?;
    for (thread, OpenStays { open, .. }) in threads {
        for (isolate, from) in open {
            emit(thread, isolate, from, whole.end)?;
        }
    }
    Ok(())
}

/// Visits the spans, instants and values of counters, with their times counted from the recording's start.
pub(super) fn for_each_mark(
    profile: &Profile<'_>,
    mut visit: impl FnMut(MarkAt) -> io::Result<()>,
) -> io::Result<()> {
    if profile.contents.mark_count == 0 {
        return Ok(());
    }
    profile.for_each_event(|event| match *event {
        Event::Mark(mark) => visit(MarkAt { time_ns: mark.time_ns - profile.contents.start.time_ns, ..mark }),
        _ => Ok(()),
    })
}

/// What one process uses. Each value comes with the time, from the recording's start, from which it holds.
#[derive(Default)]
pub(super) struct Usage {
    pub cores: Vec<(u64, f64)>,
    pub live_bytes: Vec<(u64, u64)>,
}

/// One process's usage, by step of time.
#[derive(Default)]
struct Sums {
    cpu_ns: BTreeMap<u64, u64>,
    live: u64,
    /// For each step, the most that was live in it and what was at its end.
    heap: BTreeMap<u64, (u64, u64)>,
}

impl Sums {
    fn set_live(&mut self, step: u64, live: u64) {
        let (most, last) = self.heap.entry(step).or_insert((self.live, 0));
        *most = live.max(*most);
        *last = live;
        self.live = live;
    }
}

/// The usage of each process.
pub(super) fn usage(profile: &Profile<'_>) -> io::Result<BTreeMap<u32, Usage>> {
    let Contents { start, threads, process_ends, .. } = profile.contents;
    let duration = profile.contents.duration_ns();
    let is_timed = start.samples_time() && start.event.is_empty();
    let least = if is_timed { PERIODS_PER_STEP.saturating_mul(start.period_ns) } else { 1 };
    let heap_step = duration / MAX_STEPS + 1;
    let cpu_step = heap_step.max(least);
    let elapsed = |time_ns: u64| time_ns.saturating_sub(start.time_ns).min(duration);
    let mut sums = BTreeMap::<u32, Sums>::new();
    let mut blocks = FxHashMap::default();
    profile.for_each_event(|event| {
        let now = elapsed(event.time_ns());
        match event {
            Event::Sample(row, sample) if is_timed => {
                let steps = &mut sums.entry(threads[row.thread as usize].process).or_default().cpu_ns;
                // The CPU time is spread over the steps just before the sample.
                let mut until = now.max(1);
                let mut left = sample.cpu_ns;
                while left > 0 {
                    let step = (until - 1) / cpu_step;
                    let part = if step == 0 { left } else { left.min(until - step * cpu_step) };
                    let sum = steps.entry(step).or_default();
                    *sum = sum.saturating_add(part);
                    left -= part;
                    until = step * cpu_step;
                }
            }
            Event::Allocation(_, allocation) if allocation.is_mapping() => {}
            Event::Allocation(row, allocation) => {
                let process = threads[row.thread as usize].process;
                blocks.insert(allocation.block, (process, allocation.bytes));
                let sums = sums.entry(process).or_default();
                sums.set_live(now / heap_step, sums.live.saturating_add(allocation.bytes));
            }
            Event::Free(free) => {
                if let Some((process, bytes)) = blocks.remove(&free.block) {
                    let sums = sums.entry(process).or_default();
                    sums.set_live(now / heap_step, sums.live.saturating_sub(bytes));
                }
            }
            Event::Sample(..) | Event::Switch(_) | Event::Mark(_) => {}
        }
        Ok(())
    })?;
    for end in process_ends {
        if let Some(sums) = sums.get_mut(&end.process) {
            sums.set_live(elapsed(end.time_ns) / heap_step, 0);
        }
    }
    let usage = |sums: Sums| {
        let mut usage = Usage::default();
        for (&step, &cpu_ns) in &sums.cpu_ns {
            let from = step * cpu_step;
            let length = cpu_step.min(duration - from).max(1);
            usage.cores.push((from, cpu_ns as f64 / length as f64));
            if !sums.cpu_ns.contains_key(&(step + 1)) {
                usage.cores.push((from + length, 0.0));
            }
        }
        for (&step, &(most, last)) in &sums.heap {
            usage.live_bytes.push((step * heap_step, most));
            if last != most && !sums.heap.contains_key(&(step + 1)) {
                usage.live_bytes.push(((step + 1).saturating_mul(heap_step), last));
            }
        }
        usage
    };
    Ok(sums.into_iter().map(|(process, sums)| (process, usage(sums))).collect())
}

/// The ids of processes and of threads, made to differ where they would not: after an `exec`, or between containers.
pub(super) struct DistinctIds {
    pub pids: Vec<u64>,
    pub tids: Vec<u64>,
}

impl DistinctIds {
    pub fn new(contents: &Contents) -> Self {
        Self {
            pids: distinct(contents.processes.iter().map(|process| process.pid).collect()),
            tids: distinct(contents.threads.iter().map(|thread| thread.tid).collect()),
        }
    }
}

/// The last holder of an id keeps it, and each earlier one gets ten million more.
fn distinct(ids: Vec<u32>) -> Vec<u64> {
    let mut later_holders = FxHashMap::<u32, u64>::default();
    let mut distinct = vec![0; ids.len()];
    for (index, id) in ids.into_iter().enumerate().rev() {
        let later = later_holders.entry(id).or_default();
        distinct[index] = u64::from(id) + 10_000_000 * *later;
        *later += 1;
    }
    distinct
}
