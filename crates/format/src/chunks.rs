//! The file's header, and the checksummed chunks of records that follow it.

use std::io::{self, Read, Write};

use super::ReadError;
use super::deflate::{Deflater, Inflater};
use super::field::{Field, take_bytes};
use super::records::Record;

/// The odd bytes show up a copy that changed line ends or dropped the eighth bit.
pub const MAGIC: [u8; 8] = *b"\x89TKS\r\n\x1a\n";
pub const VERSION: u32 = 1;
pub(super) const HEADER_BYTES: u64 = 12;
/// A length and a checksum.
const FRAME_BYTES: usize = 8;
/// A bit of the length.
const DEFLATED: u32 = 1 << 31;
const FULL_CHUNK_BYTES: usize = 64 << 10;
/// Above the largest record, which is generated code with its bytes and tables.
const MAX_CHUNK_BYTES: usize = 256 << 20;

/// After a failed write it writes nothing more, so the file stays readable up to that point.
pub struct ChunkWriter<W> {
    out: W,
    /// Those that are in no chunk yet.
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
        let (records, chunk, deflater) = Default::default();
        Self { out, records, chunk, deflater, flushed_bytes: HEADER_BYTES, flushed_record_bytes: 0, failure }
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
            self.chunk.resize(FRAME_BYTES, 0);
            let is_deflated = self.deflater.append(&self.records, &mut self.chunk);
            if !is_deflated {
                self.chunk.extend(&self.records);
            }
            let (frame, stored) = self.chunk.split_at_mut(FRAME_BYTES);
            let length = stored.len() as u32 | if is_deflated { DEFLATED } else { 0 };
            frame[..4].copy_from_slice(&length.to_le_bytes());
            frame[4..].copy_from_slice(&crc32fast::hash(stored).to_le_bytes());
            self.failure = self.out.write_all(&self.chunk).and_then(|()| self.out.flush()).err();
            self.flushed_bytes += self.chunk.len() as u64;
            self.flushed_record_bytes += self.records.len() as u64;
        }
        self.records.clear();
    }

    /// The most that the file would have if it were flushed now.
    pub fn file_bytes(&self) -> u64 {
        self.flushed_bytes + (FRAME_BYTES + self.records.len()) as u64
    }

    /// What the records come to before they are deflated.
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
        let (out, records, (chunk, deflater)) = (self.out.clone(), self.records.clone(), Default::default());
        Self { out, records, chunk, deflater, failure: None, ..*self }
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

pub(super) enum Chunk<'a> {
    /// Its records, and its size in the file.
    Whole(Records<'a>, u64),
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
        input.take(FRAME_BYTES as u64).read_to_end(stored)?;
        let &[a, b, c, d, e, f, g, h] = &stored[..] else { return Ok(Chunk::End) };
        let (first, checksum) = (u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, g, h]));
        let length = (first & !DEFLATED) as usize;
        if !(1..=MAX_CHUNK_BYTES).contains(&length) {
            return Ok(Chunk::Damaged);
        }
        stored.clear();
        stored.reserve(length.min(2 * FULL_CHUNK_BYTES));
        let records = match input.take(length as u64).read_to_end(stored)? {
            read if read < length => return Ok(Chunk::End),
            _ if crc32fast::hash(stored) != checksum => None,
            _ if first & DEFLATED != 0 => inflater.inflate(stored, MAX_CHUNK_BYTES),
            _ => Some(&stored[..]),
        };
        Ok(records
            .map_or(Chunk::Damaged, |records| Chunk::Whole(Records(records), (FRAME_BYTES + length) as u64)))
    }
}

/// Gives each record's tag and body, or `None` for one that is malformed.
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Option<(u64, &'a [u8])>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| Some((u64::take(&mut self.0)?, take_bytes(&mut self.0)?)))
    }
}
