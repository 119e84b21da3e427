//! Reading a recording: once for everything but the samples, then again for those, which are never all in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustc_hash::FxHashMap;
use tickscope_wire::event::{Frame, Source, WalkEnd};

use super::ReadError;
use super::chunks::{self, Chunk, HEADER_BYTES};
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
    /// By module and address.
    pub lines: FxHashMap<(u32, u64), Vec<Line>>,
    pub sample_count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleAt {
    pub thread: u32,
    pub stack: u32,
    pub time_ns: u64,
    pub weight_ns: u64,
    pub source: Source,
    pub end: WalkEnd,
}

/// Turns a sample's steps back into values.
#[derive(Default)]
struct SampleDecoder {
    time_ns: u64,
    weight_ns: u64,
}

impl SampleDecoder {
    #[inline]
    fn decode(&mut self, body: &[u8], contents: &Contents) -> Option<SampleAt> {
        let Sample { thread, stack, time_step, weight_step, flags } = Sample::parse(body)?;
        self.time_ns = self.time_ns.wrapping_add_signed(time_step);
        self.weight_ns = self.weight_ns.wrapping_add_signed(weight_step);
        let (source, end) = (Source::from_number(flags & 7)?, WalkEnd::from_number(flags >> 3)?);
        let known = (thread as usize) < contents.threads.len() && (stack as usize) < contents.stacks.len();
        known.then_some(SampleAt {
            thread,
            stack,
            time_ns: self.time_ns,
            weight_ns: self.weight_ns,
            source,
            end,
        })
    }
}

enum Store {
    File(File),
    Bytes(Vec<u8>),
}

/// Reads a store from a position of its own, so that several threads can read at once.
struct Cursor<'a>(&'a Store, u64);

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match self.0 {
            Store::File(file) => std::os::unix::fs::FileExt::read_at(file, buffer, self.1)?,
            Store::Bytes(bytes) => bytes.get(self.1 as usize..).unwrap_or_default().read(buffer)?,
        };
        self.1 += count as u64;
        Ok(count)
    }
}

pub struct Recording {
    store: Store,
    length: u64,
    pub contents: Contents,
}

impl Recording {
    /// `progress` is told the share that has been read.
    pub fn open(path: &Path, progress: &mut dyn FnMut(f64)) -> Result<Self, ReadError> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            return Self::read(Store::File(file), metadata.len(), progress);
        }
        // A pipe cannot be read twice. The header comes first, or /dev/zero would fill the memory.
        let mut bytes = Vec::new();
        (&mut file).take(HEADER_BYTES).read_to_end(&mut bytes)?;
        chunks::read_header(&mut &bytes[..])?;
        file.read_to_end(&mut bytes)?;
        Self::from_bytes(bytes)
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, ReadError> {
        let length = bytes.len() as u64;
        Self::read(Store::Bytes(bytes), length, &mut |_| {})
    }

    fn read(store: Store, length: u64, progress: &mut dyn FnMut(f64)) -> Result<Self, ReadError> {
        let mut input = Cursor(&store, 0).take(length);
        chunks::read_header(&mut input)?;
        let mut contents = Contents {
            stacks: vec![StackNode { parent: 0, process: 0, frame: Frame(0) }],
            texts: vec![String::new()],
            ..Contents::default()
        };
        let (mut buffer, mut offset, mut started) = (Vec::new(), HEADER_BYTES, false);
        let mut samples = SampleDecoder::default();
        loop {
            let size = match chunks::read_chunk(&mut input, &mut buffer)? {
                Chunk::End => break,
                Chunk::Damaged => None,
                Chunk::Whole(mut records, size) => records
                    .try_for_each(|record| match (record?, started) {
                        ((Start::TAG, body), false) => {
                            contents.start = Start::parse(body)?;
                            (contents.end_ns, started) = (contents.start.time_ns, true);
                            Some(())
                        }
                        (_, false) => None,
                        ((tag, body), true) => contents.add(tag, body, &mut samples),
                    })
                    .map(|()| size),
            };
            let Some(size) = size else {
                contents.ending = Ending::DamagedAt(offset);
                break;
            };
            offset += size;
            progress(offset as f64 / length as f64);
        }
        if started { Ok(Self { store, length, contents }) } else { Err(ReadError::NoStart) }
    }

    pub fn byte_count(&self) -> u64 {
        self.length
    }

    pub fn copy_to(&self, out: &mut impl io::Write) -> io::Result<()> {
        io::copy(&mut Cursor(&self.store, 0).take(self.length), out).map(drop)
    }

    /// Visits the samples in the order of the file, which is roughly that of time.
    pub fn for_each_sample(
        &self,
        progress: &mut dyn FnMut(f64),
        mut visit: impl FnMut(&SampleAt),
    ) -> Result<(), ReadError> {
        let changed = || io::Error::other("the file changed while it was being read; try again");
        let (mut input, mut buffer) = (Cursor(&self.store, HEADER_BYTES), Vec::new());
        let (mut decoder, mut left) = (SampleDecoder::default(), self.contents.sample_count);
        while left > 0 {
            let Chunk::Whole(records, _) = chunks::read_chunk(&mut input, &mut buffer)? else {
                return Err(changed().into());
            };
            let samples = records.map_while(|record| record).filter(|&(tag, _)| tag == Sample::TAG);
            for (_, body) in samples.take(left as usize) {
                visit(&decoder.decode(body, &self.contents).ok_or_else(changed)?);
                left -= 1;
            }
            progress(input.1 as f64 / self.length as f64);
        }
        Ok(())
    }
}

fn has<T>(items: &[T], number: u32) -> Option<()> {
    items.get(number as usize).map(drop)
}

impl Contents {
    /// Returns `None` for a record that is malformed or refers to something that is not there.
    #[inline]
    fn add(&mut self, tag: u64, body: &[u8], samples: &mut SampleDecoder) -> Option<()> {
        match tag {
            Sample::TAG => {
                self.end_ns = self.end_ns.max(samples.decode(body, self)?.time_ns);
                self.sample_count += 1;
            }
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
            Lines::TAG => {
                let Lines { module, address, lines } = Lines::parse(body)?;
                lines.iter().try_for_each(|line| has(&self.texts, line.name.max(line.file)))?;
                self.lines.insert((module, address), lines);
            }
            _ => {}
        }
        Some(())
    }

    pub fn text(&self, number: u32) -> &str {
        &self.texts[number as usize]
    }

    pub fn counter(&self, counter: tickscope_wire::Counter) -> u64 {
        self.counters.by_name.iter().find(|(name, _)| name == counter.name()).map_or(0, |&(_, value)| value)
    }

    pub fn duration_ns(&self) -> u64 {
        self.end_ns - self.start.time_ns
    }
}
