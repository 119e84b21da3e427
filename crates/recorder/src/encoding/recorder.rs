//! The recorder, which writes each update as records. A thread, a stack or a piece of code is written at its first use,
//! and later records refer to it by number.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use tickscope_format::records::{self, Counters, End, Start};
use tickscope_format::{
    AllocationAt, ChunkWriter, DeltaCoder, FreeAt, MarkAt, SampleAt, SwitchAt, TimedRecord,
};
use tickscope_symbols::{Answer, Request};
use tickscope_wire::event::{Frame, Free, IsolateSwitch, Mark, Tags, ThreadKey};
use tickscope_wire::{Counter, Obstacle, Wait, WaitState};

use super::histogram::Histogram;
use super::modules::Modules;
use super::names::{Names, Unsymbolized};
use super::process::{Counts, RecordedBlock, RecordedProcess, next_number};
use crate::allocation::Allocation;
use crate::catalog::Reference;
use crate::update::{InterpreterInfo, Metadata, ProcessId, SampleHeader, Update};

/// Past this many, programs that go unsampled are counted without their names.
const MAX_UNSAMPLED_NAMES: usize = 64;

pub struct Recorder<W> {
    out: ChunkWriter<W>,
    processes: FxHashMap<ProcessId, RecordedProcess>,
    modules: Modules,
    names: Names,
    counts: Counts,
    /// Scratch space for the part of a stack that is new.
    new_nodes: records::Stack,
    deltas: DeltaCoder,
    counters: [u64; Counter::ALL.len()],
    handler_costs: Histogram,
    /// By the obstacle's name and the program's.
    unsampled_programs: BTreeMap<(String, String), u64>,
    written_counters: Counters,
}

/// The numbers by which a sample's record refers to others.
struct Numbers {
    thread: u32,
    stack: u32,
    tags: u32,
}

impl<W: Write> Recorder<W> {
    pub fn new(out: W, start: &Start) -> Self {
        let mut out = ChunkWriter::new(out);
        out.put(start);
        out.flush();
        Self {
            out,
            processes: FxHashMap::default(),
            modules: Modules::default(),
            names: Names::default(),
            counts: Counts::default(),
            new_nodes: records::Stack::default(),
            deltas: DeltaCoder::default(),
            counters: [0; Counter::ALL.len()],
            handler_costs: Histogram::default(),
            unsampled_programs: BTreeMap::new(),
            written_counters: Counters::default(),
        }
    }

    #[inline]
    pub fn apply(&mut self, id: ProcessId, update: &Update<'_>) {
        match update {
            Update::ProcessStarted(record) => {
                self.out.put(record);
                self.processes.insert(id, RecordedProcess::new(next_number(&mut self.counts.processes)));
            }
            Update::ProcessEnded(time_ns) => {
                if let Some(time_ns) = *time_ns {
                    self.end_process(id, time_ns);
                }
                if let Some(mut process) = self.processes.remove(&id) {
                    process.close_ended_code(&mut self.out);
                }
            }
            Update::Metadata(metadata) => self.add_metadata(id, metadata),
            Update::ThreadsEnded(threads) => {
                let Some(process) = self.processes.get_mut(&id) else { return };
                for thread in *threads {
                    process.threads.remove(thread);
                }
            }
            Update::Sample(sample, frames, references) => self.add_sample(id, sample, frames, references),
            Update::Switch(switch, references) => self.add_switch(id, switch, references),
            Update::Mark(mark, references) => self.add_mark(id, mark, references),
            Update::Allocation(block, frames, references) => {
                self.add_allocation(id, block, frames, references)
            }
            Update::Free(free) => self.add_free(id, *free),
            // A pipeline turns this into frees.
            Update::StillLive(..) => {}
            Update::Resident(resident) => {
                if let Some(process) = self.processes.get(&id) {
                    self.out.put(&records::Resident { process: process.number, ..*resident });
                }
            }
            Update::LateCode(code) => {
                if let Some(process) = self.processes.get_mut(&id) {
                    process.write_references(code, &mut self.counts, &mut self.out);
                }
            }
            Update::Unsampled(name, obstacle) => self.add_unsampled_program(name, *obstacle),
            Update::Count(counter, amount) => self.count(*counter, *amount),
        }
    }

    pub fn add_process(&mut self, pid: u32, time_ns: u64, name: String) -> ProcessId {
        let id = ProcessId::unused();
        self.apply(id, &Update::ProcessStarted(records::Process { pid, time_ns, name }));
        id
    }

    /// The end of a process is written only if it takes live blocks with it.
    pub fn end_process(&mut self, id: ProcessId, time_ns: u64) {
        if let Some(process) = self.processes.get(&id)
            && !process.blocks.is_empty()
        {
            let time_ns = time_ns.max(process.last_heap_event_ns);
            self.out.put(&records::ProcessEnd { process: process.number, time_ns });
        }
    }

    #[inline]
    fn count(&mut self, counter: Counter, amount: u64) {
        let total = &mut self.counters[counter as usize];
        *total = total.saturating_add(amount);
    }

    pub fn set_counter(&mut self, counter: Counter, total: u64) {
        self.counters[counter as usize] = total;
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        self.counters[counter as usize]
    }

    fn add_unsampled_program(&mut self, name: &str, obstacle: Obstacle) {
        let mut key = (obstacle.name().to_owned(), name.to_owned());
        if self.unsampled_programs.len() >= MAX_UNSAMPLED_NAMES && !self.unsampled_programs.contains_key(&key)
        {
            key.1.clear();
        }
        *self.unsampled_programs.entry(key).or_default() += 1;
    }

    /// Writes what a sample or an allocation refers to, as far as that is new. `None` if the process is unknown, or if the
    /// recording has run out of numbers for stacks.
    #[inline]
    fn intern(
        &mut self,
        id: ProcessId,
        key: ThreadKey,
        tags: (Tags, Wait),
        frames: &[u64],
        references: &[Reference],
    ) -> Option<Numbers> {
        self.counts.nodes.checked_add(frames.len() as u32)?;
        let process = self.processes.get_mut(&id)?;
        process.write_references(references, &mut self.counts, &mut self.out);
        process.write_anchors(&mut self.modules, &mut self.out);
        let thread = process.threads.entry(key).or_default();
        let thread_number = thread.number(process.number, key, &mut self.counts, &mut self.out);
        let stack = process.stacks.intern(
            frames,
            &mut thread.last_stack,
            &mut self.counts.nodes,
            &mut self.new_nodes,
        );
        let new_frames = self.new_nodes.frame_steps.len();
        if new_frames > 0 {
            self.new_nodes.process = process.number;
            self.out.put(&self.new_nodes);
            for (depth, &frame) in frames.iter().rev().take(new_frames).enumerate() {
                if Frame(frame).in_module() {
                    self.modules.add_address(&mut process.space, Frame(frame).address(), depth == 0);
                }
            }
        }
        let tags = process.tags_number(tags, &mut self.counts, &mut self.out);
        Some(Numbers { thread: thread_number, stack, tags })
    }

    pub fn add_sample(
        &mut self,
        id: ProcessId,
        sample: &SampleHeader,
        frames: &[u64],
        references: &[Reference],
    ) {
        let Some(Numbers { thread, stack, tags }) =
            self.intern(id, sample.thread, (sample.tags, sample.wait), frames, references)
        else {
            self.count(Counter::LostRingFull, 1);
            self.count(Counter::LostNs, sample.weight_ns);
            return;
        };
        let SampleHeader { time_ns, weight_ns: cpu_ns, wall_ns, source, end, .. } = *sample;
        let count = u64::from(sample.repeats) + 1;
        let (wall_ns, blame_ns) =
            if sample.wait.state == WaitState::Holding { (0, wall_ns) } else { (wall_ns, 0) };
        let record = SampleAt { thread, stack, time_ns, cpu_ns, wall_ns, blame_ns, count, source, end, tags };
        match sample.event {
            0 => self.deltas.encode(&TimedRecord::Sample(record), &mut self.out),
            event => self.deltas.encode_event(event, &record, &mut self.out),
        }
        if sample.cost_ns > 0 {
            self.handler_costs.add(sample.cost_ns);
            self.count(Counter::HandlerNs, sample.cost_ns.into());
            self.count(Counter::RuleLookups, frames.len() as u64);
            self.count(Counter::RuleMisses, sample.rule_misses.into());
        }
    }

    pub fn add_allocation(
        &mut self,
        id: ProcessId,
        allocation: &Allocation,
        frames: &[u64],
        references: &[Reference],
    ) {
        let Allocation { thread, time_ns, tags, end, block, is_carried } = *allocation;
        let (bytes, objects) = allocation.weights();
        let Some(Numbers { thread, stack, tags }) =
            self.intern(id, thread, (tags, Wait::default()), frames, references)
        else {
            self.count(Counter::UnrecordedRingFull, 1);
            self.count(Counter::UnrecordedBytes, bytes);
            return;
        };
        let size = block.size;
        let record = AllocationAt {
            block: 0,
            thread,
            stack,
            time_ns,
            size,
            bytes,
            objects,
            end,
            tags,
            is_carried,
            kind: block.kind,
        };
        self.deltas.encode(&TimedRecord::Allocation(record), &mut self.out);
        if let Some(process) = self.processes.get_mut(&id) {
            process
                .blocks
                .insert(block.id, RecordedBlock { number: self.deltas.last_block, allocated_ns: time_ns });
            process.last_heap_event_ns = process.last_heap_event_ns.max(time_ns);
        }
    }

    pub fn add_free(&mut self, id: ProcessId, free: Free) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        let Some(block) = process.blocks.remove(&free.id) else { return };
        if free.is_pool_chunk {
            self.out.put(&records::PoolChunk { block: block.number });
            return;
        }
        let time_ns = free.time_ns.max(block.allocated_ns);
        process.last_heap_event_ns = process.last_heap_event_ns.max(time_ns);
        self.deltas.encode(&TimedRecord::Free(FreeAt { block: block.number, time_ns }), &mut self.out);
    }

    pub(crate) fn live_blocks(&self, id: ProcessId) -> Vec<u64> {
        self.processes.get(&id).map_or(Vec::new(), |process| process.blocks.keys().copied().collect())
    }

    /// Like [`Self::intern`], for what has no stack. Returns the thread's number.
    fn intern_thread(&mut self, id: ProcessId, key: ThreadKey, references: &[Reference]) -> Option<u32> {
        let process = self.processes.get_mut(&id)?;
        process.write_references(references, &mut self.counts, &mut self.out);
        Some(process.threads.entry(key).or_default().number(
            process.number,
            key,
            &mut self.counts,
            &mut self.out,
        ))
    }

    pub fn add_switch(&mut self, id: ProcessId, switch: &IsolateSwitch, references: &[Reference]) {
        let IsolateSwitch { thread, time_ns, isolate, entered } = *switch;
        let Some(thread) = self.intern_thread(id, thread, references) else { return };
        self.deltas
            .encode(&TimedRecord::Switch(SwitchAt { thread, time_ns, isolate, entered }), &mut self.out);
    }

    pub fn add_mark(&mut self, id: ProcessId, mark: &Mark, references: &[Reference]) {
        let Mark { thread, time_ns, isolate, name, kind, value } = *mark;
        let Some(thread) = self.intern_thread(id, thread, references) else { return };
        self.deltas.encode(
            &TimedRecord::Mark(MarkAt { thread, time_ns, isolate, name, kind, value }),
            &mut self.out,
        );
    }

    pub fn add_metadata(&mut self, id: ProcessId, metadata: &Metadata) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        match metadata {
            Metadata::Thread { key, name } => {
                let thread = process.threads.entry(*key).or_default();
                if let Some(number) = thread.number
                    && thread.name != *name
                {
                    self.out.put(&records::ThreadName { thread: number, name: name.clone() });
                }
                thread.name.clone_from(name);
            }
            Metadata::Title(title) => {
                self.out.put(&records::Title { process: process.number, title: title.clone() });
            }
            Metadata::Load(load, file) => {
                let (module, new_record) = self.modules.identify(load, file.as_ref());
                if let Some(record) = new_record {
                    self.out.put(&record);
                }
                self.out.put(&records::Load {
                    process: process.number,
                    time_ns: load.time_ns,
                    module,
                    bias: load.bias,
                });
                self.modules.add_mapping(&mut process.space, load, module);
            }
            Metadata::Unload(unload) => {
                self.out.put(&records::Unload {
                    process: process.number,
                    time_ns: unload.time_ns,
                    start: unload.start,
                });
            }
            Metadata::ManagedHeap { runtime, refusal } => self.out.put(&records::ManagedHeap {
                process: process.number,
                runtime: runtime.clone(),
                refusal: refusal.clone(),
            }),
            Metadata::Interpreter(interpreter) => {
                let InterpreterInfo { address, name, version, refusal } = interpreter.clone();
                self.out.put(&records::Interpreter {
                    process: process.number,
                    address,
                    name,
                    version,
                    refusal,
                });
            }
        }
    }

    /// The names that have come to be needed since the last call.
    pub(crate) fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.modules.requests)
    }

    pub fn add_answer(&mut self, answer: Answer) {
        self.names.write(answer, &mut self.out);
    }

    /// Writes the ends of the code that has gone, and lets go of that code.
    pub(crate) fn close_ended_code(&mut self) {
        for process in self.processes.values_mut() {
            process.close_ended_code(&mut self.out);
        }
    }

    /// Writes the counters if they have changed, and the ends of the code that has gone.
    pub fn write_counters(&mut self) {
        self.close_ended_code();
        self.set_counter(Counter::ModulesWithoutFile, self.modules.count_without_file());
        let in_use = Counter::ALL.iter().zip(self.counters).filter(|&(_, total)| total > 0);
        let by_name = in_use.map(|(counter, total)| (counter.name().to_owned(), total)).collect();
        let unsampled_programs = self.unsampled_programs.clone().into_iter().collect();
        let counters = Counters { by_name, handler_costs: self.handler_costs.buckets(), unsampled_programs };
        if counters != self.written_counters {
            self.out.put(&counters);
            self.written_counters = counters;
        }
    }

    pub fn flush(&mut self) {
        self.out.flush();
    }

    /// The size of what has been written, once compressed.
    pub fn file_bytes(&self) -> u64 {
        self.out.file_bytes()
    }

    /// The size of the records, before they are compressed.
    pub fn record_bytes(&self) -> u64 {
        self.out.record_bytes()
    }

    /// The error after which nothing more has been written.
    pub fn failure(&self) -> Option<&io::Error> {
        self.out.failure()
    }

    pub fn finish(mut self, time_ns: u64) -> io::Result<W> {
        self.write_counters();
        self.out.put(&End { time_ns });
        self.out.finish()
    }
}

impl Recorder<Vec<u8>> {
    /// A copy of the recording so far. Its requests must never have been taken.
    pub(crate) fn snapshot(&mut self, time_ns: u64) -> Unsymbolized {
        self.write_counters();
        Unsymbolized {
            out: self.out.fork(),
            names: self.names.clone(),
            requests: self.modules.requests.clone(),
            end: End { time_ns },
        }
    }
}
