//! What goes beside the stacks on an axis of time: stays in isolates, CPU use and the live heap.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use rustc_hash::FxHashMap;
use tickscope_analysis::model::{Event, Profile};
use tickscope_format::{Contents, SwitchAt};

const MAX_STEPS: u64 = 1000;
const MAX_NESTED: usize = 256;
/// Over fewer periods than this, the CPU use would be mostly noise.
const PERIODS_PER_STEP: u64 = 20;

/// Times are from the recording's start.
pub(super) struct Stay<'a> {
    pub thread: u32,
    pub isolate: &'a str,
    pub times: Range<u64>,
}

/// Each thread's stays nest. One whose entry or exit is not in the recording reaches as far as it can.
pub(super) fn for_each_stay<'a>(
    profile: &Profile<'a>,
    mut visit: impl FnMut(Stay<'a>) -> io::Result<()>,
) -> io::Result<()> {
    let (contents, whole) = (profile.contents, profile.times());
    if contents.definitions.is_empty() {
        return Ok(());
    }
    let mut tell = |thread: u32, isolate: u64, from: u64, until: u64| {
        let name = contents.name_of(contents.threads[thread as usize].process, isolate).unwrap_or_default();
        let [start, end] =
            [from, until].map(|time| time.clamp(whole.start, whole.end) - contents.start.time_ns);
        if start < end { visit(Stay { thread, isolate: name, times: start..end }) } else { Ok(()) }
    };
    // For each thread: the stays that are open, and when the last one ended.
    let mut threads = BTreeMap::<u32, (Vec<(u64, u64)>, u64)>::new();
    profile.for_each_event(|event| {
        let &Event::Switch(SwitchAt { thread, time_ns, isolate, entered }) = event else { return Ok(()) };
        let (open, last_ns) = threads.entry(thread).or_default();
        let (earlier_ns, time_ns) = (*last_ns, time_ns.max(*last_ns));
        *last_ns = time_ns;
        match open.iter().rposition(|&(other, _)| other == isolate) {
            _ if entered => open.extend((open.len() < MAX_NESTED).then_some((isolate, time_ns))),
            Some(at) => {
                open.drain(at..).try_for_each(|(isolate, from)| tell(thread, isolate, from, time_ns))?
            }
            None => tell(thread, isolate, earlier_ns, time_ns)?,
        }
        Ok(())
    })?;
    threads.into_iter().try_for_each(|(thread, (open, _))| {
        open.into_iter().try_for_each(|(isolate, from)| tell(thread, isolate, from, whole.end))
    })
}

/// One process's, each as the times from the recording's start at which it changes.
#[derive(Default)]
pub(super) struct Usage {
    pub cores: Vec<(u64, f64)>,
    pub live_bytes: Vec<(u64, u64)>,
}

#[derive(Default)]
struct Sums {
    cpu_ns: BTreeMap<u64, u64>,
    live: u64,
    /// For each step, the most that was live in it and what was at its end.
    heap: BTreeMap<u64, (u64, u64)>,
}

impl Sums {
    fn set_live(&mut self, step: u64, live: u64) {
        let heights = self.heap.entry(step).or_insert((self.live, 0));
        (*heights, self.live) = ((heights.0.max(live), live), live);
    }
}

/// By process.
pub(super) fn usage(profile: &Profile<'_>) -> io::Result<BTreeMap<u32, Usage>> {
    let Contents { start, threads, process_ends, .. } = profile.contents;
    let duration = profile.contents.duration_ns();
    let is_timed = start.samples_time() && start.event.is_empty();
    let least = if is_timed { PERIODS_PER_STEP.saturating_mul(start.period_ns) } else { 1 };
    let (cpu_step, heap_step) = ((duration / MAX_STEPS + 1).max(least), duration / MAX_STEPS + 1);
    let elapsed = |time_ns: u64| time_ns.saturating_sub(start.time_ns).min(duration);
    let (mut sums, mut blocks) = (BTreeMap::<u32, Sums>::new(), FxHashMap::default());
    profile.for_each_event(|event| {
        let now = elapsed(event.time_ns());
        match event {
            Event::Sample(row, sample) if is_timed => {
                let steps = &mut sums.entry(threads[row.thread as usize].process).or_default().cpu_ns;
                let (mut until, mut left) = (now.max(1), sample.cpu_ns);
                while left > 0 {
                    let step = (until - 1) / cpu_step;
                    let part = if step == 0 { left } else { left.min(until - step * cpu_step) };
                    let sum = steps.entry(step).or_default();
                    (*sum, left, until) = (sum.saturating_add(part), left - part, step * cpu_step);
                }
            }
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
            Event::Sample(..) | Event::Switch(_) => {}
        }
        Ok(())
    })?;
    for end in process_ends {
        sums.get_mut(&end.process)
            .into_iter()
            .for_each(|sums| sums.set_live(elapsed(end.time_ns) / heap_step, 0));
    }
    let usage = |sums: Sums| {
        let mut usage = Usage::default();
        for (&step, &cpu_ns) in &sums.cpu_ns {
            let from = step * cpu_step;
            let length = cpu_step.min(duration - from).max(1);
            usage.cores.push((from, cpu_ns as f64 / length as f64));
            usage.cores.extend((!sums.cpu_ns.contains_key(&(step + 1))).then_some((from + length, 0.0)));
        }
        for (&step, &(most, last)) in &sums.heap {
            usage.live_bytes.push((step * heap_step, most));
            usage.live_bytes.extend(
                (last != most && !sums.heap.contains_key(&(step + 1)))
                    .then_some(((step + 1).saturating_mul(heap_step), last)),
            );
        }
        usage
    };
    Ok(sums.into_iter().map(|(process, sums)| (process, usage(sums))).collect())
}

/// The ids of processes and of threads, made to differ where they would not: after an `exec`, or between containers.
pub(super) fn distinct_ids(contents: &Contents) -> [Vec<u64>; 2] {
    fn distinct(ids: impl DoubleEndedIterator<Item = u32>) -> Vec<u64> {
        let mut seen = FxHashMap::<u32, u64>::default();
        let renumber = |id: u32| {
            let later = seen.entry(id).or_default();
            u64::from(id) + 10_000_000 * std::mem::replace(later, *later + 1)
        };
        let mut ids: Vec<u64> = ids.rev().map(renumber).collect();
        ids.reverse();
        ids
    }
    [
        distinct(contents.processes.iter().map(|process| process.pid)),
        distinct(contents.threads.iter().map(|thread| thread.tid)),
    ]
}
