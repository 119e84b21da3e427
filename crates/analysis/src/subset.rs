//! A new recording with only some of another's samples.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_wire::Counter;

use crate::model::Resolver;
use tickscope_format::limits::Allowance;
use tickscope_format::records::{CodeEnd, End, Lines, Stack, Text};
use tickscope_format::{
    AllocationAt, ChunkWriter, DeltaCoder, FreeAt, ReadError, Recording, SampleAt, TimedRecord,
};

/// These describe all of a recording, and would be false of a part.
const OF_THE_WHOLE: [Counter; 5] = [
    Counter::PeakResidentBytes,
    Counter::ProcessCpuNs,
    Counter::HandlerNs,
    Counter::CollectorNs,
    Counter::OutsideIsolatesNs,
];

/// Nothing of the runtime's that only other samples used is copied: one tenant's profile must not name another's code.
/// Blocks that were allocated earlier and were still live are carried over.
/// `since` is given a process and an isolate, and says from when that is wanted, if at all.
pub fn subset(
    recording: &Recording,
    times: Range<u64>,
    since: impl Fn(u32, u64) -> Option<u64>,
) -> Result<Recording, ReadError> {
    let contents = &recording.contents;
    let mut out = ChunkWriter::new(Vec::new());
    let time_ns = times.start.clamp(contents.start.time_ns, contents.end_ns);
    out.put(&contents.start.moved_to(time_ns));
    copy_native_code(recording, &mut out);

    // The new numbers, which are zero until written.
    let (mut stacks, mut tags) = (vec![0; contents.stacks.len()], vec![0; contents.tags.len()]);
    let (mut threads, mut made) = (vec![None; contents.threads.len()], [0; 3]);
    let (mut ids, mut steps) = (FxHashSet::default(), DeltaCoder::default());
    let (mut resolver, mut allowance) =
        (Resolver::new(contents), Allowance::for_file(recording.record_bytes()));
    let since = |thread: u32, isolate: u64| {
        Some(since(contents.threads[thread as usize].process, isolate)?.max(times.start))
    };
    let (carried, mut blocks) = (
        live_at(recording, |block| since(block.thread, contents.tags[block.tags as usize].isolate))?,
        FxHashMap::default(),
    );
    recording.for_each(&mut |_| {}, |entry| {
        let mut entry = match entry {
            TimedRecord::Sample(sample) => sample.within(&times).map(TimedRecord::Sample),
            &TimedRecord::Allocation(allocation) if carried.contains_key(&allocation.block) => {
                Some(TimedRecord::Allocation(AllocationAt { is_carried: true, ..allocation }))
            }
            _ => times.contains(&entry.time_ns()).then_some(*entry),
        };
        let Some(entry) = &mut entry else { return };
        let (time_ns, is_carried) = (
            entry.time_ns(),
            matches!(entry, TimedRecord::Allocation(block) if carried.contains_key(&block.block)),
        );
        let (thread, isolate) = match entry {
            TimedRecord::Sample(SampleAt { thread, tags, .. })
            | TimedRecord::Allocation(AllocationAt { thread, tags, .. }) => {
                (thread, contents.tags[*tags as usize].isolate)
            }
            TimedRecord::Switch(switch) => (&mut switch.thread, switch.isolate),
            &mut TimedRecord::Free(free) => {
                let known =
                    blocks.remove(&free.block).map(|block| TimedRecord::Free(FreeAt { block, ..free }));
                return known.iter().for_each(|entry| steps.encode(entry, &mut out));
            }
        };
        let record = &contents.threads[*thread as usize];
        if since(*thread, isolate).is_none_or(|since_ns| time_ns < since_ns && !is_carried) {
            return;
        }
        let mut next = |kind: usize| {
            made[kind] += 1;
            made[kind]
        };
        *thread = *threads[*thread as usize].get_or_insert_with(|| {
            out.put(record);
            next(0) - 1
        });
        ids.insert((record.process, isolate));
        if let TimedRecord::Allocation(allocation) = entry {
            blocks.insert(allocation.block, steps.last_block + 1);
        }
        if let TimedRecord::Sample(SampleAt { stack, tags: own_tags, .. })
        | TimedRecord::Allocation(AllocationAt { stack, tags: own_tags, .. }) = entry
        {
            if *own_tags != 0 && tags[*own_tags as usize] == 0 {
                let record = &contents.tags[*own_tags as usize];
                out.put(record);
                ids.extend([record.state, record.labels, record.class].map(|id| (record.process, id)));
                tags[*own_tags as usize] = next(1);
            }
            let callers = std::iter::successors(Some(*stack as usize), |&node| {
                Some(contents.stacks[node].parent as usize)
            });
            let unwritten: Vec<usize> = callers.take_while(|&node| node != 0 && stacks[node] == 0).collect();
            for &number in unwritten.iter().rev() {
                let node = contents.stacks[number];
                let step = node.frame.0.wrapping_sub(contents.stacks[node.parent as usize].frame.0) as i64;
                out.put(&Stack {
                    process: node.process,
                    parent: stacks[node.parent as usize],
                    frame_steps: vec![step],
                });
                stacks[number] = next(2);
                ids.extend(node.frame.as_interpreted().map(|(function, _)| (node.process, function.into())));
            }
            if allowance.covers(resolver.node_count()) {
                resolver.resolve(*stack, time_ns);
            }
            (*stack, *own_tags) = (stacks[*stack as usize], tags[*own_tags as usize]);
        }
        steps.encode(entry, &mut out);
    })?;
    allowance.spend(resolver.node_count() as u64)?;

    ids.iter().filter_map(|key| contents.definitions.get(key)).for_each(|definition| out.put(definition));
    for (number, used) in (0..).zip(resolver.code_met()) {
        let (code, end) = &contents.code[used as usize];
        out.put(code);
        end.iter().for_each(|end| out.put(&CodeEnd { code: number, ..*end }));
    }
    contents.process_ends.iter().filter(|end| end.time_ns < times.end).for_each(|end| out.put(end));
    let mut counters = contents.counters.clone();
    counters.by_name.retain(|(name, _)| OF_THE_WHOLE.iter().all(|counter| counter.name() != name));
    out.put(&counters);
    out.put(&End { time_ns: times.end.clamp(time_ns, contents.end_ns) });
    Recording::from_bytes(out.finish()?)
}

/// The blocks that were live, each at a time of its own.
fn live_at(
    recording: &Recording,
    moment: impl Fn(&AllocationAt) -> Option<u64>,
) -> Result<FxHashMap<u64, u64>, ReadError> {
    let mut live = FxHashMap::default();
    if recording.contents.allocation_count > 0 {
        recording.for_each(&mut |_| {}, |entry| match entry {
            TimedRecord::Allocation(block) => {
                live.extend(moment(block).filter(|&at| block.time_ns < at).map(|at| (block.block, at)))
            }
            TimedRecord::Free(free) if live.get(&free.block).is_some_and(|&at| free.time_ns < at) => {
                _ = live.remove(&free.block)
            }
            _ => {}
        })?;
    }
    Ok(live)
}

fn copy_native_code(recording: &Recording, out: &mut ChunkWriter<Vec<u8>>) {
    let contents = &recording.contents;
    contents.processes.iter().for_each(|record| out.put(record));
    contents.modules.iter().for_each(|record| out.put(record));
    contents.loads.iter().for_each(|record| out.put(record));
    contents.unloads.iter().for_each(|record| out.put(record));
    contents.texts.iter().skip(1).for_each(|text| out.put(&Text { text: text.clone() }));
    contents.symbols.values().for_each(|record| out.put(record));
    contents.bodies.values().for_each(|record| out.put(record));
    for (&(module, address), lines) in &contents.lines {
        out.put(&Lines { module, address, lines: lines.clone() });
    }
}
