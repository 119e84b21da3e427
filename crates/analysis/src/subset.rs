//! This file makes a new recording with only some of another's samples.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_format::limits::Allowance;
use tickscope_format::records::{Anchor, CodeEnd, End, Lines, Record, Stack, Text};
use tickscope_format::{
    AllocationAt, ChunkWriter, Contents, DeltaCoder, FreeAt, ReadError, Recording, SampleAt, TimedRecord,
};
use tickscope_wire::Counter;

use crate::model::Resolver;

/// These counters describe all of a recording, and would be false of a part.
const OF_THE_WHOLE: [Counter; 5] = [
    Counter::PeakResidentBytes,
    Counter::ProcessCpuNs,
    Counter::HandlerNs,
    Counter::CollectorNs,
    Counter::OutsideIsolatesNs,
];

/// Copies the samples of some times and some isolates.
///
/// Nothing of the runtime's that only other samples used is copied: one tenant's profile must not name another's code.
/// Blocks that were allocated earlier and were still live are carried over.
/// `since` is given a process and an isolate, and says from when that is wanted, if at all.
pub fn subset(
    recording: &Recording,
    times: Range<u64>,
    since: impl Fn(u32, u64) -> Option<u64>,
) -> Result<Recording, ReadError> {
    let contents = &recording.contents;
    let since = |thread: u32, isolate: u64| {
        Some(since(contents.threads[thread as usize].process, isolate)?.max(times.start))
    };
    let is_wanted = |thread: u32, isolate: u64, time_ns: u64| {
        since(thread, isolate).is_some_and(|since| time_ns >= since)
    };
    let isolate_of = |tags: u32| contents.tags[tags as usize].isolate;
    let carried = live_at(recording, |block| since(block.thread, isolate_of(block.tags)))?;

    let start_ns = times.start.clamp(contents.start.time_ns, contents.end_ns);
    let mut copier = Copier::new(recording);
    copier.out.put(&contents.start.moved_to(start_ns));
    copier.copy_native_code();
    recording.for_each_timed(&mut |_| {}, |record| match *record {
        TimedRecord::Sample(sample) => {
            if let Some(part) = sample.within(&times)
                && is_wanted(part.thread, isolate_of(part.tags), part.time_ns)
            {
                copier.copy(TimedRecord::Sample(part));
            }
        }
        TimedRecord::Allocation(block) if carried.contains_key(&block.block) => {
            copier.copy(TimedRecord::Allocation(AllocationAt { is_carried: true, ..block }));
        }
        TimedRecord::Mark(mark) => {
            if let Some(part) = mark.within(&times)
                && is_wanted(part.thread, part.isolate, part.time_ns)
            {
                copier.copy(TimedRecord::Mark(part));
            }
        }
        _ if !times.contains(&record.time_ns()) => {}
        TimedRecord::Allocation(block) if !is_wanted(block.thread, isolate_of(block.tags), block.time_ns) => {
        }
        TimedRecord::Switch(switch) if !is_wanted(switch.thread, switch.isolate, switch.time_ns) => {}
        _ => copier.copy(*record),
    })?;
    copier.copy_guest_code()?;

    let mut out = copier.out;
    put_all(&mut out, contents.process_ends.iter().filter(|end| end.time_ns < times.end));
    put_all(&mut out, contents.managed_heaps.values());
    put_all(&mut out, contents.residents.iter().filter(|resident| times.contains(&resident.time_ns)));
    let mut counters = contents.counters.clone();
    counters.by_name.retain(|(name, _)| OF_THE_WHOLE.iter().all(|counter| counter.name() != name));
    out.put(&counters);
    out.put(&End { time_ns: times.end.clamp(start_ns, contents.end_ns) });
    Recording::from_bytes(out.finish()?)
}

/// The blocks that were live at the moment that `moment` gives for each, with that moment.
fn live_at(
    recording: &Recording,
    moment: impl Fn(&AllocationAt) -> Option<u64>,
) -> Result<FxHashMap<u64, u64>, ReadError> {
    let mut live = FxHashMap::default();
    if recording.contents.allocation_count > 0 {
        recording.for_each_timed(&mut |_| {}, |record| match record {
            TimedRecord::Allocation(block) => {
                if let Some(at) = moment(block).filter(|&at| block.time_ns < at) {
                    live.insert(block.block, at);
                }
            }
            TimedRecord::Free(free) if live.get(&free.block).is_some_and(|&at| free.time_ns < at) => {
                live.remove(&free.block);
            }
            _ => {}
        })?;
    }
    Ok(live)
}

/// The numbers that one kind of record has in the new recording, by those in the old one.
struct Renumbering {
    numbers: Vec<Option<u32>>,
    next: u32,
}

impl Renumbering {
    fn new(count: usize) -> Self {
        Self { numbers: vec![None; count], next: 0 }
    }

    /// For a kind whose number 0 means none, and has no record.
    fn with_zero(count: usize) -> Self {
        let mut renumbering = Self::new(count);
        renumbering.add(0);
        renumbering
    }

    fn get(&self, old: u32) -> Option<u32> {
        self.numbers[old as usize]
    }

    fn add(&mut self, old: u32) -> u32 {
        self.numbers[old as usize] = Some(self.next);
        self.next += 1;
        self.next - 1
    }
}

/// Writes the new recording. A thread, a stack or a set of tags is copied when a record first needs it.
struct Copier<'a> {
    contents: &'a Contents,
    out: ChunkWriter<Vec<u8>>,
    coder: DeltaCoder,
    threads: Renumbering,
    tags: Renumbering,
    stacks: Renumbering,
    /// The new numbers of the blocks that have been copied and not freed.
    blocks: FxHashMap<u64, u64>,
    /// The processes and ids of the runtime's definitions that the copies use.
    ids: FxHashSet<(u32, u64)>,
    /// The process, the id and the offset of the lines of code that have been copied.
    code_lines: FxHashSet<(u32, u32, u32)>,
    /// The copied stacks are resolved only to learn which generated code they use.
    resolver: Resolver<'a>,
    allowance: Allowance,
}

impl<'a> Copier<'a> {
    fn new(recording: &'a Recording) -> Self {
        let contents = &recording.contents;
        Self {
            contents,
            out: ChunkWriter::new(Vec::new()),
            coder: DeltaCoder::default(),
            threads: Renumbering::new(contents.threads.len()),
            tags: Renumbering::with_zero(contents.tags.len()),
            stacks: Renumbering::with_zero(contents.stacks.len()),
            blocks: FxHashMap::default(),
            ids: FxHashSet::default(),
            code_lines: FxHashSet::default(),
            resolver: Resolver::new(contents),
            allowance: Allowance::for_file(recording.record_bytes()),
        }
    }

    /// A free is copied only if its block was.
    fn copy(&mut self, mut record: TimedRecord) {
        if let TimedRecord::Allocation(allocation) = record {
            self.blocks.insert(allocation.block, self.coder.last_block + 1);
        }
        match &mut record {
            TimedRecord::Sample(SampleAt { thread, tags, stack, time_ns, .. })
            | TimedRecord::Allocation(AllocationAt { thread, tags, stack, time_ns, .. }) => {
                if self.allowance.covers(self.resolver.node_count()) {
                    self.resolver.resolve(*stack, *time_ns);
                }
                *thread = self.copy_thread(*thread, self.contents.tags[*tags as usize].isolate);
                *tags = self.copy_tags(*tags);
                *stack = self.copy_stack(*stack);
            }
            TimedRecord::Switch(switch) => switch.thread = self.copy_thread(switch.thread, switch.isolate),
            TimedRecord::Mark(mark) => {
                self.ids.insert((self.contents.threads[mark.thread as usize].process, mark.name.into()));
                mark.thread = self.copy_thread(mark.thread, mark.isolate);
            }
            TimedRecord::Free(FreeAt { block, .. }) => {
                let Some(new) = self.blocks.remove(block) else { return };
                *block = new;
            }
        }
        self.coder.encode(&record, &mut self.out);
    }

    fn copy_thread(&mut self, old: u32, isolate: u64) -> u32 {
        let thread = &self.contents.threads[old as usize];
        self.ids.insert((thread.process, isolate));
        if let Some(new) = self.threads.get(old) {
            return new;
        }
        self.out.put(thread);
        self.threads.add(old)
    }

    fn copy_tags(&mut self, old: u32) -> u32 {
        if let Some(new) = self.tags.get(old) {
            return new;
        }
        let tags = &self.contents.tags[old as usize];
        self.out.put(tags);
        self.ids.extend([tags.state, tags.labels, tags.class].map(|id| (tags.process, id)));
        self.tags.add(old)
    }

    fn copy_stack(&mut self, mut old: u32) -> u32 {
        let stacks = &self.contents.stacks;
        let mut uncopied = Vec::new();
        let mut parent = loop {
            if let Some(new) = self.stacks.get(old) {
                break new;
            }
            uncopied.push(old);
            old = stacks[old as usize].parent;
        };
        while let Some(old) = uncopied.pop() {
            let node = stacks[old as usize];
            let step = node.frame.0.wrapping_sub(stacks[node.parent as usize].frame.0) as i64;
            self.out.put(&Stack { process: node.process, parent, frame_steps: vec![step] });
            if let Some((id, position)) = node.frame.as_interpreted() {
                self.ids.insert((node.process, id.into()));
                if let Some(lines) = self.contents.code_lines.get(&(node.process, id.into(), position))
                    && self.code_lines.insert((node.process, id, position))
                {
                    self.out.put(lines);
                    self.ids.extend(lines.calls.iter().map(|&(function, _)| (node.process, function)));
                }
            }
            parent = self.stacks.add(old);
        }
        parent
    }

    fn copy_native_code(&mut self) {
        let Self { contents, out, .. } = self;
        put_all(out, &contents.processes);
        put_all(out, contents.titles.values());
        put_all(out, &contents.modules);
        put_all(out, &contents.loads);
        put_all(out, &contents.unloads);
        put_all(out, &contents.interpreters);
        for &(process, address) in &contents.anchors {
            out.put(&Anchor { process, address });
        }
        for text in contents.texts.iter().skip(1) {
            out.put(&Text { text: text.clone() });
        }
        put_all(out, contents.symbols.values());
        put_all(out, contents.bodies.values());
        for (&(module, address), lines) in &contents.lines {
            out.put(&Lines { module, address, lines: lines.clone() });
        }
    }

    /// Copies the runtime's definitions and code, as far as the copied records use them.
    fn copy_guest_code(&mut self) -> Result<(), ReadError> {
        self.allowance.spend(self.resolver.node_count() as u64)?;
        let definitions = || self.ids.iter().filter_map(|key| self.contents.definitions.get(key));
        put_all(&mut self.out, definitions());
        let paths = FxHashSet::from_iter(definitions().filter_map(|definition| definition.texts.get(1)));
        put_all(&mut self.out, self.contents.source_files.values().filter(|file| paths.contains(&file.path)));
        for (number, used) in (0..).zip(self.resolver.code_in_use()) {
            let (code, end) = &self.contents.code[used as usize];
            self.out.put(code);
            if let Some(end) = end {
                self.out.put(&CodeEnd { code: number, ..*end });
            }
        }
        Ok(())
    }
}

fn put_all<'r, R: Record + 'r>(out: &mut ChunkWriter<Vec<u8>>, records: impl IntoIterator<Item = &'r R>) {
    for record in records {
        out.put(record);
    }
}
