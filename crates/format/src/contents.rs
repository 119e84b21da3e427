//! Holds and checks all of a recording but its timed records, which are streamed instead.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_wire::WaitState;
use tickscope_wire::event::Frame;

use super::limits::MAX_DEPTH;
use super::records::*;
use super::timed::MarkAt;

/// How a file ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The writer was killed, or is still writing.
    #[default]
    Unfinished,
    /// Nothing from this byte on could be used.
    DamagedAt(u64),
}

/// A node in the tree of stacks. A stack is named by its leaf's node, and the parents are its callers.
#[derive(Clone, Copy, Debug)]
pub struct StackNode {
    pub parent: u32,
    pub process: u32,
    pub frame: Frame,
}

/// The numbers by which these records refer to one another have been checked, and can be used as indexes. The exceptions
/// are the processes of definitions, tags and code's lines, and the modules of bodies and lines.
#[derive(Default)]
pub struct Contents {
    pub start: Start,
    pub end_ns: u64,
    pub ending: Ending,
    pub counters: Counters,
    pub processes: Vec<Process>,
    /// Keyed by process.
    pub titles: BTreeMap<u32, Title>,
    pub threads: Vec<Thread>,
    pub modules: Vec<Module>,
    pub loads: Vec<Load>,
    pub unloads: Vec<Unload>,
    pub interpreters: Vec<Interpreter>,
    /// Keyed by path and problem. Of two texts for one path, the later is kept.
    pub source_files: BTreeMap<(String, String), SourceFile>,
    /// Node 0 stands for the empty stack.
    pub stacks: Vec<StackNode>,
    pub texts: Vec<String>,
    /// Keyed by module and start, like `bodies`.
    pub symbols: BTreeMap<(u32, u64), Symbol>,
    pub bodies: FxHashMap<(u32, u64), Body>,
    /// Keyed by module and address.
    pub lines: FxHashMap<(u32, u64), Vec<Line>>,
    /// Keyed by process and id.
    pub definitions: FxHashMap<(u32, u64), Definition>,
    /// Number 0 stands for no tags.
    pub tags: Vec<Tags>,
    pub code: Vec<(Code, Option<CodeEnd>)>,
    /// The number of the first code with each id, by process and id.
    pub code_by_id: FxHashMap<(u32, u64), u32>,
    /// Keyed by process, the code's id and offset.
    pub code_lines: BTreeMap<(u32, u64, u32), CodeLines>,
    /// The process and the address of each.
    pub anchors: BTreeSet<(u32, u64)>,
    pub sample_count: u64,
    pub mark_count: u64,
    /// The count leaves out the pools' chunks.
    pub allocation_count: u64,
    /// The numbers of the allocations that readers are never shown.
    pub(super) pool_chunks: FxHashSet<u64>,
    pub process_ends: Vec<ProcessEnd>,
    /// Keyed by process and runtime.
    pub managed_heaps: BTreeMap<(u32, String), ManagedHeap>,
    /// In the order of the file.
    pub residents: Vec<Resident>,
}

fn check_index<T>(items: &[T], index: u32) -> Option<()> {
    items.get(index as usize).map(drop)
}

impl Contents {
    pub(super) fn new() -> Self {
        let stacks = vec![StackNode { parent: 0, process: 0, frame: Frame(0) }];
        Self { stacks, texts: vec![String::new()], tags: vec![Tags::default()], ..Self::default() }
    }

    /// Adds a record that is not timed. Returns `None` for one that is malformed or refers to something that is not there.
    #[inline]
    pub(super) fn add(&mut self, tag: u64, body: &[u8]) -> Option<()> {
        match tag {
            Stack::TAG => {
                let Stack { process, mut parent, frame_steps } = Stack::parse(body)?;
                check_index(&self.processes, process)?;
                let above = self.stacks.get(parent as usize)?;
                if parent != 0 && above.process != process {
                    return None;
                }
                let mut frame = above.frame;
                for step in frame_steps {
                    frame = Frame(frame.0.wrapping_add_signed(step));
                    let number = self.stacks.len().try_into().ok()?;
                    self.stacks.push(StackNode { parent, process, frame });
                    parent = number;
                }
            }
            End::TAG => {
                self.end_ns = self.end_ns.max(End::parse(body)?.time_ns);
                self.ending = Ending::Whole;
            }
            Counters::TAG => self.counters = Counters::parse(body)?,
            Process::TAG => self.processes.push(Process::parse(body)?),
            Anchor::TAG => {
                let Anchor { process, address } = Anchor::parse(body)?;
                check_index(&self.processes, process)?;
                self.anchors.insert((process, address));
            }
            Title::TAG => {
                let title = Title::parse(body)?;
                check_index(&self.processes, title.process)?;
                self.titles.insert(title.process, title);
            }
            ProcessEnd::TAG => {
                let end = ProcessEnd::parse(body)?;
                check_index(&self.processes, end.process)?;
                self.process_ends.push(end);
            }
            PoolChunk::TAG => {
                let PoolChunk { block } = PoolChunk::parse(body)?;
                let written = self.allocation_count + self.pool_chunks.len() as u64;
                if !(1..=written).contains(&block) || !self.pool_chunks.insert(block) {
                    return None;
                }
                self.allocation_count -= 1;
            }
            Thread::TAG => {
                let thread = Thread::parse(body)?;
                check_index(&self.processes, thread.process)?;
                self.threads.push(thread);
            }
            ThreadName::TAG => {
                let ThreadName { thread, name } = ThreadName::parse(body)?;
                self.threads.get_mut(thread as usize)?.name = name;
            }
            Module::TAG => self.modules.push(Module::parse(body)?),
            Load::TAG => {
                let load = Load::parse(body)?;
                check_index(&self.processes, load.process)?;
                check_index(&self.modules, load.module)?;
                self.loads.push(load);
            }
            Unload::TAG => {
                let unload = Unload::parse(body)?;
                check_index(&self.processes, unload.process)?;
                self.unloads.push(unload);
            }
            Interpreter::TAG => {
                let interpreter = Interpreter::parse(body)?;
                check_index(&self.processes, interpreter.process)?;
                self.interpreters.push(interpreter);
            }
            ManagedHeap::TAG => {
                let heap = ManagedHeap::parse(body)?;
                check_index(&self.processes, heap.process)?;
                self.managed_heaps.insert((heap.process, heap.runtime.clone()), heap);
            }
            Resident::TAG => {
                let resident = Resident::parse(body)?;
                check_index(&self.processes, resident.process)?;
                self.residents.push(resident);
            }
            SourceFile::TAG => {
                let file = SourceFile::parse(body)?;
                self.source_files.insert((file.path.clone(), file.problem.clone()), file);
            }
            Text::TAG => self.texts.push(Text::parse(body)?.text),
            Symbol::TAG => {
                let symbol = Symbol::parse(body)?;
                check_index(&self.modules, symbol.module)?;
                check_index(&self.texts, symbol.name.max(symbol.linkage_name))?;
                self.symbols.insert((symbol.module, symbol.start), symbol);
            }
            Body::TAG => {
                let body = Body::parse(body)?;
                for &(_, name) in &body.targets {
                    check_index(&self.texts, name)?;
                }
                self.bodies.insert((body.module, body.start), body);
            }
            Lines::TAG => {
                let Lines { module, address, lines } = Lines::parse(body)?;
                for line in &lines {
                    check_index(&self.texts, line.name.max(line.file))?;
                }
                self.lines.insert((module, address), lines);
            }
            Definition::TAG => {
                let definition = Definition::parse(body)?;
                self.definitions.insert((definition.process, definition.id), definition);
            }
            Tags::TAG => self.tags.push(Tags::parse(body)?),
            Code::TAG => {
                let mut code = Code::parse(body)?;
                check_index(&self.processes, code.process)?;
                let (key, next) = ((code.process, code.id), self.code.len() as u32);
                // Each piece of a merged recording repeats the code, and any of them may have its bytes.
                if code.id != 0 && *self.code_by_id.entry(key).or_insert(next) != next {
                    self.add_code_bytes(key, std::mem::take(&mut code.info.bytes));
                }
                self.code.push((code, None));
            }
            CodeLines::TAG => {
                let lines = CodeLines::parse(body)?;
                self.code_lines.insert((lines.process, lines.id, lines.offset), lines);
            }
            CodeBody::TAG => {
                let CodeBody { process, id, bytes } = CodeBody::parse(body)?;
                self.add_code_bytes((process, id), bytes)?;
            }
            CodeEnd::TAG => {
                let end = CodeEnd::parse(body)?;
                let (_, code_end) = self.code.get_mut(end.code as usize)?;
                *code_end = Some(end);
            }
            _ => {}
        }
        Some(())
    }

    fn add_code_bytes(&mut self, key: (u32, u64), bytes: Vec<u8>) -> Option<()> {
        let (code, _) = &mut self.code[*self.code_by_id.get(&key)? as usize];
        if code.info.bytes.is_empty() {
            code.info.bytes = bytes;
        }
        Some(())
    }

    pub(super) fn has_too_deep_a_stack(&self) -> bool {
        let mut depths = vec![0; self.stacks.len()];
        for (number, node) in self.stacks.iter().enumerate().skip(1) {
            depths[number] = depths[node.parent as usize] + 1;
            if depths[number] > MAX_DEPTH {
                return true;
            }
        }
        false
    }

    pub fn text(&self, number: u32) -> &str {
        &self.texts[number as usize]
    }

    /// What a process has called itself, or else its program's name.
    pub fn title_of(&self, process: u32) -> &str {
        self.titles.get(&process).map_or(&self.processes[process as usize].name, |given| &given.title)
    }

    /// A definition's texts, or none if the definition was lost.
    pub fn texts_of(&self, process: u32, id: u64) -> &[String] {
        self.definitions.get(&(process, id)).map_or(&[], |definition| &definition.texts)
    }

    /// The text of a source file, if the recording has it.
    pub fn source_text(&self, path: &str) -> Option<&[u8]> {
        Some(&self.source_files.get(&(path.into(), String::new()))?.text)
    }

    /// The name of an isolate, a state or a function. Id 0 has none.
    pub fn name_of(&self, process: u32, id: u64) -> Option<&str> {
        (id != 0).then(|| self.texts_of(process, id).first().map_or("[unnamed]", String::as_str))
    }

    /// The name and the file of a guest function.
    pub fn function_of(&self, process: u32, id: u64) -> (&str, &str) {
        let file = self.texts_of(process, id).get(1).map_or("", String::as_str);
        (self.name_of(process, id).unwrap_or("[unnamed]"), file)
    }

    pub fn name_of_mark(&self, mark: &MarkAt) -> &str {
        self.name_of(self.threads[mark.thread as usize].process, mark.name.into()).unwrap_or("[unnamed]")
    }

    pub fn isolate_of(&self, tags: u32) -> Option<&str> {
        let tags = &self.tags[tags as usize];
        self.name_of(tags.process, tags.isolate)
    }

    pub fn state_of(&self, tags: u32) -> Option<&str> {
        let tags = &self.tags[tags as usize];
        self.name_of(tags.process, tags.state)
    }

    pub fn class_of(&self, tags: u32) -> Option<&str> {
        let tags = &self.tags[tags as usize];
        self.name_of(tags.process, tags.class)
    }

    pub fn labels_of(&self, tags: u32) -> impl Iterator<Item = (&str, &str)> {
        let tags = &self.tags[tags as usize];
        self.texts_of(tags.process, tags.labels).chunks_exact(2).map(|pair| (&*pair[0], &*pair[1]))
    }

    /// The labels as `key=value` with commas between them: all, or those of one key.
    pub fn labels_text(&self, tags: u32, only_key: Option<&str>) -> String {
        let labels = self.labels_of(tags).filter(|&(key, _)| only_key.is_none_or(|only| only == key));
        Vec::from_iter(labels.map(|(key, value)| format!("{key}={value}"))).join(", ")
    }

    /// What a thread waited in, or nothing if it ran or the recording does not say.
    pub fn wait_name(&self, wait: WaitState) -> &'static str {
        if wait == WaitState::Running || !self.start.thread_states { "" } else { wait.name() }
    }

    /// The engine that took the samples. A program that could not host the agent was sampled from outside, whatever was chosen.
    pub fn engine(&self) -> &str {
        let from_outside = self.counter(tickscope_wire::Counter::ProcessesFromOutside);
        if from_outside > 0 && from_outside >= self.processes.len() as u64 {
            "outside"
        } else {
            &self.start.engine
        }
    }

    pub fn counter(&self, counter: tickscope_wire::Counter) -> u64 {
        self.counters.by_name.iter().find(|(name, _)| name == counter.name()).map_or(0, |&(_, value)| value)
    }

    /// Whether the thread with this number stands for the tasks that are on none.
    pub fn holds_tasks(&self, thread: u32) -> bool {
        self.start.thread_states && self.threads[thread as usize].tid == 0
    }

    pub fn duration_ns(&self) -> u64 {
        self.end_ns - self.start.time_ns
    }
}
