//! Turning what processes say into records.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use tickscope_wire::Counter;
use tickscope_wire::event::{Frame, ThreadKey};

use super::histogram::Histogram;
use super::modules::{AddressSpace, Modules, Request};
use super::stacks::{LastStack, Stacks};
use super::{Fact, Tick, Update};
use crate::recording::ChunkWriter;
use crate::recording::records::{self, Counters, Line, Lines, Start, Symbol, Text};
use crate::symbols::Answer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessId(u32);

pub struct Recorder<W> {
    out: ChunkWriter<W>,
    processes: FxHashMap<ProcessId, Process>,
    modules: Modules,
    texts: FxHashMap<String, u32>,
    made: Made,
    new_nodes: records::Stack,
    last_time_ns: u64,
    last_weight_ns: u64,
    counters: [u64; Counter::ALL.len()],
    handler_costs: Histogram,
    written_counters: Counters,
}

/// How many there are of the things that are numbered.
#[derive(Default)]
struct Made {
    processes: u32,
    threads: u32,
    nodes: u32,
}

#[derive(Default)]
struct Process {
    pid: u32,
    threads: FxHashMap<ThreadKey, Thread>,
    stacks: Stacks,
    space: AddressSpace,
}

#[derive(Default)]
struct Thread {
    /// It has a record only from its first sample.
    number: Option<u32>,
    name: String,
    last_stack: LastStack,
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
            texts: [(String::new(), 0)].into_iter().collect(),
            made: Made::default(),
            new_nodes: records::Stack::default(),
            last_time_ns: 0,
            last_weight_ns: 0,
            counters: [0; Counter::ALL.len()],
            handler_costs: Histogram::default(),
            written_counters: Counters::default(),
        }
    }

    pub fn add_process(&mut self, pid: u32, time_ns: u64, name: String) -> ProcessId {
        let id = ProcessId(self.made.processes);
        self.made.processes += 1;
        self.out.put(&records::Process { pid, time_ns, name });
        self.processes.insert(id, Process { pid, ..Process::default() });
        id
    }

    /// Frees what is kept about a process that will say no more.
    pub fn forget_process(&mut self, id: ProcessId) {
        self.processes.remove(&id);
    }

    pub fn forget_thread(&mut self, id: ProcessId, key: ThreadKey) {
        if let Some(process) = self.processes.get_mut(&id) {
            process.threads.remove(&key);
        }
    }

    #[inline]
    pub fn apply(&mut self, id: ProcessId, update: &Update<'_>) {
        match update {
            Update::Sample(tick, frames) => self.add_sample(id, tick, frames),
            Update::Fact(fact) => self.add_fact(id, fact),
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

    pub fn add_sample(&mut self, id: ProcessId, tick: &Tick, frames: &[u64]) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        if self.made.nodes.checked_add(frames.len() as u32).is_none() {
            self.count(Counter::LostRingFull, 1);
            return self.count(Counter::LostNs, tick.weight_ns);
        }
        let thread = process.threads.entry(tick.thread).or_default();
        let number = *thread.number.get_or_insert_with(|| {
            self.out.put(&records::Thread { process: id.0, tid: tick.thread.tid, name: thread.name.clone() });
            self.made.threads += 1;
            self.made.threads - 1
        });
        let stack =
            process.stacks.intern(frames, &mut thread.last_stack, &mut self.made.nodes, &mut self.new_nodes);
        if !self.new_nodes.frame_steps.is_empty() {
            self.new_nodes.process = id.0;
            self.out.put(&self.new_nodes);
            let new_frames =
                frames.iter().rev().take(self.new_nodes.frame_steps.len()).map(|&frame| Frame(frame));
            for frame in new_frames.filter(|frame| frame.in_module()) {
                self.modules.add_address(&mut process.space, frame.address());
            }
        }
        let step = |last: &mut u64, value: u64| value.wrapping_sub(std::mem::replace(last, value)) as i64;
        self.out.put(&records::Sample {
            thread: number,
            stack,
            time_step: step(&mut self.last_time_ns, tick.time_ns),
            weight_step: step(&mut self.last_weight_ns, tick.weight_ns),
            flags: tick.source as u8 | (tick.end as u8) << 3,
        });
        self.handler_costs.add(tick.cost_ns);
        self.count(Counter::HandlerNs, tick.cost_ns.into());
        self.count(Counter::RuleLookups, frames.len() as u64);
        self.count(Counter::RuleMisses, tick.rule_misses.into());
    }

    pub fn add_fact(&mut self, id: ProcessId, fact: &Fact) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        match fact {
            Fact::Thread { key, name } => {
                let thread = process.threads.entry(*key).or_default();
                if let Some(number) = thread.number.filter(|_| thread.name != *name) {
                    self.out.put(&records::ThreadName { thread: number, name: name.clone() });
                }
                thread.name.clone_from(name);
            }
            Fact::Load(load) => {
                let (module, record) = self.modules.identify(load, process.pid);
                record.iter().for_each(|record| self.out.put(record));
                self.out.put(&records::Load {
                    process: id.0,
                    time_ns: load.time_ns,
                    module,
                    bias: load.bias,
                });
                self.modules.add_mapping(&mut process.space, load, module);
            }
            Fact::Unload(unload) => {
                self.out.put(&records::Unload {
                    process: id.0,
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
        match answer {
            Answer::Symbol { module, addresses, name, linkage_name } => {
                let (name, linkage_name) = (self.text(name), self.text(linkage_name));
                let (start, length) = (addresses.start, addresses.end - addresses.start);
                self.out.put(&Symbol { module, start, length, name, linkage_name });
            }
            Answer::Lines { module, address, lines } => {
                let lines = lines.into_iter();
                let lines = lines.map(|at| Line {
                    name: self.text(at.name),
                    file: self.text(at.file),
                    line: at.line,
                });
                let record = Lines { module, address, lines: lines.collect() };
                self.out.put(&record);
            }
        }
    }

    fn text(&mut self, text: String) -> u32 {
        let next = self.texts.len() as u32;
        *self.texts.entry(text).or_insert_with_key(|text| {
            self.out.put(&Text { text: text.clone() });
            next
        })
    }

    /// Writes the counters, if they have changed.
    pub fn save_counters(&mut self) {
        self.set_counter(Counter::ModulesWithoutFile, self.modules.without_file());
        let in_use = Counter::ALL.iter().zip(self.counters).filter(|&(_, total)| total > 0);
        let by_name = in_use.map(|(counter, total)| (counter.name().to_owned(), total)).collect();
        let counters = Counters { by_name, handler_costs: self.handler_costs.buckets() };
        if counters != self.written_counters {
            self.out.put(&counters);
            self.written_counters = counters;
        }
    }

    pub fn flush(&mut self) {
        self.out.flush();
    }

    /// The error after which nothing more has been written.
    pub fn failure(&self) -> Option<&io::Error> {
        self.out.failure()
    }

    pub fn finish(mut self, time_ns: u64) -> io::Result<W> {
        self.save_counters();
        self.out.put(&records::End { time_ns });
        self.out.finish()
    }
}
