//! Writes and reads the checksummed chunks of records that follow a file's header.

use std::io::{self, Read, Write};

use super::deflate::{Deflater, Inflater};
use super::field::{Field, take_bytes};
use super::header::{HEADER_BYTES, MAGIC, VERSION};
use super::records::Record;

/// Each chunk begins with its length and its checksum.
const PREFIX_BYTES: usize = 8;
/// The bit of a chunk's length that says that its records are deflated.
const DEFLATED: u32 = 1 << 31;
/// A chunk is written once its records come to this much.
const FULL_CHUNK_BYTES: usize = 64 << 10;
/// This is above the largest record, which is generated code with its bytes and tables.
const MAX_CHUNK_BYTES: usize = 256 << 20;

/// Writes a recording. After a failed write it writes nothing more, so the file stays readable up to that point.
pub struct ChunkWriter<W> {
    out: W,
    /// The records that are in no chunk yet.
    records: Vec<u8>,
    chunk: Vec<u8>,
    deflater: Deflater,
    flushed_bytes: u64,
    flushed_record_bytes: u64,
    failure: Option<io::Error>,
}

impl<W: Write> ChunkWriter<W> {
    pub fn new(mut out: W) -> Self {
        let failure = out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat()).err();
        Self {
            out,
            records: Vec::new(),
            chunk: Vec::new(),
            deflater: Deflater::default(),
            flushed_bytes: HEADER_BYTES,
            flushed_record_bytes: 0,
            failure,
        }
    }

    #[inline]
    pub fn put<R: Record>(&mut self, record: &R) {
        record.encode(&mut self.records);
        if self.records.len() >= FULL_CHUNK_BYTES {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if !self.records.is_empty() && self.failure.is_none() {
            self.chunk.resize(PREFIX_BYTES, 0);
            let is_deflated = self.deflater.append(&self.records, &mut self.chunk);
            if !is_deflated {
                self.chunk.extend(&self.records);
            }
            let (prefix, stored) = self.chunk.split_at_mut(PREFIX_BYTES);
            let length = stored.len() as u32 | if is_deflated { DEFLATED } else { 0 };
            prefix[..4].copy_from_slice(&length.to_le_bytes());
            prefix[4..].copy_from_slice(&crc32fast::hash(stored).to_le_bytes());
            self.failure = self.out.write_all(&self.chunk).and_then(|()| self.out.flush()).err();
            self.flushed_bytes += self.chunk.len() as u64;
            self.flushed_record_bytes += self.records.len() as u64;
        }
        self.records.clear();
    }

    /// The most bytes that the file would have if it were flushed now.
    pub fn file_bytes(&self) -> u64 {
        self.flushed_bytes + (PREFIX_BYTES + self.records.len()) as u64
    }

    /// The size of the records before they are deflated.
    pub fn record_bytes(&self) -> u64 {
        self.flushed_record_bytes + self.records.len() as u64
    }

    pub fn failure(&self) -> Option<&io::Error> {
        self.failure.as_ref()
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.flush();
        self.failure.map_or(Ok(self.out), Err)
    }
}

impl ChunkWriter<Vec<u8>> {
    /// A writer that goes on from a copy of what has been written.
    pub fn fork(&self) -> Self {
        Self {
            out: self.out.clone(),
            records: self.records.clone(),
            chunk: Vec::new(),
            deflater: Deflater::default(),
            failure: None,
            ..*self
        }
    }
}

pub(super) enum Chunk<'a> {
    Whole {
        records: Records<'a>,
        file_bytes: u64,
    },
    /// The file ends here or in the middle of a chunk.
    End,
    Damaged,
}

/// The buffers for reading one chunk after another.
#[derive(Default)]
pub(super) struct ChunkReader {
    stored: Vec<u8>,
    inflater: Inflater,
}

impl ChunkReader {
    pub fn read(&mut self, input: &mut impl Read) -> io::Result<Chunk<'_>> {
        let Self { stored, inflater } = self;
        stored.clear();
        input.take(PREFIX_BYTES as u64).read_to_end(stored)?;
        let &[a, b, c, d, e, f, g, h] = &stored[..] else { return Ok(Chunk::End) };
        let length_word = u32::from_le_bytes([a, b, c, d]);
        let checksum = u32::from_le_bytes([e, f, g, h]);
        let length = (length_word & !DEFLATED) as usize;
        if !(1..=MAX_CHUNK_BYTES).contains(&length) {
            return Ok(Chunk::Damaged);
        }
        stored.clear();
        stored.reserve(length.min(2 * FULL_CHUNK_BYTES));
        if input.take(length as u64).read_to_end(stored)? < length {
            return Ok(Chunk::End);
        }
        if crc32fast::hash(stored) != checksum {
            return Ok(Chunk::Damaged);
        }
        let records = if length_word & DEFLATED == 0 {
            Some(&stored[..])
        } else {
            inflater.inflate(stored, MAX_CHUNK_BYTES)
        };
        let Some(records) = records else { return Ok(Chunk::Damaged) };
        Ok(Chunk::Whole { records: Records(records), file_bytes: (PREFIX_BYTES + length) as u64 })
    }
}

/// Gives each record's tag and body, or `None` for one that is malformed.
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Option<(u64, &'a [u8])>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        Some(u64::take(&mut self.0).and_then(|tag| Some((tag, take_bytes(&mut self.0)?))))
    }
}
