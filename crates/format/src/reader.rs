//! Reads a recording in two passes: once for its contents, then again for its timed records, which are never all in memory.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::chunks::{Chunk, ChunkReader, Records};
use super::contents::{Contents, Ending};
use super::error::{Limit, ReadError};
use super::header::{HEADER_BYTES, MAGIC, VERSION};
use super::records::{EventSample, Record, Start};
use super::timed::{DeltaCoder, TimedRecord, is_timed};

enum Store {
    File(File),
    Bytes(Vec<u8>),
}

/// Reads a store from a position of its own, so that several threads can read at once.
struct Cursor<'a> {
    store: &'a Store,
    position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match self.store {
            Store::File(file) => tickscope_os::files::read_at(file, buffer, self.position)?,
            Store::Bytes(bytes) => bytes.get(self.position as usize..).unwrap_or_default().read(buffer)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

pub struct Recording {
    store: Store,
    length: u64,
    record_bytes: u64,
    /// The offsets of the chunks that have timed records. Most others hold names, which need not be inflated twice.
    timed_chunks: Vec<u64>,
    timed_count: u64,
    /// The number in the file of the event whose samples are visited, which is 0 for those of `Sample` records.
    chosen_event: usize,
    /// The number and the count of samples of each of `start.other_events`.
    other_events: Vec<(usize, u64)>,
    pub contents: Contents,
}

impl Recording {
    /// Makes the first pass over a file. `progress` is told the share that has been read.
    pub fn open(path: &Path, progress: &mut dyn FnMut(f64)) -> Result<Self, ReadError> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            return Self::read(Store::File(file), metadata.len(), progress);
        }
        // A pipe cannot be read twice. The header comes first, or /dev/zero would fill the memory.
        let mut bytes = Vec::new();
        (&mut file).take(HEADER_BYTES).read_to_end(&mut bytes)?;
        read_header(&mut &bytes[..])?;
        file.read_to_end(&mut bytes)?;
        Self::from_bytes(bytes)
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, ReadError> {
        let length = bytes.len() as u64;
        Self::read(Store::Bytes(bytes), length, &mut |_| {})
    }

    fn read(store: Store, length: u64, progress: &mut dyn FnMut(f64)) -> Result<Self, ReadError> {
        let mut input = Cursor { store: &store, position: 0 }.take(length);
        read_header(&mut input)?;
        let mut pass = FirstPass { contents: Contents::new(), ..FirstPass::default() };
        let mut chunks = ChunkReader::default();
        let mut offset = HEADER_BYTES;
        loop {
            let chunk_bytes = match chunks.read(&mut input)? {
                Chunk::End => break,
                Chunk::Damaged => None,
                Chunk::Whole { records, file_bytes } => pass.add_chunk(records, offset).then_some(file_bytes),
            };
            let Some(chunk_bytes) = chunk_bytes else {
                pass.contents.ending = Ending::DamagedAt(offset);
                break;
            };
            offset += chunk_bytes;
            progress(offset as f64 / length as f64);
        }
        if pass.contents.has_too_deep_a_stack() {
            return Err(ReadError::PastLimit(Limit::Depth));
        }
        if !pass.has_start {
            return Err(ReadError::NoStart);
        }
        let FirstPass { contents, record_bytes, timed_chunks, timed_count, event_counts, .. } = pass;
        let other_events = (1..).zip(event_counts).collect();
        Ok(Self {
            store,
            length,
            record_bytes,
            timed_chunks,
            timed_count,
            chosen_event: 0,
            other_events,
            contents,
        })
    }

    /// Makes this a recording of one of `start.other_events`, which changes places with the event that it was of.
    pub fn choose_event(&mut self, index: usize) {
        let Contents { start, sample_count, .. } = &mut self.contents;
        let ((name, period), (number, count)) =
            (&mut start.other_events[index], &mut self.other_events[index]);
        std::mem::swap(&mut start.event, name);
        std::mem::swap(&mut start.period_ns, period);
        std::mem::swap(&mut self.chosen_event, number);
        std::mem::swap(sample_count, count);
    }

    pub fn file_bytes(&self) -> u64 {
        self.length
    }

    /// The size of the records when they are inflated.
    pub fn record_bytes(&self) -> u64 {
        self.record_bytes
    }

    pub fn copy_to(&self, out: &mut impl io::Write) -> io::Result<()> {
        io::copy(&mut Cursor { store: &self.store, position: 0 }.take(self.length), out).map(drop)
    }

    /// Visits the timed records in the order of the file, which is roughly that of time.
    pub fn for_each_timed(
        &self,
        progress: &mut dyn FnMut(f64),
        mut visit: impl FnMut(&TimedRecord),
    ) -> Result<(), ReadError> {
        let changed = || io::Error::other("the file changed while it was being read; try again");
        let mut chunks = ChunkReader::default();
        let mut decoder = DeltaCoder::default();
        let mut left = self.timed_count;
        for &position in &self.timed_chunks {
            let mut input = Cursor { store: &self.store, position };
            let Chunk::Whole { records, .. } = chunks.read(&mut input)? else {
                return Err(changed().into());
            };
            let timed = records.map_while(|record| record).filter(|&(tag, _)| is_timed(tag));
            for (tag, body) in timed.take(left as usize) {
                left -= 1;
                if tag == EventSample::TAG {
                    let (event, sample) = decoder.decode_event(body, &self.contents).ok_or_else(changed)?;
                    if event == self.chosen_event {
                        visit(&TimedRecord::Sample(sample));
                    }
                    continue;
                }
                match decoder.decode(tag, body, &self.contents).ok_or_else(changed)? {
                    TimedRecord::Sample(_) if self.chosen_event != 0 => {}
                    TimedRecord::Allocation(allocation)
                        if self.contents.pool_chunks.contains(&allocation.block) => {}
                    record => visit(&record),
                }
            }
            progress(input.position as f64 / self.length as f64);
        }
        if left == 0 { Ok(()) } else { Err(changed().into()) }
    }
}

pub(super) fn read_header(input: &mut impl Read) -> Result<(), ReadError> {
    let mut header = Vec::new();
    input.take(HEADER_BYTES).read_to_end(&mut header)?;
    let version = header.strip_prefix(&MAGIC).ok_or(ReadError::NotARecording)?;
    match u32::from_le_bytes(version.try_into().map_err(|_| ReadError::NoStart)?) {
        0 => Err(ReadError::NotARecording),
        1..=VERSION => Ok(()),
        newer => Err(ReadError::NewerVersion(newer)),
    }
}

/// What has been gathered so far while opening a file. Timed records are only checked and counted.
#[derive(Default)]
struct FirstPass {
    contents: Contents,
    has_start: bool,
    decoder: DeltaCoder,
    record_bytes: u64,
    timed_chunks: Vec<u64>,
    timed_count: u64,
    event_counts: Vec<u64>,
}

impl FirstPass {
    /// Returns false if a record is unusable. The records before that one are kept.
    fn add_chunk(&mut self, mut records: Records<'_>, offset: u64) -> bool {
        self.record_bytes += records.0.len() as u64;
        let timed_before = self.timed_count;
        let is_sound = records.all(|record| record.and_then(|(tag, body)| self.add(tag, body)).is_some());
        if self.timed_count > timed_before {
            self.timed_chunks.push(offset);
        }
        is_sound
    }

    #[inline]
    fn add(&mut self, tag: u64, body: &[u8]) -> Option<()> {
        let contents = &mut self.contents;
        if !self.has_start {
            if tag != Start::TAG {
                return None;
            }
            contents.start = Start::parse(body)?;
            contents.end_ns = contents.start.time_ns;
            self.event_counts = vec![0; contents.start.other_events.len()];
            self.has_start = true;
            return Some(());
        }
        if !is_timed(tag) {
            return contents.add(tag, body);
        }
        if tag == EventSample::TAG {
            let (event, sample) = self.decoder.decode_event(body, contents)?;
            contents.end_ns = contents.end_ns.max(sample.time_ns);
            self.event_counts[event - 1] += 1;
            self.timed_count += 1;
            return Some(());
        }
        let record = self.decoder.decode(tag, body, contents)?;
        contents.end_ns = contents.end_ns.max(record.time_ns());
        match record {
            TimedRecord::Sample(sample) => contents.sample_count += sample.count,
            TimedRecord::Allocation(_) => contents.allocation_count += 1,
            TimedRecord::Mark(_) => contents.mark_count += 1,
            TimedRecord::Switch(_) | TimedRecord::Free(_) => {}
        }
        self.timed_count += 1;
        Some(())
    }
}
