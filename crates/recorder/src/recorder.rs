//! Turning what processes say into records.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_format::records::{self, Code, CodeEnd, Counters, Definition, End, Start};
use tickscope_format::{AllocationAt, ChunkWriter, DeltaCoder, FreeAt, SampleAt, SwitchAt, TimedRecord};
use tickscope_symbols::{Answer, Request};
use tickscope_wire::event::{Frame, Free, Switch, Tags, ThreadKey};
use tickscope_wire::{Counter, Obstacle};

use super::histogram::Histogram;
use super::modules::{AddressSpace, Modules};
use super::names::{Names, Unsymbolized};
use super::stacks::{LastStack, Stacks};
use super::{Allocation, Fact, SampleHeader, Update};
use crate::catalog::{PlacedCode, Use};

/// Past this, what a runtime has named is forgotten here, and written again if it is used again.
const MAX_REMEMBERED: usize = 1 << 18;
/// Past this many, programs that go unsampled are counted without their names.
const MAX_UNSAMPLED_NAMES: usize = 64;

/// It stays the same from one recording to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessId(u64);

impl ProcessId {
    pub fn unused() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

pub struct Recorder<W> {
    out: ChunkWriter<W>,
    processes: FxHashMap<ProcessId, Process>,
    modules: Modules,
    names: Names,
    made: Made,
    new_nodes: records::Stack,
    steps: DeltaCoder,
    counters: [u64; Counter::ALL.len()],
    handler_costs: Histogram,
    unsampled_programs: BTreeMap<(String, String), u64>,
    written_counters: Counters,
}

/// How many there are of the things that are numbered.
#[derive(Default)]
struct Made {
    processes: u32,
    threads: u32,
    nodes: u32,
    tags: u32,
    code: u32,
}

#[derive(Default)]
struct Process {
    /// No other, in any recorder, has the same.
    serial: u64,
    number: u32,
    threads: FxHashMap<ThreadKey, Thread>,
    stacks: Stacks,
    space: AddressSpace,
    tags: FxHashMap<Tags, u32>,
    /// Whether it is code, and its serial or id.
    written: FxHashSet<(bool, u64)>,
    /// Code whose end has not been written, by its serial, with its number.
    open_code: BTreeMap<u64, (u32, Arc<PlacedCode>)>,
    /// The number in the recording and the time of each live block, by its id.
    blocks: FxHashMap<u64, (u64, u64)>,
    last_heap_event_ns: u64,
}

#[derive(Default)]
struct Thread {
    /// It has a record only from its first sample.
    number: Option<u32>,
    name: String,
    last_stack: LastStack,
}

fn next(count: &mut u32) -> u32 {
    std::mem::replace(count, *count + 1)
}

impl Process {
    /// Whether it has yet to be written. From now on it counts as written.
    #[inline]
    fn is_new(&mut self, placed: &PlacedCode) -> bool {
        placed.written_by.load(Relaxed) != self.serial && {
            placed.written_by.store(self.serial, Relaxed);
            self.written.insert((true, placed.serial)) && !self.open_code.contains_key(&placed.serial)
        }
    }

    fn close_ended_code(&mut self, out: &mut ChunkWriter<impl Write>) {
        self.open_code.retain(|_, &mut (code, ref placed)| {
            let ended = placed.ended.get();
            ended.map(|&(time_ns, collected)| out.put(&CodeEnd { code, time_ns, collected })).is_none()
        });
    }
}

impl Thread {
    #[inline]
    fn number(
        &mut self,
        process: u32,
        key: ThreadKey,
        made: &mut Made,
        out: &mut ChunkWriter<impl Write>,
    ) -> u32 {
        *self.number.get_or_insert_with(|| {
            out.put(&records::Thread { process, tid: key.tid, name: self.name.clone() });
            next(&mut made.threads)
        })
    }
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
            made: Made::default(),
            new_nodes: records::Stack::default(),
            steps: DeltaCoder::default(),
            counters: [0; Counter::ALL.len()],
            handler_costs: Histogram::default(),
            unsampled_programs: BTreeMap::new(),
            written_counters: Counters::default(),
        }
    }

    pub fn add_process(&mut self, pid: u32, time_ns: u64, name: String) -> ProcessId {
        let id = ProcessId::unused();
        self.add_process_as(id, &records::Process { pid, time_ns, name });
        id
    }

    pub fn add_process_as(&mut self, id: ProcessId, record: &records::Process) {
        self.out.put(record);
        let (ProcessId(serial), number) = (ProcessId::unused(), next(&mut self.made.processes));
        self.processes.insert(id, Process { serial, number, ..Process::default() });
    }

    /// For a process that has exited or run another program, and was last known to be there at `time_ns`.
    pub fn end_process(&mut self, id: ProcessId, time_ns: u64) {
        if let Some(process) = self.processes.get(&id).filter(|process| !process.blocks.is_empty()) {
            self.out.put(&records::ProcessEnd {
                process: process.number,
                time_ns: time_ns.max(process.last_heap_event_ns),
            });
        }
    }

    /// Frees what is kept about a process that will say no more.
    pub fn forget_process(&mut self, id: ProcessId) {
        self.processes.remove(&id).iter_mut().for_each(|process| process.close_ended_code(&mut self.out));
    }

    pub fn forget_thread(&mut self, id: ProcessId, key: ThreadKey) {
        if let Some(process) = self.processes.get_mut(&id) {
            process.threads.remove(&key);
        }
    }

    #[inline]
    pub fn apply(&mut self, id: ProcessId, update: &Update<'_>) {
        match update {
            Update::Sample(tick, frames, uses) => self.add_sample(id, tick, frames, uses),
            Update::Switch(switch, uses) => self.add_switch(id, switch, uses),
            Update::Allocation(allocation, frames, uses) => self.add_allocation(id, allocation, frames, uses),
            &Update::Free(free) => self.add_free(id, free),
            &Update::StillLive(live, time_ns) => {
                let blocks = self.processes.get(&id).into_iter().flat_map(|process| process.blocks.keys());
                let gone: Vec<u64> = blocks.copied().filter(|block| !live.contains(block)).collect();
                gone.into_iter()
                    .for_each(|block| self.add_free(id, Free { id: block, time_ns, is_pool_chunk: false }));
            }
            Update::Late(uses) => self.add_uses(id, uses),
            Update::Fact(fact) => self.add_fact(id, fact),
            Update::TimerChoice(_) => {}
            &Update::Count(counter, amount) => self.count(counter, amount),
        }
    }

    #[inline]
    pub fn count(&mut self, counter: Counter, amount: u64) {
        let total = &mut self.counters[counter as usize];
        *total = total.saturating_add(amount);
    }

    pub fn set_counter(&mut self, counter: Counter, total: u64) {
        self.counters[counter as usize] = total;
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        self.counters[counter as usize]
    }

    pub fn add_unsampled_program(&mut self, name: String, obstacle: Obstacle) {
        let mut key = (obstacle.name().to_owned(), name);
        if self.unsampled_programs.len() >= MAX_UNSAMPLED_NAMES && !self.unsampled_programs.contains_key(&key)
        {
            key.1.clear();
        }
        *self.unsampled_programs.entry(key).or_default() += 1;
    }

    /// Writes what is new, and returns the numbers of the thread, the stack and the tags.
    #[inline]
    fn number(
        &mut self,
        id: ProcessId,
        key: ThreadKey,
        tags: Tags,
        frames: &[u64],
        uses: &[Use],
    ) -> Option<[u32; 3]> {
        self.made.nodes.checked_add(frames.len() as u32)?;
        self.add_uses(id, uses);
        let process = self.processes.get_mut(&id)?;
        let thread = process.threads.entry(key).or_default();
        let number = thread.number(process.number, key, &mut self.made, &mut self.out);
        let stack =
            process.stacks.intern(frames, &mut thread.last_stack, &mut self.made.nodes, &mut self.new_nodes);
        if !self.new_nodes.frame_steps.is_empty() {
            self.new_nodes.process = process.number;
            self.out.put(&self.new_nodes);
            let new_frames =
                frames.iter().rev().take(self.new_nodes.frame_steps.len()).map(|&frame| Frame(frame));
            for (depth, frame) in new_frames.enumerate().filter(|(_, frame)| frame.in_module()) {
                self.modules.add_address(&mut process.space, frame.address(), depth == 0);
            }
        }
        let tags = match tags == Tags::default() {
            true => 0,
            false => *process.tags.entry(tags).or_insert_with_key(|tags| {
                self.out.put(&records::Tags {
                    process: process.number,
                    isolate: tags.isolate,
                    state: tags.state_id(),
                    labels: tags.labels,
                    class: tags.class.into(),
                });
                next(&mut self.made.tags) + 1
            }),
        };
        Some([number, stack, tags])
    }

    pub fn add_allocation(&mut self, id: ProcessId, allocation: &Allocation, frames: &[u64], uses: &[Use]) {
        let (Allocation { time_ns, end, block, .. }, (bytes, objects)) = (*allocation, allocation.weights());
        let Some([thread, stack, tags]) = self.number(id, allocation.thread, allocation.tags, frames, uses)
        else {
            self.count(Counter::UnrecordedRingFull, 1);
            return self.count(Counter::UnrecordedBytes, bytes);
        };
        let entry = AllocationAt {
            block: 0,
            thread,
            stack,
            time_ns,
            size: block.size,
            bytes,
            objects,
            end,
            tags,
            is_carried: false,
        };
        self.steps.encode(&TimedRecord::Allocation(entry), &mut self.out);
        if let Some(process) = self.processes.get_mut(&id) {
            process.blocks.insert(block.id, (self.steps.last_block, time_ns));
            process.last_heap_event_ns = process.last_heap_event_ns.max(time_ns);
        }
    }

    pub fn add_free(&mut self, id: ProcessId, Free { id: block, time_ns, is_pool_chunk }: Free) {
        if let Some(process) = self.processes.get_mut(&id)
            && let Some((block, allocated_ns)) = process.blocks.remove(&block)
        {
            if is_pool_chunk {
                return self.out.put(&records::PoolChunk { block });
            }
            let time_ns = time_ns.max(allocated_ns);
            process.last_heap_event_ns = process.last_heap_event_ns.max(time_ns);
            self.steps.encode(&TimedRecord::Free(FreeAt { block, time_ns }), &mut self.out);
        }
    }

    pub fn add_sample(&mut self, id: ProcessId, tick: &SampleHeader, frames: &[u64], uses: &[Use]) {
        let Some([thread, stack, tags]) = self.number(id, tick.thread, tick.tags, frames, uses) else {
            self.count(Counter::LostRingFull, 1);
            return self.count(Counter::LostNs, tick.weight_ns);
        };
        let SampleHeader { time_ns, weight_ns: cpu_ns, wall_ns, source, end, .. } = *tick;
        let sample = SampleAt {
            thread,
            stack,
            time_ns,
            cpu_ns,
            wall_ns,
            count: u64::from(tick.repeats) + 1,
            source,
            end,
            tags,
        };
        self.steps.encode(&TimedRecord::Sample(sample), &mut self.out);
        if tick.cost_ns > 0 {
            self.handler_costs.add(tick.cost_ns);
            self.count(Counter::HandlerNs, tick.cost_ns.into());
            self.count(Counter::RuleLookups, frames.len() as u64);
            self.count(Counter::RuleMisses, tick.rule_misses.into());
        }
    }

    pub fn add_switch(
        &mut self,
        id: ProcessId,
        &Switch { thread: key, time_ns, isolate, entered }: &Switch,
        uses: &[Use],
    ) {
        self.add_uses(id, uses);
        let Some(process) = self.processes.get_mut(&id) else { return };
        let thread = process.threads.entry(key).or_default().number(
            process.number,
            key,
            &mut self.made,
            &mut self.out,
        );
        self.steps
            .encode(&TimedRecord::Switch(SwitchAt { thread, time_ns, isolate, entered }), &mut self.out);
    }

    #[inline]
    fn add_uses(&mut self, id: ProcessId, uses: &[Use]) {
        let Some(process) = self.processes.get_mut(&id).filter(|_| !uses.is_empty()) else { return };
        if process.written.len().max(process.tags.len()) > MAX_REMEMBERED {
            process.written.clear();
            process.tags.clear();
        }
        for used in uses {
            match used {
                Use::Definition(definition) if process.written.insert((false, definition.id)) => {
                    self.out.put(&Definition { process: process.number, ..Definition::clone(definition) });
                }
                Use::Code(placed) if process.is_new(placed) => {
                    let (start, length) =
                        (placed.addresses.start, placed.addresses.end - placed.addresses.start);
                    self.out.put(&Code {
                        process: process.number,
                        time_ns: placed.from_ns,
                        start,
                        length,
                        info: (*placed.info).clone(),
                        targets: placed.targets.get().cloned().unwrap_or_default(),
                    });
                    process.open_code.insert(placed.serial, (next(&mut self.made.code), Arc::clone(placed)));
                }
                _ => {}
            }
        }
    }

    pub fn add_fact(&mut self, id: ProcessId, fact: &Fact) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        match fact {
            Fact::Thread { key, name, .. } => {
                let thread = process.threads.entry(*key).or_default();
                if let Some(number) = thread.number.filter(|_| thread.name != *name) {
                    self.out.put(&records::ThreadName { thread: number, name: name.clone() });
                }
                thread.name.clone_from(name);
            }
            Fact::Load(load, file) => {
                let (module, record) = self.modules.identify(load, file.as_ref());
                record.iter().for_each(|record| self.out.put(record));
                self.out.put(&records::Load {
                    process: process.number,
                    time_ns: load.time_ns,
                    module,
                    bias: load.bias,
                });
                self.modules.add_mapping(&mut process.space, load, module);
            }
            Fact::Unload(unload) => {
                self.out.put(&records::Unload {
                    process: process.number,
                    time_ns: unload.time_ns,
                    start: unload.start,
                });
            }
        }
    }

    /// The names that have come to be needed since the last call.
    pub fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.modules.requests)
    }

    pub fn add_answer(&mut self, answer: Answer) {
        self.names.write(answer, &mut self.out);
    }

    /// Writes the ends of the code that has gone.
    pub fn close_ended_code(&mut self) {
        self.processes.values_mut().for_each(|process| process.close_ended_code(&mut self.out));
    }

    /// Writes those, and the counters if they have changed.
    pub fn catch_up(&mut self) {
        self.close_ended_code();
        self.set_counter(Counter::ModulesWithoutFile, self.modules.without_file());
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

    pub fn file_bytes(&self) -> u64 {
        self.out.file_bytes()
    }

    pub fn record_bytes(&self) -> u64 {
        self.out.record_bytes()
    }

    /// The error after which nothing more has been written.
    pub fn failure(&self) -> Option<&io::Error> {
        self.out.failure()
    }

    pub fn finish(mut self, time_ns: u64) -> io::Result<W> {
        self.catch_up();
        self.out.put(&End { time_ns });
        self.out.finish()
    }
}

impl Recorder<Vec<u8>> {
    /// A copy of the recording so far. Its requests must never have been taken.
    pub fn snapshot(&mut self, time_ns: u64) -> Unsymbolized {
        self.catch_up();
        let (names, requests) = (self.names.clone(), self.modules.requests.clone());
        Unsymbolized { out: self.out.fork(), names, requests, end: End { time_ns } }
    }
}
