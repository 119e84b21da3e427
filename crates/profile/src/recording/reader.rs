//! Reading a recording: once for everything but the samples, then again for those, which are never all in memory.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use tickscope_wire::event::{Source, WalkEnd};

use super::ReadError;
use super::chunks::{self, Chunk, HEADER_BYTES};
use super::contents::{Contents, Ending};
use super::records::{Record, Sample, Start, Switch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleAt {
    pub thread: u32,
    pub stack: u32,
    pub time_ns: u64,
    pub cpu_ns: u64,
    pub wall_ns: u64,
    pub count: u64,
    pub source: Source,
    pub end: WalkEnd,
    pub tags: u32,
}

impl SampleAt {
    /// The part of it that lies in a range of time. A sleeper's sample stands for many, up to its own time.
    #[inline]
    pub fn within(&self, times: &std::ops::Range<u64>) -> Option<Self> {
        if times.start == 0 && times.end == u64::MAX {
            return Some(*self);
        }
        if self.count == 1 || self.wall_ns == 0 {
            return times.contains(&self.time_ns).then_some(*self);
        }
        let time_ns = self.time_ns.min(times.end);
        let wall_ns = time_ns.checked_sub(self.time_ns.saturating_sub(self.wall_ns).max(times.start))?;
        let count = (u128::from(self.count) * u128::from(wall_ns) + u128::from(self.wall_ns / 2))
            / u128::from(self.wall_ns);
        (count > 0).then_some(Self { time_ns, wall_ns, count: count as u64, ..*self })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SwitchAt {
    pub thread: u32,
    pub time_ns: u64,
    pub isolate: u64,
    pub entered: bool,
}

/// The records that there can be any number of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Sample(SampleAt),
    Switch(SwitchAt),
}

/// The last values, which entries are written as steps from.
#[derive(Default)]
pub(crate) struct Steps {
    time_ns: u64,
    cpu_ns: u64,
    wall_ns: u64,
    switch_time_ns: u64,
}

impl Steps {
    #[inline]
    pub fn encode<W: io::Write>(&mut self, entry: &Entry, out: &mut chunks::ChunkWriter<W>) {
        let step = |last: &mut u64, value: u64| value.wrapping_sub(std::mem::replace(last, value)) as i64;
        match *entry {
            Entry::Sample(SampleAt { thread, stack, time_ns, cpu_ns, wall_ns, count, source, end, tags }) => {
                out.put(&Sample {
                    thread,
                    stack,
                    time_step: step(&mut self.time_ns, time_ns),
                    weight_step: step(&mut self.cpu_ns, cpu_ns),
                    flags: source as u8 | (end as u8) << 3,
                    tags,
                    wall_step: step(&mut self.wall_ns, wall_ns),
                    repeats: count.saturating_sub(1) as u32,
                })
            }
            Entry::Switch(SwitchAt { thread, time_ns, isolate, entered }) => {
                out.put(&Switch {
                    thread,
                    time_step: step(&mut self.switch_time_ns, time_ns),
                    isolate,
                    entered,
                });
            }
        }
    }

    #[inline]
    fn decode(&mut self, tag: u64, body: &[u8], contents: &Contents) -> Option<Entry> {
        let step = |last: &mut u64, step: i64| {
            *last = last.wrapping_add_signed(step);
            *last
        };
        if tag == Switch::TAG {
            let Switch { thread, time_step, isolate, entered } = Switch::parse(body)?;
            contents.threads.get(thread as usize)?;
            return Some(Entry::Switch(SwitchAt {
                thread,
                time_ns: step(&mut self.switch_time_ns, time_step),
                isolate,
                entered,
            }));
        }
        let Sample { thread, stack, time_step, weight_step, flags, tags, wall_step, repeats } =
            Sample::parse(body)?;
        contents
            .threads
            .get(thread as usize)
            .and(contents.stacks.get(stack as usize))
            .and(contents.tags.get(tags as usize))?;
        Some(Entry::Sample(SampleAt {
            thread,
            stack,
            time_ns: step(&mut self.time_ns, time_step),
            cpu_ns: step(&mut self.cpu_ns, weight_step),
            wall_ns: step(&mut self.wall_ns, wall_step),
            count: u64::from(repeats) + 1,
            source: Source::from_number(flags & 7)?,
            end: WalkEnd::from_number(flags >> 3)?,
            tags,
        }))
    }
}

fn is_entry(tag: u64) -> bool {
    tag == Sample::TAG || tag == Switch::TAG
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
    entry_count: u64,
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
        let mut contents = Contents::new();
        let (mut buffer, mut offset, mut started) = (Vec::new(), HEADER_BYTES, false);
        let (mut steps, mut entry_count) = (Steps::default(), 0);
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
                        ((tag, body), true) if is_entry(tag) => {
                            let (time_ns, samples) = match steps.decode(tag, body, &contents)? {
                                Entry::Sample(sample) => (sample.time_ns, sample.count),
                                Entry::Switch(switch) => (switch.time_ns, 0),
                            };
                            contents.end_ns = contents.end_ns.max(time_ns);
                            contents.sample_count += samples;
                            entry_count += 1;
                            Some(())
                        }
                        ((tag, body), true) => contents.add(tag, body),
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
        if started { Ok(Self { store, length, entry_count, contents }) } else { Err(ReadError::NoStart) }
    }

    pub fn byte_count(&self) -> u64 {
        self.length
    }

    pub fn copy_to(&self, out: &mut impl io::Write) -> io::Result<()> {
        io::copy(&mut Cursor(&self.store, 0).take(self.length), out).map(drop)
    }

    /// Visits the entries in the order of the file, which is roughly that of time.
    pub fn for_each(
        &self,
        progress: &mut dyn FnMut(f64),
        mut visit: impl FnMut(&Entry),
    ) -> Result<(), ReadError> {
        let changed = || io::Error::other("the file changed while it was being read; try again");
        let (mut input, mut buffer) = (Cursor(&self.store, HEADER_BYTES), Vec::new());
        let (mut decoder, mut left) = (Steps::default(), self.entry_count);
        while left > 0 {
            let Chunk::Whole(records, _) = chunks::read_chunk(&mut input, &mut buffer)? else {
                return Err(changed().into());
            };
            let entries = records.map_while(|record| record).filter(|&(tag, _)| is_entry(tag));
            for (tag, body) in entries.take(left as usize) {
                visit(&decoder.decode(tag, body, &self.contents).ok_or_else(changed)?);
                left -= 1;
            }
            progress(input.1 as f64 / self.length as f64);
        }
        Ok(())
    }
}
