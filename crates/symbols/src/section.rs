//! The contents of a section, of which only the pages that are asked for are read. A profile needs little of a large
//! program's debug information, and of its names.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use flate2::{Decompress, FlushDecompress};
use gimli::{Error, ReaderOffsetId};
use object::elf::{CompressionHeader64, ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD, SHF_COMPRESSED};
use object::read::elf::{CompressionHeader, SectionHeader};
use object::{CompressedData, CompressionFormat, LittleEndian};

use crate::elf::Header;
use crate::file::ModuleFile;

const PAGE_BYTES: usize = 8 << 10;
const INPUT_BYTES: u64 = 32 << 10;
/// More than any real section, and little enough that a length which lies is refused and not allocated.
const MAX_SECTION_BYTES: u64 = 8 << 30;

struct Section {
    length: usize,
    pages: Box<[OnceLock<Box<[u8]>>]>,
    source: Source,
}

enum Source {
    /// All pages are there.
    None,
    Plain {
        file: ModuleFile,
        offset: u64,
    },
    Zlib(Box<Mutex<Inflation>>),
}

/// A compressed section can be read only from its start, so it is inflated as far as the last page that has been asked for.
struct Inflation {
    file: ModuleFile,
    /// The compressed bytes that are still in the file, and those that have been read and not yet inflated.
    unread: Range<u64>,
    input: Vec<u8>,
    used: usize,
    state: Decompress,
}

impl Inflation {
    fn fill(&mut self, page: &mut [u8]) -> Option<()> {
        let start = self.state.total_out();
        while let unfilled @ [_, ..] = &mut page[(self.state.total_out() - start) as usize..] {
            if self.used == self.input.len() {
                self.input.resize((self.unread.end - self.unread.start).min(INPUT_BYTES) as usize, 0);
                self.used = self.input.len();
                self.file.cursor_at(self.unread.start)?.read_exact(&mut self.input).ok()?;
                (self.unread.start, self.used) = (self.unread.start + self.input.len() as u64, 0);
            }
            let before = (self.state.total_in(), self.state.total_out());
            self.state.decompress(&self.input[self.used..], unfilled, FlushDecompress::None).ok()?;
            if before == (self.state.total_in(), self.state.total_out()) {
                return None;
            }
            self.used += (self.state.total_in() - before.0) as usize;
        }
        Some(())
    }
}

impl Section {
    #[inline]
    fn page(&self, number: usize) -> Option<&[u8]> {
        match self.pages.get(number)?.get() {
            Some(page) => Some(page),
            None => self.read_page(number),
        }
    }

    #[cold]
    fn read_page(&self, number: usize) -> Option<&[u8]> {
        let blank = |number: usize| vec![0; PAGE_BYTES.min(self.length - number * PAGE_BYTES)];
        match &self.source {
            Source::None => {}
            Source::Plain { file, offset } => {
                let mut page = blank(number);
                file.cursor_at(offset + (number * PAGE_BYTES) as u64)?.read_exact(&mut page).ok()?;
                let _ = self.pages[number].set(page.into());
            }
            Source::Zlib(inflation) => {
                let mut inflation = inflation.lock().ok()?;
                // After a failure in the middle of a page, nothing that follows would be in its place.
                let done = inflation.state.total_out() as usize;
                if !done.is_multiple_of(PAGE_BYTES) {
                    return None;
                }
                for next in done / PAGE_BYTES..=number {
                    let mut page = blank(next);
                    inflation.fill(&mut page)?;
                    let _ = self.pages[next].set(page.into());
                }
            }
        }
        self.pages[number].get().map(|page| &**page)
    }
}

/// A range of a section's bytes. It does not keep the file open.
#[derive(Clone)]
pub(crate) struct Bytes {
    section: Arc<Section>,
    start: usize,
    end: usize,
}

impl Default for Bytes {
    fn default() -> Self {
        Self::copied(&[])
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "bytes {}..{}", self.start, self.end)
    }
}

impl Bytes {
    pub fn copied(bytes: &[u8]) -> Self {
        let pages = bytes.chunks(PAGE_BYTES).map(|page| OnceLock::from(Box::from(page))).collect();
        let section = Arc::new(Section { length: bytes.len(), pages, source: Source::None });
        Self { section, start: 0, end: bytes.len() }
    }

    fn unread(length: u64, source: Source) -> Option<Self> {
        let length = usize::try_from(length).ok().filter(|_| length <= MAX_SECTION_BYTES)?;
        let pages = (0..length.div_ceil(PAGE_BYTES)).map(|_| OnceLock::new()).collect();
        Some(Self { section: Arc::new(Section { length, pages, source }), start: 0, end: length })
    }

    pub fn in_file(file: &ModuleFile, offset: u64, length: u64) -> Option<Self> {
        if offset.checked_add(length)? > file.length() {
            return None;
        }
        Self::unread(length, Source::Plain { file: file.borrowed(), offset })
    }

    /// A section's contents, decompressed. An empty section counts as missing.
    pub fn of_section(file: &ModuleFile, section: &Header) -> Option<Self> {
        let (offset, length) = section.file_range(LittleEndian).filter(|&(_, length)| length > 0)?;
        let inflated = |header_bytes: u64, size: u64| {
            let unread =
                offset + header_bytes..offset.checked_add(length).filter(|_| length >= header_bytes)?;
            let (file, state) = (file.borrowed(), Decompress::new(true));
            Self::unread(
                size,
                Source::Zlib(Box::new(Mutex::new(Inflation {
                    file,
                    unread,
                    input: Vec::new(),
                    used: 0,
                    state,
                }))),
            )
        };
        if section.sh_flags(LittleEndian).contains(SHF_COMPRESSED) {
            const HEADER_BYTES: u64 = size_of::<CompressionHeader64<LittleEndian>>() as u64;
            let bytes = file.read_at(offset, HEADER_BYTES)?;
            let (header, _) = object::from_bytes::<CompressionHeader64<LittleEndian>>(&bytes).ok()?;
            let uncompressed_size = header.ch_size(LittleEndian);
            return match header.ch_type(LittleEndian) {
                ELFCOMPRESS_ZLIB => inflated(HEADER_BYTES, uncompressed_size),
                ELFCOMPRESS_ZSTD if uncompressed_size <= MAX_SECTION_BYTES => {
                    let data = &file.read_at(offset + HEADER_BYTES, length.checked_sub(HEADER_BYTES)?)?;
                    let format = CompressionFormat::Zstandard;
                    Some(Self::copied(&CompressedData { format, data, uncompressed_size }.decompress().ok()?))
                }
                _ => None,
            };
        }
        if file.elf()?.name_of(section).starts_with(b".zdebug_") {
            let header = file.read_at(offset, 12)?;
            return inflated(12, u64::from_be_bytes(header.strip_prefix(b"ZLIB")?.try_into().ok()?));
        }
        Self::in_file(file, offset, length)
    }

    pub fn named(file: &ModuleFile, name: &str) -> Option<Self> {
        Self::of_section(file, file.elf()?.section(name)?)
    }

    /// The bytes from this offset on.
    pub fn after(&self, offset: usize) -> Option<Self> {
        let start = self.start.checked_add(offset).filter(|&start| start <= self.end)?;
        Some(Self { start, ..self.clone() })
    }

    pub fn c_string_at(&self, offset: usize) -> Option<Vec<u8>> {
        let text = gimli::Reader::read_null_terminated_slice(&mut self.after(offset)?).ok()?;
        text.whole().map(Cow::into_owned)
    }

    /// The bytes from `position` to the end of its page, or of this range.
    #[inline]
    fn piece_at(&self, position: usize) -> gimli::Result<&[u8]> {
        let page = self.section.page(position / PAGE_BYTES).ok_or(Error::Io)?;
        let rest = &page[position % PAGE_BYTES..];
        Ok(&rest[..rest.len().min(self.end - position)])
    }

    pub fn whole(&self) -> Option<Cow<'_, [u8]>> {
        let length = self.end - self.start;
        if length == 0 {
            return Some(Cow::Borrowed(&[]));
        }
        let first = self.piece_at(self.start).ok()?;
        if first.len() == length {
            return Some(Cow::Borrowed(first));
        }
        let mut bytes = first.to_vec();
        while bytes.len() < length {
            bytes.extend(self.piece_at(self.start + bytes.len()).ok()?);
        }
        Some(Cow::Owned(bytes))
    }

    #[inline]
    fn require(&self, length: usize) -> gimli::Result<()> {
        if length <= self.end - self.start { Ok(()) } else { Err(self.too_short()) }
    }

    #[cold]
    fn too_short(&self) -> Error {
        Error::UnexpectedEof(ReaderOffsetId(self.start as u64))
    }

    #[inline(never)]
    fn read_across_pages(&mut self, mut buffer: &mut [u8]) -> gimli::Result<()> {
        while !buffer.is_empty() {
            let length = self.piece_at(self.start)?.read(buffer).map_err(|_| Error::Io)?;
            (self.start, buffer) = (self.start + length, &mut buffer[length..]);
        }
        Ok(())
    }
}

impl gimli::Reader for Bytes {
    type Endian = gimli::LittleEndian;
    type Offset = usize;

    #[inline]
    fn endian(&self) -> Self::Endian {
        gimli::LittleEndian
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.end = self.start;
    }

    #[inline]
    fn truncate(&mut self, length: usize) -> gimli::Result<()> {
        self.require(length)?;
        self.end = self.start + length;
        Ok(())
    }

    #[inline]
    fn offset_from(&self, base: &Self) -> usize {
        self.start - base.start
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    /// It serves only to word errors, and we show none.
    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> gimli::Result<usize> {
        let mut position = self.start;
        while position < self.end {
            let piece = self.piece_at(position)?;
            if let Some(index) = memchr::memchr(byte, piece) {
                return Ok(position + index - self.start);
            }
            position += piece.len();
        }
        Err(self.too_short())
    }

    #[inline]
    fn skip(&mut self, length: usize) -> gimli::Result<()> {
        self.require(length)?;
        self.start += length;
        Ok(())
    }

    #[inline]
    fn split(&mut self, length: usize) -> gimli::Result<Self> {
        self.skip(length)?;
        Ok(Self { section: Arc::clone(&self.section), start: self.start - length, end: self.start })
    }

    fn to_slice(&self) -> gimli::Result<Cow<'_, [u8]>> {
        self.whole().ok_or(Error::Io)
    }

    fn to_string(&self) -> gimli::Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::Owned).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> gimli::Result<Cow<'_, str>> {
        Ok(match self.to_slice()? {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => Cow::Owned(String::from_utf8_lossy(&bytes).into_owned()),
        })
    }

    #[inline(always)]
    fn read_slice(&mut self, buffer: &mut [u8]) -> gimli::Result<()> {
        self.require(buffer.len())?;
        let offset = self.start % PAGE_BYTES;
        let page = self.section.pages.get(self.start / PAGE_BYTES).and_then(OnceLock::get);
        let Some(bytes) = page.and_then(|page| page.get(offset..offset + buffer.len())) else {
            return self.read_across_pages(buffer);
        };
        buffer.copy_from_slice(bytes);
        self.start += buffer.len();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::path::Path;

    use gimli::Reader;

    use super::*;

    fn contents() -> Vec<u8> {
        (0..5 * PAGE_BYTES as u32 + 77)
            .map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8 | 1)
            .collect()
    }

    fn compressed(cut: usize) -> Bytes {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::none());
        encoder.write_all(&contents()).unwrap();
        let stored = encoder.finish().unwrap();
        let (unread, file) = (0..(stored.len() - cut) as u64, ModuleFile::in_memory(Path::new("z"), stored));
        let inflation = Inflation { file, unread, input: Vec::new(), used: 0, state: Decompress::new(true) };
        Bytes::unread(contents().len() as u64, Source::Zlib(Box::new(Mutex::new(inflation)))).unwrap()
    }

    fn pages_read(bytes: &Bytes) -> Vec<bool> {
        bytes.section.pages.iter().map(|page| page.get().is_some()).collect()
    }

    #[test]
    fn only_the_pages_that_are_needed_are_read_and_a_word_may_straddle_two() {
        let (contents, at) = (contents(), 3 * PAGE_BYTES - 3);
        let file = ModuleFile::in_memory(Path::new("p"), [&[0; 5], &contents[..]].concat());
        let plain = Bytes::in_file(&file, 5, contents.len() as u64).unwrap();
        for (bytes, reads_earlier) in [(plain, false), (compressed(0), true)] {
            let word = bytes.after(at).unwrap().read_u64();
            assert_eq!(word, Ok(u64::from_le_bytes(*contents[at..].first_chunk().unwrap())));
            assert_eq!(pages_read(&bytes), [reads_earlier, reads_earlier, true, true, false, false]);
            assert_eq!(bytes.whole().unwrap(), contents);
            assert!(bytes.find(0).is_err() && bytes.after(contents.len() - 7).unwrap().read_u64().is_err());
        }
        assert!(Bytes::in_file(&file, 6, contents.len() as u64).is_none());
    }

    #[test]
    fn a_stream_that_is_cut_short_keeps_its_whole_pages_and_gives_no_others() {
        let bytes = compressed(2 * PAGE_BYTES);
        for _ in 0..2 {
            assert_eq!(bytes.after(5 * PAGE_BYTES).unwrap().read_u8(), Err(Error::Io));
        }
        assert_eq!(pages_read(&bytes), [true, true, true, false, false, false]);
    }
}
