//! All of a recording but its samples.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_wire::event::Frame;

use super::limits::MAX_DEPTH;
use super::records::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The writer was killed, or is still writing.
    #[default]
    Unfinished,
    /// Nothing from this byte on could be used.
    DamagedAt(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct StackNode {
    pub parent: u32,
    pub process: u32,
    pub frame: Frame,
}

/// Every number in here that refers to something else has been checked.
#[derive(Default)]
pub struct Contents {
    pub start: Start,
    pub end_ns: u64,
    pub ending: Ending,
    pub counters: Counters,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub modules: Vec<Module>,
    pub loads: Vec<Load>,
    pub unloads: Vec<Unload>,
    /// Node 0 stands for the empty stack.
    pub stacks: Vec<StackNode>,
    pub texts: Vec<String>,
    /// By module and start.
    pub symbols: BTreeMap<(u32, u64), Symbol>,
    pub bodies: FxHashMap<(u32, u64), Body>,
    /// By module and address.
    pub lines: FxHashMap<(u32, u64), Vec<Line>>,
    /// By process and id.
    pub definitions: FxHashMap<(u32, u64), Definition>,
    /// Number 0 stands for no tags.
    pub tags: Vec<Tags>,
    pub code: Vec<(Code, Option<CodeEnd>)>,
    pub sample_count: u64,
    /// Without the pools' chunks.
    pub allocation_count: u64,
    /// The numbers of the allocations that readers are never shown.
    pub(super) pool_chunks: FxHashSet<u64>,
    pub process_ends: Vec<ProcessEnd>,
}

fn has<T>(items: &[T], number: u32) -> Option<()> {
    items.get(number as usize).map(drop)
}

impl Contents {
    pub(super) fn new() -> Self {
        let stacks = vec![StackNode { parent: 0, process: 0, frame: Frame(0) }];
        Self { stacks, texts: vec![String::new()], tags: vec![Tags::default()], ..Self::default() }
    }

    /// Returns `None` for a record that is malformed or refers to something that is not there.
    #[inline]
    pub(super) fn add(&mut self, tag: u64, body: &[u8]) -> Option<()> {
        match tag {
            Stack::TAG => {
                let Stack { process, mut parent, frame_steps } = Stack::parse(body)?;
                has(&self.processes, process)?;
                let above = self
                    .stacks
                    .get(parent as usize)
                    .filter(|above| parent == 0 || above.process == process)?;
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
            ProcessEnd::TAG => {
                let end = ProcessEnd::parse(body)?;
                has(&self.processes, end.process)?;
                self.process_ends.push(end);
            }
            PoolChunk::TAG => {
                let PoolChunk { block } = PoolChunk::parse(body)?;
                let written = self.allocation_count + self.pool_chunks.len() as u64;
                ((1..=written).contains(&block) && self.pool_chunks.insert(block)).then_some(())?;
                self.allocation_count -= 1;
            }
            Thread::TAG => {
                let thread = Thread::parse(body)?;
                has(&self.processes, thread.process)?;
                self.threads.push(thread);
            }
            ThreadName::TAG => {
                let ThreadName { thread, name } = ThreadName::parse(body)?;
                self.threads.get_mut(thread as usize)?.name = name;
            }
            Module::TAG => self.modules.push(Module::parse(body)?),
            Load::TAG => {
                let load = Load::parse(body)?;
                has(&self.processes, load.process).and(has(&self.modules, load.module))?;
                self.loads.push(load);
            }
            Unload::TAG => {
                let unload = Unload::parse(body)?;
                has(&self.processes, unload.process)?;
                self.unloads.push(unload);
            }
            Text::TAG => self.texts.push(Text::parse(body)?.text),
            Symbol::TAG => {
                let symbol = Symbol::parse(body)?;
                has(&self.modules, symbol.module)
                    .and(has(&self.texts, symbol.name.max(symbol.linkage_name)))?;
                self.symbols.insert((symbol.module, symbol.start), symbol);
            }
            Body::TAG => {
                let body = Body::parse(body)?;
                body.targets.iter().try_for_each(|&(_, name)| has(&self.texts, name))?;
                self.bodies.insert((body.module, body.start), body);
            }
            Lines::TAG => {
                let Lines { module, address, lines } = Lines::parse(body)?;
                lines.iter().try_for_each(|line| has(&self.texts, line.name.max(line.file)))?;
                self.lines.insert((module, address), lines);
            }
            Definition::TAG => {
                let definition = Definition::parse(body)?;
                self.definitions.insert((definition.process, definition.id), definition);
            }
            Tags::TAG => self.tags.push(Tags::parse(body)?),
            Code::TAG => {
                let code = Code::parse(body)?;
                has(&self.processes, code.process)?;
                self.code.push((code, None));
            }
            CodeEnd::TAG => {
                let end = CodeEnd::parse(body)?;
                self.code.get_mut(end.code as usize)?.1.replace(end);
            }
            _ => {}
        }
        Some(())
    }

    pub(super) fn has_too_deep_a_stack(&self) -> bool {
        let mut depths = vec![0; self.stacks.len()];
        self.stacks.iter().enumerate().skip(1).any(|(number, node)| {
            depths[number] = depths[node.parent as usize] + 1;
            depths[number] > MAX_DEPTH
        })
    }

    pub fn text(&self, number: u32) -> &str {
        &self.texts[number as usize]
    }

    /// Empty if the definition was lost.
    pub fn texts_of(&self, process: u32, id: u64) -> &[String] {
        self.definitions.get(&(process, id)).map_or(&[], |definition| &definition.texts)
    }

    /// The name of an isolate, a state or a function. Id 0 has none.
    pub fn name_of(&self, process: u32, id: u64) -> Option<&str> {
        (id != 0).then(|| self.texts_of(process, id).first().map_or("[unnamed]", String::as_str))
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

    pub fn counter(&self, counter: tickscope_wire::Counter) -> u64 {
        self.counters.by_name.iter().find(|(name, _)| name == counter.name()).map_or(0, |&(_, value)| value)
    }

    pub fn duration_ns(&self) -> u64 {
        self.end_ns - self.start.time_ns
    }
}
