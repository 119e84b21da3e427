//! Reads an executable or library piece by piece, and notices when it has been replaced.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use object::elf::{PF_W, PF_X, PT_LOAD, ProgramHeader64};
use object::read::elf::{ElfFile64, ElfSegment64, ProgramHeader};
use object::{CompressionFormat, LittleEndian, Object, ObjectSection, ObjectSegment, ReadCache};
use tickscope_os::files::{self, Links};

pub(super) type Elf<'a> = ElfFile64<'a, LittleEndian, &'a ReadCache<Cursor>>;

/// The functions of a part of the kernel, in order of offset.
pub(super) type KernelFunctions = Arc<[(Range<u64>, Box<str>)]>;

/// More than any real section, and little enough that a length which lies is refused and not allocated.
const MAX_SECTION_BYTES: u64 = 8 << 30;

/// Tells two versions of a file apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileVersion {
    /// The device and the inode.
    identity: [u64; 2],
    length: u64,
    modified: Option<SystemTime>,
}

impl FileVersion {
    /// For a file that is on no device, and is known only by a hash of its contents.
    pub(super) fn of_contents(hash: u64) -> Self {
        Self { identity: [u64::MAX, hash], ..Self::default() }
    }

    fn of(metadata: &Metadata) -> Self {
        Self {
            identity: files::facts(metadata).identity,
            length: metadata.len(),
            modified: metadata.modified().ok(),
        }
    }
}

/// A file that is closed only if its descriptor still leads to it. A program that profiles itself may close the descriptor,
/// and use its number for something else.
struct OpenFile {
    /// This is `None` only while being dropped.
    file: Option<File>,
    identity: [u64; 2],
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if self.version_now().is_none_or(|now| now.identity != self.identity) {
            #[allow(clippy::forget_non_drop, reason = "a target with no files has nothing to close")]
            std::mem::forget(self.file.take());
        }
    }
}

impl OpenFile {
    fn version_now(&self) -> Option<FileVersion> {
        Some(FileVersion::of(&self.file.as_ref()?.metadata().ok()?))
    }
}

#[derive(Clone)]
enum Data {
    File(Arc<OpenFile>),
    Bytes(Arc<Vec<u8>>),
}

/// An executable or library. It stays open, so it can still be read when it has been deleted or another has taken its name.
#[derive(Clone)]
pub struct ModuleFile {
    pub(super) path: PathBuf,
    data: Option<Data>,
    length: u64,
    pub(super) version: FileVersion,
    /// Where in the file its code begins.
    pub(super) code_offset: u64,
    /// A part of the kernel has these in place of any contents.
    pub(super) kernel_functions: Option<KernelFunctions>,
}

impl ModuleFile {
    pub fn open(path: &Path) -> Option<Self> {
        // Opening a device can have effects, and opening a pipe can block.
        if !path.is_file() {
            return None;
        }
        let file = files::open_without_waiting(path, Links::Follow).ok()?;
        let metadata = file.metadata().ok()?;
        let version = FileVersion::of(&metadata);
        let data = Some(Data::File(Arc::new(OpenFile { file: Some(file), identity: version.identity })));
        Some(Self {
            path: path.to_owned(),
            data,
            length: metadata.len(),
            version,
            code_offset: 0,
            kernel_functions: None,
        })
    }

    pub(super) fn in_memory(path: &Path, bytes: Vec<u8>) -> Self {
        let length = bytes.len() as u64;
        let data = Some(Data::Bytes(bytes.into()));
        Self {
            path: path.to_owned(),
            data,
            length,
            version: FileVersion::default(),
            code_offset: 0,
            kernel_functions: None,
        }
    }

    pub(super) fn of_kernel(path: &Path, functions: KernelFunctions) -> Self {
        Self { kernel_functions: Some(functions), ..Self::in_memory(path, Vec::new()) }
    }

    pub fn version(&self) -> FileVersion {
        self.version
    }

    pub fn has_build_id(&self, build_id: &[u8]) -> bool {
        self.with_elf(|elf| Some(elf.build_id().ok()?? == build_id)) == Some(true)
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

    /// What a function that has no name is called, as in `libc.so.6+0x1234`.
    pub(super) fn label_at(&self, address: u64) -> String {
        format!("{}+{address:#x}", self.name())
    }

    pub fn is_open(&self) -> bool {
        matches!(self.data, Some(Data::File(_)))
    }

    /// Lets go of the file. From now on it is opened by its path when needed.
    pub fn close(&mut self) {
        self.data = None;
    }

    /// Returns `None` if the file has been overwritten: its names would be those of other code.
    pub(super) fn cursor(&self) -> Option<Cursor> {
        let is_unchanged = |data: &Data| match data {
            Data::File(open) => open.version_now() == Some(self.version),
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
        if offset.checked_add(length)? > self.length {
            return None;
        }
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, length as usize).collect();
        Cursor { position: offset, ..self.cursor()? }.read_exact(Arc::get_mut(&mut bytes)?).ok()?;
        Some(bytes)
    }

    /// A section's address and contents, decompressed. An empty section counts as missing.
    pub(super) fn section(&self, elf: &Elf<'_>, name: &str) -> Option<(u64, Arc<[u8]>)> {
        self.contents_of(&elf.section_by_name(name)?)
    }

    pub(super) fn contents_of<'a>(&self, section: &impl ObjectSection<'a>) -> Option<(u64, Arc<[u8]>)> {
        let range = section.compressed_file_range().ok()?;
        if range.uncompressed_size > MAX_SECTION_BYTES {
            return None;
        }
        let bytes = match range.format {
            CompressionFormat::None => self.read_at(range.offset, range.compressed_size)?,
            _ => section.uncompressed_data().ok()?.into(),
        };
        if bytes.is_empty() { None } else { Some((section.address(), bytes)) }
    }
}

pub(super) fn is_code(header: &ProgramHeader64<LittleEndian>) -> bool {
    header.p_type(LittleEndian) == PT_LOAD && header.p_flags(LittleEndian).contains(PF_X)
}

/// A range of addresses that is loaded from the file.
pub(super) struct Segment {
    pub addresses: Range<u64>,
    pub file_offset: u64,
}

impl Segment {
    pub fn all_of(elf: &Elf<'_>) -> Vec<Self> {
        let convert = |segment: ElfSegment64<'_, '_, _, _>| {
            let (file_offset, length) = segment.file_range();
            Self { addresses: segment.address()..segment.address().saturating_add(length), file_offset }
        };
        elf.segments().map(convert).collect()
    }

    /// Where in the file the byte at `address` is, if it is in this segment.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        if !self.addresses.contains(&address) {
            return None;
        }
        self.file_offset.checked_add(address - self.addresses.start)
    }
}

/// The part of the last writable segment that comes from the file.
pub(super) fn variables_of(elf: &Elf<'_>) -> Range<u64> {
    let last = elf.elf_program_headers().iter().rfind(|header| {
        header.p_type(LittleEndian) == PT_LOAD && header.p_flags(LittleEndian).contains(PF_W)
    });
    last.map_or(0..0, |last| {
        let start = last.p_vaddr(LittleEndian);
        start..start.saturating_add(last.p_filesz(LittleEndian))
    })
}

/// Reads a module's file from a position of its own.
pub(super) struct Cursor {
    data: Data,
    length: u64,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &self.data {
            Data::File(open) => {
                open.file.as_ref().map_or(Ok(0), |file| files::read_at(file, buffer, self.position))?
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
