//! An executable or library that is read piece by piece.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::read::elf::ElfFile64;
use object::{CompressionFormat, LittleEndian, Object, ObjectSection, ObjectSegment, ReadCache};
use tickscope_os::files::{self, Links};

pub(super) type Elf<'a> = ElfFile64<'a, LittleEndian, &'a ReadCache<Cursor>>;

/// More than any real section, and little enough that a length which lies is refused and not allocated.
const MAX_SECTION_BYTES: u64 = 8 << 30;

/// Differs between two versions of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp([u64; 5]);

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let modified = metadata
            .modified()
            .ok()
            .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok())
            .unwrap_or_default();
        let [device, number] = files::facts(metadata).identity;
        Self([device, number, metadata.len(), modified.as_secs(), modified.subsec_nanos().into()])
    }
}

/// In a program that profiles itself, the program may close it and use its number for something else.
struct Held(Option<File>, Stamp);

impl Drop for Held {
    fn drop(&mut self) {
        let is_same_file =
            |file: &File| file.metadata().is_ok_and(|now| Stamp::of(&now).0[..2] == self.1.0[..2]);
        let _ = std::mem::ManuallyDrop::new(self.0.take_if(|file| !is_same_file(file)));
    }
}

#[derive(Clone)]
enum Data {
    File(Arc<Held>),
    Bytes(Arc<[u8]>),
}

/// It stays open, so it can still be read when it has been deleted or another has taken its name.
#[derive(Clone)]
pub struct ModuleFile {
    pub(super) path: PathBuf,
    data: Option<Data>,
    length: u64,
    stamp: Stamp,
    pub(super) code_offset: u64,
}

impl ModuleFile {
    pub fn open(path: &Path) -> Option<Self> {
        // Opening a device can have effects, and opening a pipe can block.
        path.metadata().ok().filter(Metadata::is_file)?;
        let file = files::open_without_waiting(path, Links::Follow).ok()?;
        let metadata = file.metadata().ok()?;
        let stamp = Stamp::of(&metadata);
        let data = Some(Data::File(Arc::new(Held(Some(file), stamp))));
        Some(Self { path: path.to_owned(), data, length: metadata.len(), stamp, code_offset: 0 })
    }

    pub(super) fn in_memory(path: &Path, bytes: Vec<u8>) -> Self {
        let (length, data) = (bytes.len() as u64, Some(Data::Bytes(bytes.into())));
        Self { path: path.to_owned(), data, length, stamp: Stamp::default(), code_offset: 0 }
    }

    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    pub fn code_offset(&self) -> u64 {
        self.code_offset
    }

    pub(super) fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn is_open(&self) -> bool {
        matches!(self.data, Some(Data::File(_)))
    }

    /// From now on it is opened by its path when needed.
    pub fn close(&mut self) {
        self.data = None;
    }

    /// `None` if the file has been overwritten: its names would be those of other code.
    pub(super) fn cursor(&self) -> Option<Cursor> {
        let is_unchanged = |data: &Data| match data {
            Data::File(held) => {
                held.0.iter().flat_map(File::metadata).any(|now| Stamp::of(&now) == self.stamp)
            }
            Data::Bytes(_) => true,
        };
        let data = self
            .data
            .clone()
            .filter(is_unchanged)
            .or_else(|| Self::open(&self.path)?.data.filter(is_unchanged))?;
        Some(Cursor { data, length: self.length, position: 0 })
    }

    pub(super) fn with_elf<T>(&self, work: impl FnOnce(&Elf<'_>) -> Option<T>) -> Option<T> {
        work(&Elf::parse(&ReadCache::new(self.cursor()?)).ok()?)
    }

    pub(super) fn read_at(&self, offset: u64, length: u64) -> Option<Arc<[u8]>> {
        offset.checked_add(length).filter(|&end| end <= self.length)?;
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, length as usize).collect();
        Cursor { position: offset, ..self.cursor()? }.read_exact(Arc::get_mut(&mut bytes)?).ok()?;
        Some(bytes)
    }

    /// A section's address and contents, decompressed.
    pub(super) fn section(&self, elf: &Elf<'_>, name: &str) -> Option<(u64, Arc<[u8]>)> {
        let section = elf.section_by_name(name)?;
        let range = section
            .compressed_file_range()
            .ok()
            .filter(|range| range.uncompressed_size <= MAX_SECTION_BYTES)?;
        let bytes = match range.format {
            CompressionFormat::None => self.read_at(range.offset, range.compressed_size)?,
            _ => section.uncompressed_data().ok()?.into(),
        };
        Some((section.address(), bytes)).filter(|(_, bytes)| !bytes.is_empty())
    }
}

/// Where in the file the byte at `address` is.
pub(super) fn file_offset(elf: &Elf<'_>, address: u64) -> Option<u64> {
    elf.segments().find_map(|segment| {
        let (offset, length) = segment.file_range();
        offset.checked_add(address.checked_sub(segment.address()).filter(|&into| into < length)?)
    })
}

pub(super) struct Cursor {
    data: Data,
    length: u64,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &self.data {
            Data::File(held) => {
                held.0.as_ref().map_or(Ok(0), |file| files::read_at(file, buffer, self.position))?
            }
            Data::Bytes(bytes) => bytes.get(self.position as usize..).unwrap_or_default().read(buffer)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(step) => self.length.saturating_add_signed(step),
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
        };
        Ok(self.position)
    }
}
