//! Copies one recording after another into a merged one, with new numbers and times.

use std::hash::Hash;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::chunks::ChunkWriter;
use crate::contents::Contents;
use crate::error::ReadError;
use crate::reader::Recording;
use crate::records::*;
use crate::timed::{AllocationAt, DeltaCoder, FreeAt, MarkAt, SampleAt, SwitchAt, TimedRecord};

type Out = ChunkWriter<Vec<u8>>;

/// What to do with recordings that are pieces of one run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runs {
    /// Their processes, threads and live blocks become the same ones again.
    Join,
    /// Each recording's processes come after those of the one before.
    KeepApart,
}

/// Writes each distinct record once for each run, and numbers the records in that order.
#[derive(Default)]
struct Interner<T>(FxHashMap<(u64, T), u32>);

impl<T: Record + Hash + Eq> Interner<T> {
    fn number(&mut self, run: u64, record: T, out: &mut Out) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry((run, record)).or_insert_with_key(|(_, record)| {
            out.put(record);
            next
        })
    }
}

/// How many records of each kind the earlier parts have written. These kinds are appended, and never shared.
#[derive(Clone, Copy, Default)]
struct Written {
    texts: u32,
    stacks: u32,
    tags: u32,
    code: u32,
}

/// The isolate that a block belongs to, with its process's number in the merged recording.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Owner {
    process: u32,
    isolate: u64,
}

/// Identifies a block across the pieces of a run, each of which gives it another number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BlockKey {
    owner: Owner,
    time_ns: u64,
    size: u64,
}

/// Translates one part's times and numbers into those of the merged recording.
struct Translation<'a> {
    contents: &'a Contents,
    begins_ns: u64,
    processes: Vec<u32>,
    threads: Vec<u32>,
    modules: Vec<u32>,
    earlier: Written,
}

impl Translation<'_> {
    fn time(&self, time_ns: u64) -> u64 {
        self.begins_ns.saturating_add(time_ns).saturating_sub(self.contents.start.time_ns)
    }

    /// Definitions and tags can name a process that does not exist.
    fn process(&self, number: u32) -> u32 {
        self.processes.get(number as usize).copied().unwrap_or(u32::MAX)
    }

    fn text(&self, number: u32) -> u32 {
        after(self.earlier.texts, number)
    }

    fn stack(&self, number: u32) -> u32 {
        after(self.earlier.stacks, number)
    }

    fn tags(&self, number: u32) -> u32 {
        after(self.earlier.tags, number)
    }

    fn owner(&self, thread: u32, tags: u32) -> Owner {
        let process = self.process(self.contents.threads[thread as usize].process);
        Owner { process, isolate: self.contents.tags[tags as usize].isolate }
    }

    fn block_key(&self, block: &AllocationAt) -> BlockKey {
        BlockKey {
            owner: self.owner(block.thread, block.tags),
            time_ns: self.time(block.time_ns),
            size: block.size,
        }
    }
}

/// Renumbers something that counts from 1, with 0 for none.
fn after(earlier: u32, number: u32) -> u32 {
    if number == 0 { 0 } else { earlier + number }
}

pub(super) struct Merger {
    out: Out,
    start: Start,
    runs: Runs,
    coder: DeltaCoder,
    processes: Interner<Process>,
    threads: Interner<Thread>,
    modules: Interner<Module>,
    interpreters: Interner<Interpreter>,
    /// For each process, when it ended or was last recorded.
    last_seen: FxHashMap<u32, u64>,
    /// The numbers of the blocks that earlier parts never freed.
    left_live: FxHashMap<BlockKey, Vec<u64>>,
    /// For each owner, the times at which the last part that had it counted allocations.
    counted: FxHashMap<Owner, Range<u64>>,
    part_count: u64,
    written: Written,
}

impl Merger {
    pub fn new(start: Start, runs: Runs) -> Self {
        let mut out = ChunkWriter::new(Vec::new());
        out.put(&start);
        Self {
            out,
            start,
            runs,
            coder: DeltaCoder::default(),
            processes: Interner::default(),
            threads: Interner::default(),
            modules: Interner::default(),
            interpreters: Interner::default(),
            last_seen: FxHashMap::default(),
            left_live: FxHashMap::default(),
            counted: FxHashMap::default(),
            part_count: 0,
            written: Written::default(),
        }
    }

    /// Copies a part, moved in time so that it begins at `begins_ns`.
    pub fn add(&mut self, part: &Recording, begins_ns: u64) -> Result<(), ReadError> {
        let contents = &part.contents;
        self.part_count += 1;
        let new = self.intern(contents, begins_ns);
        copy_process_records(contents, &new, &mut self.out);
        copy_module_records(contents, &new, &mut self.out);
        self.copy_timed(part, &new)?;

        for &process in &new.processes {
            self.last_seen.insert(process, new.time(contents.end_ns));
        }
        for end in &contents.process_ends {
            self.last_seen.insert(new.process(end.process), new.time(end.time_ns));
        }
        self.written.texts += contents.texts.len() as u32 - 1;
        self.written.stacks += contents.stacks.len() as u32 - 1;
        self.written.tags += contents.tags.len() as u32 - 1;
        self.written.code += contents.code.len() as u32;
        Ok(())
    }

    /// Writes those of a part's processes, threads, modules and interpreters that no earlier part had.
    fn intern<'a>(&mut self, contents: &'a Contents, begins_ns: u64) -> Translation<'a> {
        let mut new = Translation {
            contents,
            begins_ns,
            processes: Vec::new(),
            threads: Vec::new(),
            modules: Vec::new(),
            earlier: self.written,
        };
        let run = match self.runs {
            Runs::Join => contents.start.run_id(),
            Runs::KeepApart => self.part_count,
        };
        // A recording's own processes stay apart, however alike they are.
        let mut repeats = FxHashMap::<&Process, u64>::default();
        for process in &contents.processes {
            let repeat = *repeats.entry(process).and_modify(|count| *count += 1).or_default();
            let process = Process { time_ns: new.time(process.time_ns), ..process.clone() };
            new.processes.push(self.processes.number(run ^ repeat << 32, process, &mut self.out));
        }
        for thread in &contents.threads {
            let thread = Thread { process: new.process(thread.process), ..thread.clone() };
            new.threads.push(self.threads.number(run, thread, &mut self.out));
        }
        for module in &contents.modules {
            // Runs share a module only by its build id. Without one, two files of one name may differ.
            let run = if module.build_id.is_empty() || self.runs == Runs::KeepApart { run } else { 0 };
            new.modules.push(self.modules.number(run, module.clone(), &mut self.out));
        }
        for interpreter in &contents.interpreters {
            let interpreter =
                Interpreter { process: new.process(interpreter.process), ..interpreter.clone() };
            self.interpreters.number(run, interpreter, &mut self.out);
        }
        new
    }

    /// Frees the blocks that an earlier piece left live and this part does not begin with: they were freed between the two.
    /// Returns the owners that the part has.
    fn free_between_pieces(
        &mut self,
        part: &Recording,
        new: &Translation<'_>,
    ) -> Result<FxHashSet<Owner>, ReadError> {
        let mut owners = FxHashSet::default();
        let mut carried = FxHashSet::default();
        part.for_each_timed(&mut |_| {}, |record| match record {
            TimedRecord::Sample(sample) => _ = owners.insert(new.owner(sample.thread, sample.tags)),
            TimedRecord::Allocation(block) => {
                owners.insert(new.owner(block.thread, block.tags));
                if block.is_carried {
                    carried.insert(new.block_key(block));
                }
            }
            TimedRecord::Switch(_) | TimedRecord::Mark(_) | TimedRecord::Free(_) => {}
        })?;
        let time_ns = new.time(part.contents.start.time_ns);
        let is_gone = |key: &BlockKey| {
            owners.contains(&key.owner)
                && !carried.contains(key)
                && self.counted.get(&key.owner).is_some_and(|times| times.end <= time_ns)
        };
        for block in self.left_live.extract_if(|key, _| is_gone(key)).flat_map(|(_, blocks)| blocks) {
            self.coder.encode(&TimedRecord::Free(FreeAt { block, time_ns }), &mut self.out);
        }
        Ok(owners)
    }

    fn copy_timed(&mut self, part: &Recording, new: &Translation<'_>) -> Result<(), ReadError> {
        let owners = self.free_between_pieces(part, new)?;
        // The key and the new number of each live block, by its number in the part.
        let mut live = FxHashMap::default();
        part.for_each_timed(&mut |_| {}, |record| {
            let time_ns = new.time(record.time_ns());
            let record = match *record {
                TimedRecord::Sample(sample) => {
                    let is_asleep = sample.wall_ns > 0 && sample.cpu_ns == 0;
                    let is_unwanted =
                        (is_asleep && !self.start.wall_clock) || (sample.blame_ns > 0 && !self.start.locks);
                    if !self.start.samples_time() || is_unwanted {
                        return;
                    }
                    TimedRecord::Sample(SampleAt {
                        thread: new.threads[sample.thread as usize],
                        stack: new.stack(sample.stack),
                        tags: new.tags(sample.tags),
                        time_ns,
                        wall_ns: if self.start.wall_clock { sample.wall_ns } else { 0 },
                        count: if self.start.wall_clock { sample.count } else { 1 },
                        ..sample
                    })
                }
                TimedRecord::Mark(mark) => {
                    TimedRecord::Mark(MarkAt { thread: new.threads[mark.thread as usize], time_ns, ..mark })
                }
                TimedRecord::Switch(switch) => {
                    let thread = new.threads[switch.thread as usize];
                    TimedRecord::Switch(SwitchAt { thread, time_ns, ..switch })
                }
                TimedRecord::Allocation(_) if !self.start.samples_heap() => return,
                TimedRecord::Allocation(allocation) => {
                    let key = new.block_key(&allocation);
                    if allocation.is_carried
                        && let Some(block) = self.left_live.get_mut(&key).and_then(Vec::pop)
                    {
                        live.insert(allocation.block, (key, block));
                        return;
                    }
                    live.insert(allocation.block, (key, self.coder.last_block + 1));
                    // A block that was allocated just before its piece began can have reached the collector just after.
                    let is_carried = allocation.is_carried
                        && !self.counted.get(&key.owner).is_some_and(|times| times.contains(&time_ns));
                    TimedRecord::Allocation(AllocationAt {
                        thread: new.threads[allocation.thread as usize],
                        stack: new.stack(allocation.stack),
                        tags: new.tags(allocation.tags),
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
            self.coder.encode(&record, &mut self.out);
        })?;
        let Contents { start, end_ns, .. } = &part.contents;
        let times = new.time(start.heap_since_ns.max(start.time_ns))..new.time(*end_ns);
        self.counted.extend(owners.into_iter().map(|owner| (owner, times.clone())));
        for (key, block) in live.into_values() {
            self.left_live.entry(key).or_default().push(block);
        }
        Ok(())
    }

    /// Ends each process with its last recording, or its blocks would add to a later one's peak.
    pub fn finish(mut self, end_ns: u64) -> Out {
        for (process, time_ns) in self.last_seen {
            if time_ns < end_ns {
                self.out.put(&ProcessEnd { process, time_ns });
            }
        }
        self.out
    }
}

/// Copies the records that belong to a process: its loads, stacks, definitions, source files, tags and generated code.
fn copy_process_records(contents: &Contents, new: &Translation<'_>, out: &mut Out) {
    for load in &contents.loads {
        let module = new.modules[load.module as usize];
        out.put(&Load {
            process: new.process(load.process),
            time_ns: new.time(load.time_ns),
            module,
            ..*load
        });
    }
    for unload in &contents.unloads {
        out.put(&Unload {
            process: new.process(unload.process),
            time_ns: new.time(unload.time_ns),
            ..*unload
        });
    }
    for &(process, address) in &contents.anchors {
        out.put(&Anchor { process: new.process(process), address });
    }
    for title in contents.titles.values() {
        out.put(&Title { process: new.process(title.process), ..title.clone() });
    }
    for heap in contents.managed_heaps.values() {
        out.put(&ManagedHeap { process: new.process(heap.process), ..heap.clone() });
    }
    for resident in &contents.residents {
        out.put(&Resident {
            process: new.process(resident.process),
            time_ns: new.time(resident.time_ns),
            ..*resident
        });
    }
    for node in &contents.stacks[1..] {
        let step = node.frame.0.wrapping_sub(contents.stacks[node.parent as usize].frame.0) as i64;
        let parent = new.stack(node.parent);
        out.put(&Stack { process: new.process(node.process), parent, frame_steps: vec![step] });
    }
    for definition in contents.definitions.values() {
        out.put(&Definition { process: new.process(definition.process), ..definition.clone() });
    }
    for lines in contents.code_lines.values() {
        out.put(&CodeLines { process: new.process(lines.process), ..lines.clone() });
    }
    for file in contents.source_files.values() {
        out.put(file);
    }
    for tags in &contents.tags[1..] {
        out.put(&Tags { process: new.process(tags.process), ..*tags });
    }
    for (number, (code, end)) in (new.earlier.code..).zip(&contents.code) {
        let mut code = code.clone();
        code.process = new.process(code.process);
        code.time_ns = new.time(code.time_ns);
        if code.info.announced_ns != 0 {
            code.info.announced_ns = new.time(code.info.announced_ns);
        }
        out.put(&code);
        if let Some(end) = end {
            out.put(&CodeEnd { code: number, time_ns: new.time(end.time_ns), ..*end });
        }
    }
}

/// Copies the records that belong to a module, and their texts.
fn copy_module_records(contents: &Contents, new: &Translation<'_>, out: &mut Out) {
    for text in &contents.texts[1..] {
        out.put(&Text { text: text.clone() });
    }
    for symbol in contents.symbols.values() {
        let [name, linkage_name] = [symbol.name, symbol.linkage_name].map(|text| new.text(text));
        out.put(&Symbol { module: new.modules[symbol.module as usize], name, linkage_name, ..*symbol });
    }
    for body in contents.bodies.values() {
        let Some(&module) = new.modules.get(body.module as usize) else { continue };
        let targets = body.targets.iter().map(|&(address, name)| (address, new.text(name))).collect();
        out.put(&Body { module, start: body.start, bytes: body.bytes.clone(), targets });
    }
    for (&(module, address), lines) in &contents.lines {
        let Some(&module) = new.modules.get(module as usize) else { continue };
        let renumbered = |at: &Line| Line { name: new.text(at.name), file: new.text(at.file), line: at.line };
        out.put(&Lines { module, address, lines: lines.iter().map(renumbered).collect() });
    }
}
