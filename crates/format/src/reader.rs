//! Reading a recording: once for everything but the samples, then again for those, which are never all in memory.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::chunks::{self, Chunk, ChunkReader, HEADER_BYTES};
use super::contents::{Contents, Ending};
use super::entries::{DeltaCoder, TimedRecord, is_entry};
use super::records::{Record, Start};
use super::{Limit, ReadError};

enum Store {
    File(File),
    Bytes(Vec<u8>),
}

/// Reads a store from a position of its own, so that several threads can read at once.
struct Cursor<'a>(&'a Store, u64);

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match self.0 {
            Store::File(file) => tickscope_os::files::read_at(file, buffer, self.1)?,
            Store::Bytes(bytes) => bytes.get(self.1 as usize..).unwrap_or_default().read(buffer)?,
        };
        self.1 += count as u64;
        Ok(count)
    }
}

pub struct Recording {
    store: Store,
    length: u64,
    record_bytes: u64,
    /// Where the chunks begin that have entries. Most of the others are names, which need not be inflated twice.
    with_entries: Vec<u64>,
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
        let (mut chunks, mut offset, mut started) = (ChunkReader::default(), HEADER_BYTES, false);
        let (mut steps, mut entry_count) = (DeltaCoder::default(), 0);
        let (mut record_bytes, mut with_entries) = (0, Vec::new());
        loop {
            let (chunk, entries_before) = (chunks.read(&mut input)?, entry_count);
            if let Chunk::Whole(records, _) = &chunk {
                record_bytes += records.0.len() as u64;
            }
            let size = match chunk {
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
                            let entry = steps.decode(tag, body, &contents)?;
                            contents.end_ns = contents.end_ns.max(entry.time_ns());
                            match entry {
                                TimedRecord::Sample(sample) => contents.sample_count += sample.count,
                                TimedRecord::Allocation(_) => contents.allocation_count += 1,
                                TimedRecord::Switch(_) | TimedRecord::Free(_) => {}
                            }
                            entry_count += 1;
                            Some(())
                        }
                        ((tag, body), true) => contents.add(tag, body),
                    })
                    .map(|()| size),
            };
            with_entries.extend((entry_count > entries_before).then_some(offset));
            let Some(size) = size else {
                contents.ending = Ending::DamagedAt(offset);
                break;
            };
            offset += size;
            progress(offset as f64 / length as f64);
        }
        if contents.has_too_deep_a_stack() {
            return Err(ReadError::PastLimit(Limit::Depth));
        }
        started
            .then_some(Self { store, length, record_bytes, with_entries, entry_count, contents })
            .ok_or(ReadError::NoStart)
    }

    pub fn file_bytes(&self) -> u64 {
        self.length
    }

    /// What its records come to when they are inflated.
    pub fn record_bytes(&self) -> u64 {
        self.record_bytes
    }

    pub fn copy_to(&self, out: &mut impl io::Write) -> io::Result<()> {
        io::copy(&mut Cursor(&self.store, 0).take(self.length), out).map(drop)
    }

    /// Visits the entries in the order of the file, which is roughly that of time.
    pub fn for_each(
        &self,
        progress: &mut dyn FnMut(f64),
        mut visit: impl FnMut(&TimedRecord),
    ) -> Result<(), ReadError> {
        let changed = || io::Error::other("the file changed while it was being read; try again");
        let (mut chunks, mut decoder, mut left) =
            (ChunkReader::default(), DeltaCoder::default(), self.entry_count);
        for &offset in &self.with_entries {
            let mut input = Cursor(&self.store, offset);
            let Chunk::Whole(records, _) = chunks.read(&mut input)? else {
                return Err(changed().into());
            };
            let entries = records.map_while(|record| record).filter(|&(tag, _)| is_entry(tag));
            for (tag, body) in entries.take(left as usize) {
                match decoder.decode(tag, body, &self.contents).ok_or_else(changed)? {
                    TimedRecord::Allocation(allocation)
                        if self.contents.pool_chunks.contains(&allocation.block) => {}
                    entry => visit(&entry),
                }
                left -= 1;
            }
            progress(input.1 as f64 / self.length as f64);
        }
        if left == 0 { Ok(()) } else { Err(changed().into()) }
    }
}
