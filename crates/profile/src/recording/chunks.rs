//! The file's header, and the checksummed chunks of records that follow it.

use std::io::{self, Read, Write};

use super::ReadError;
use super::field::{Field, take_bytes};
use super::records::Record;

/// The odd bytes show up a copy that changed line ends or dropped the eighth bit.
pub const MAGIC: [u8; 8] = *b"\x89TKS\r\n\x1a\n";
pub const VERSION: u32 = 1;
pub(super) const HEADER_BYTES: u64 = 12;
/// A length and a checksum.
const FRAME_BYTES: usize = 8;
const FULL_CHUNK_BYTES: usize = 64 << 10;
/// Above the largest record, which is generated code with its bytes and tables.
const MAX_CHUNK_BYTES: usize = 256 << 20;

/// After a failed write it writes nothing more, so the file stays readable up to that point.
pub struct ChunkWriter<W> {
    out: W,
    chunk: Vec<u8>,
    flushed_bytes: u64,
    failure: Option<io::Error>,
}

impl<W: Write> ChunkWriter<W> {
    pub fn new(mut out: W) -> Self {
        let failure = out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat()).err();
        Self { out, chunk: vec![0; FRAME_BYTES], flushed_bytes: HEADER_BYTES, failure }
    }

    #[inline]
    pub fn put<R: Record>(&mut self, record: &R) {
        record.encode(&mut self.chunk);
        if self.chunk.len() >= FULL_CHUNK_BYTES {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let (frame, records) = self.chunk.split_at_mut(FRAME_BYTES);
        if !records.is_empty() && self.failure.is_none() {
            frame[..4].copy_from_slice(&(records.len() as u32).to_le_bytes());
            frame[4..].copy_from_slice(&crc32fast::hash(records).to_le_bytes());
            self.failure = self.out.write_all(&self.chunk).and_then(|()| self.out.flush()).err();
            self.flushed_bytes += self.chunk.len() as u64;
        }
        self.chunk.truncate(FRAME_BYTES);
    }

    pub fn byte_count(&self) -> u64 {
        self.flushed_bytes + self.chunk.len() as u64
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
            chunk: self.chunk.clone(),
            flushed_bytes: self.flushed_bytes,
            failure: None,
        }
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

pub(super) fn read_chunk<'a>(input: &mut impl Read, buffer: &'a mut Vec<u8>) -> io::Result<Chunk<'a>> {
    buffer.clear();
    input.take(FRAME_BYTES as u64).read_to_end(buffer)?;
    let &[a, b, c, d, e, f, g, h] = &buffer[..] else { return Ok(Chunk::End) };
    let (length, checksum) = (u32::from_le_bytes([a, b, c, d]) as usize, u32::from_le_bytes([e, f, g, h]));
    if !(1..=MAX_CHUNK_BYTES).contains(&length) {
        return Ok(Chunk::Damaged);
    }
    buffer.clear();
    buffer.reserve(length.min(2 * FULL_CHUNK_BYTES));
    Ok(match input.take(length as u64).read_to_end(buffer)? {
        read if read < length => Chunk::End,
        _ if crc32fast::hash(buffer) != checksum => Chunk::Damaged,
        _ => Chunk::Whole(Records(buffer), (FRAME_BYTES + length) as u64),
    })
}

/// Gives each record's tag and body, or `None` for one that is malformed.
pub(crate) struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Option<(u64, &'a [u8])>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| Some((u64::take(&mut self.0)?, take_bytes(&mut self.0)?)))
    }
}
