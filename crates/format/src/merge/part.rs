//! Copying one recording into a merged one, with new numbers and times.

use std::hash::Hash;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Runs;
use crate::records::*;
use crate::{
    AllocationAt, ChunkWriter, Contents, DeltaCoder, FreeAt, ReadError, Recording, SampleAt, SwitchAt,
    TimedRecord,
};

type Out = ChunkWriter<Vec<u8>>;
/// A block's process and isolate, its time and its size.
type BlockKey = ((u32, u64), u64, u64);

/// Records that are written once for each run, and numbered in that order.
struct Table<T>(FxHashMap<(u64, T), u32>);

impl<T: Record + Hash + Eq> Table<T> {
    fn number(&mut self, run: u64, record: T, out: &mut Out) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry((run, record)).or_insert_with_key(|(_, record)| {
            out.put(record);
            next
        })
    }
}

pub(super) struct Merger {
    out: Out,
    start: Start,
    runs: Runs,
    steps: DeltaCoder,
    processes: Table<Process>,
    threads: Table<Thread>,
    modules: Table<Module>,
    /// For each process, when it ended or was last recorded.
    last_seen: FxHashMap<u32, u64>,
    left_live: FxHashMap<BlockKey, Vec<u64>>,
    /// For each process and isolate, the times at which the last part that had it counted allocations.
    counted: FxHashMap<(u32, u64), Range<u64>>,
    parts: u64,
    // How many have been written.
    texts: u32,
    stacks: u32,
    tags: u32,
    code: u32,
}

/// Number 0 stands for none.
fn after(earlier: u32, number: u32) -> u32 {
    if number == 0 { 0 } else { earlier + number }
}

impl Merger {
    pub fn new(start: Start, runs: Runs) -> Self {
        let mut out = ChunkWriter::new(Vec::new());
        out.put(&start);
        let (steps, last_seen, left_live, counted, parts, texts, stacks, tags, code) = Default::default();
        let (processes, threads, modules) =
            (Table(FxHashMap::default()), Table(FxHashMap::default()), Table(FxHashMap::default()));
        Self {
            out,
            start,
            runs,
            steps,
            processes,
            threads,
            modules,
            last_seen,
            left_live,
            counted,
            parts,
            texts,
            stacks,
            tags,
            code,
        }
    }

    pub fn add(&mut self, part: &Recording, begins_ns: u64) -> Result<(), ReadError> {
        let (contents, out) = (&part.contents, &mut self.out);
        let moved = |time_ns: u64| begins_ns.saturating_add(time_ns).saturating_sub(contents.start.time_ns);
        self.parts += 1;

        let run = match self.runs {
            Runs::Join => contents.start.run(),
            Runs::KeepApart => self.parts,
        };
        // A recording's own processes stay apart, however alike they are.
        let mut twins = FxHashMap::<&Process, u64>::default();
        let processes = contents.processes.iter().map(|process| {
            let twin = *twins.entry(process).and_modify(|count| *count += 1).or_default();
            self.processes.number(
                run ^ twin << 32,
                Process { time_ns: moved(process.time_ns), ..process.clone() },
                out,
            )
        });
        let processes = Vec::from_iter(processes);
        let process = |number: u32| processes[number as usize];
        let threads = contents
            .threads
            .iter()
            .map(|thread| Thread { process: process(thread.process), ..thread.clone() });
        let threads: Vec<u32> = threads.map(|thread| self.threads.number(run, thread, out)).collect();
        // Without a build id, two files of one name may differ.
        let modules = contents.modules.iter().map(|module| {
            (if module.build_id.is_empty() || self.runs == Runs::KeepApart { run } else { 0 }, module.clone())
        });
        let modules: Vec<u32> = modules.map(|(run, module)| self.modules.number(run, module, out)).collect();

        for load in &contents.loads {
            let (time_ns, module) = (moved(load.time_ns), modules[load.module as usize]);
            out.put(&Load { process: process(load.process), time_ns, module, ..*load });
        }
        for unload in &contents.unloads {
            out.put(&Unload { process: process(unload.process), time_ns: moved(unload.time_ns), ..*unload });
        }
        for node in contents.stacks.iter().skip(1) {
            let step = node.frame.0.wrapping_sub(contents.stacks[node.parent as usize].frame.0) as i64;
            out.put(&Stack {
                process: process(node.process),
                parent: after(self.stacks, node.parent),
                frame_steps: vec![step],
            });
        }
        // These two kinds of record have not been checked against the processes.
        let stray = |number: u32| processes.get(number as usize).copied().unwrap_or(u32::MAX);
        for definition in contents.definitions.values() {
            out.put(&Definition { process: stray(definition.process), ..definition.clone() });
        }
        contents
            .tags
            .iter()
            .skip(1)
            .for_each(|tags| out.put(&Tags { process: stray(tags.process), ..*tags }));
        for (number, (code, end)) in (self.code..).zip(&contents.code) {
            let told_ns = if code.info.told_ns == 0 { 0 } else { moved(code.info.told_ns) };
            let mut code =
                Code { process: process(code.process), time_ns: moved(code.time_ns), ..code.clone() };
            code.info.told_ns = told_ns;
            out.put(&code);
            end.iter()
                .for_each(|end| out.put(&CodeEnd { code: number, time_ns: moved(end.time_ns), ..*end }));
        }
        self.last_seen.extend(processes.iter().map(|&process| (process, moved(contents.end_ns))));
        self.last_seen
            .extend(contents.process_ends.iter().map(|end| (process(end.process), moved(end.time_ns))));
        self.copy_names(contents, &modules);

        let owners: Vec<u32> = contents.threads.iter().map(|thread| process(thread.process)).collect();
        self.copy_entries(part, &threads, &owners, moved)?;
        self.stacks += contents.stacks.len() as u32 - 1;
        self.tags += contents.tags.len() as u32 - 1;
        self.code += contents.code.len() as u32;
        Ok(())
    }

    fn copy_names(&mut self, contents: &Contents, modules: &[u32]) {
        let (out, earlier) = (&mut self.out, self.texts);
        let (text, module) =
            (|number: u32| after(earlier, number), |number: u32| modules.get(number as usize).copied());
        contents.texts.iter().skip(1).for_each(|text| out.put(&Text { text: text.clone() }));
        for symbol in contents.symbols.values() {
            let (name, linkage_name) = (text(symbol.name), text(symbol.linkage_name));
            out.put(&Symbol { module: modules[symbol.module as usize], name, linkage_name, ..*symbol });
        }
        for (module, body) in contents.bodies.values().filter_map(|body| Some((module(body.module)?, body))) {
            let targets = body.targets.iter().map(|&(address, name)| (address, text(name))).collect();
            out.put(&Body { module, start: body.start, bytes: body.bytes.clone(), targets });
        }
        for (&(number, address), lines) in &contents.lines {
            let lines = lines
                .iter()
                .map(|at| Line { name: text(at.name), file: text(at.file), line: at.line })
                .collect();
            module(number)
                .map(|module| Lines { module, address, lines })
                .iter()
                .for_each(|lines| out.put(lines));
        }
        self.texts += contents.texts.len() as u32 - 1;
    }

    /// `owners` has each thread's new process.
    fn copy_entries(
        &mut self,
        part: &Recording,
        threads: &[u32],
        owners: &[u32],
        moved: impl Fn(u64) -> u64,
    ) -> Result<(), ReadError> {
        let (contents, mut live) = (&part.contents, FxHashMap::default());
        let holder = |thread: u32, tags: u32| (owners[thread as usize], contents.tags[tags as usize].isolate);
        let key_of =
            |block: &AllocationAt| (holder(block.thread, block.tags), moved(block.time_ns), block.size);
        let (mut holders, mut carried) = (FxHashSet::default(), FxHashSet::default());
        part.for_each(&mut |_| {}, |entry| match entry {
            TimedRecord::Sample(sample) => _ = holders.insert(holder(sample.thread, sample.tags)),
            TimedRecord::Allocation(block) => {
                holders.insert(holder(block.thread, block.tags));
                carried.extend(block.is_carried.then(|| key_of(block)));
            }
            TimedRecord::Switch(_) | TimedRecord::Free(_) => {}
        })?;
        // What an earlier piece left live and this one does not begin with was freed between them.
        let (time_ns, counted) = (moved(contents.start.time_ns), &self.counted);
        let is_gone = |key: &BlockKey| {
            holders.contains(&key.0)
                && !carried.contains(key)
                && counted.get(&key.0).is_some_and(|times| times.end <= time_ns)
        };
        for block in self.left_live.extract_if(|key, _| is_gone(key)).flat_map(|(_, blocks)| blocks) {
            self.steps.encode(&TimedRecord::Free(FreeAt { block, time_ns }), &mut self.out);
        }
        part.for_each(&mut |_| {}, |entry| {
            let time_ns = moved(entry.time_ns());
            let renumbered = |thread: u32, stack: u32, tags: u32| {
                (threads[thread as usize], after(self.stacks, stack), after(self.tags, tags))
            };
            let entry = match *entry {
                TimedRecord::Sample(sample) => {
                    // Without the wall clock, a sleeper's sample is none.
                    if !self.start.samples_time()
                        || (!self.start.wall_clock && sample.wall_ns > 0 && sample.cpu_ns == 0)
                    {
                        return;
                    }
                    let (thread, stack, tags) = renumbered(sample.thread, sample.stack, sample.tags);
                    let (wall_ns, count) =
                        if self.start.wall_clock { (sample.wall_ns, sample.count) } else { (0, 1) };
                    TimedRecord::Sample(SampleAt { thread, stack, tags, time_ns, wall_ns, count, ..sample })
                }
                TimedRecord::Switch(switch) => TimedRecord::Switch(SwitchAt {
                    thread: threads[switch.thread as usize],
                    time_ns,
                    ..switch
                }),
                TimedRecord::Allocation(_) if !self.start.samples_heap() => return,
                TimedRecord::Allocation(allocation) => {
                    let key = key_of(&allocation);
                    let known =
                        self.left_live.get_mut(&key).filter(|_| allocation.is_carried).and_then(Vec::pop);
                    live.insert(allocation.block, (key, known.unwrap_or(self.steps.last_block + 1)));
                    if known.is_some() {
                        return;
                    }
                    let (thread, stack, tags) =
                        renumbered(allocation.thread, allocation.stack, allocation.tags);
                    // One that was made just before its piece began can have reached the collector just after.
                    let is_carried = allocation.is_carried
                        && !self.counted.get(&key.0).is_some_and(|times| times.contains(&time_ns));
                    TimedRecord::Allocation(AllocationAt {
                        thread,
                        stack,
                        tags,
                        time_ns,
                        is_carried,
                        ..allocation
                    })
                }
                TimedRecord::Free(free) => {
                    let Some((_, block)) = live.remove(&free.block) else { return };
                    TimedRecord::Free(FreeAt { block, time_ns })
                }
            };
            self.steps.encode(&entry, &mut self.out);
        })?;
        let times = moved(contents.start.heap_since_ns.max(contents.start.time_ns))..moved(contents.end_ns);
        self.counted.extend(holders.into_iter().map(|holder| (holder, times.clone())));
        live.into_values().for_each(|(key, block)| self.left_live.entry(key).or_default().push(block));
        Ok(())
    }

    /// A process ends with its last recording, or its blocks would add to a later one's peak.
    pub fn finish(mut self, end_ns: u64) -> Out {
        let ended = self.last_seen.into_iter().filter(|&(_, time_ns)| time_ns < end_ns);
        ended.for_each(|(process, time_ns)| self.out.put(&ProcessEnd { process, time_ns }));
        self.out
    }
}
