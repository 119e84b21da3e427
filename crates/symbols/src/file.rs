//! Reads an executable or library piece by piece, and notices when it has been replaced.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::SystemTime;

use object::LittleEndian;
use object::read::elf::SectionHeader;
use tickscope_os::files::{self, Links};

use crate::elf::{Elf, Header};

/// The functions of a part of the kernel, in order of offset.
pub(super) type KernelFunctions = Arc<[(Range<u64>, Box<str>)]>;

/// A table is read through in pieces of about this size, so that its memory is used again and again.
const PIECE_BYTES: u64 = 96 << 10;

/// Tells two versions of a file apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileVersion {
    /// The device and the inode.
    identity: [u64; 2],
    length: u64,
    pub(super) modified: Option<SystemTime>,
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
    /// It is open for as long as another holds it.
    Borrowed(Weak<OpenFile>),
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
    /// All copies share it.
    elf: Arc<OnceLock<Option<Elf>>>,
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
            elf: Arc::default(),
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
            elf: Arc::default(),
        }
    }

    pub(super) fn of_kernel(path: &Path, functions: KernelFunctions) -> Self {
        Self { kernel_functions: Some(functions), ..Self::in_memory(path, Vec::new()) }
    }

    pub fn version(&self) -> FileVersion {
        self.version
    }

    pub fn has_build_id(&self, build_id: &[u8]) -> bool {
        self.elf().and_then(|elf| elf.build_id.as_deref()) == Some(build_id)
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

    /// A copy that does not keep the file open.
    pub(super) fn borrowed(&self) -> Self {
        let data = match &self.data {
            Some(Data::File(open)) => Some(Data::Borrowed(Arc::downgrade(open))),
            other => other.clone(),
        };
        Self { data, ..self.clone() }
    }

    /// Whether this was borrowed from `other`, or from a copy of it.
    pub(super) fn is_same_opening(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.elf, &other.elf)
    }

    pub(super) fn is_at_path(&self) -> bool {
        self.path.metadata().is_ok_and(|metadata| FileVersion::of(&metadata) == self.version)
    }

    /// Returns `None` if the file has been overwritten: its names would be those of other code.
    pub(super) fn cursor_at(&self, position: u64) -> Option<Cursor> {
        let if_unchanged = |data: &Data| {
            let open = match data {
                Data::File(open) => Arc::clone(open),
                Data::Borrowed(open) => open.upgrade()?,
                Data::Bytes(_) => return Some(data.clone()),
            };
            (open.version_now() == Some(self.version)).then_some(Data::File(open))
        };
        let reopened = || if_unchanged(&Self::open(&self.path)?.data?);
        let data = self.data.as_ref().and_then(if_unchanged).or_else(reopened)?;
        Some(Cursor { data, length: self.length, position })
    }

    pub(super) fn elf(&self) -> Option<&Elf> {
        self.elf.get_or_init(|| Elf::parse(self.cursor_at(0)?)).as_ref()
    }

    pub(super) fn read_at(&self, offset: u64, length: u64) -> Option<Arc<[u8]>> {
        if offset.checked_add(length)? > self.length {
            return None;
        }
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, length as usize).collect();
        self.cursor_at(offset)?.read_exact(Arc::get_mut(&mut bytes)?).ok()?;
        Some(bytes)
    }

    /// Visits a section in pieces, each with its offset. A piece goes on for `overlap` bytes into the next.
    pub(super) fn for_each_piece(
        &self,
        section: &Header,
        overlap: usize,
        mut visit: impl FnMut(u64, &[u8]),
    ) -> Option<()> {
        let (start, length) = section.file_range(LittleEndian)?;
        let (mut cursor, mut piece) = (self.cursor_at(start)?, Vec::new());
        for offset in (0..length).step_by(PIECE_BYTES as usize) {
            piece.resize((length - offset).min(PIECE_BYTES + overlap as u64) as usize, 0);
            cursor.position = start.checked_add(offset)?;
            cursor.read_exact(&mut piece).ok()?;
            visit(offset, &piece);
        }
        Some(())
    }

    pub(super) fn for_each_row<Row: object::Pod>(
        &self,
        table: &Header,
        mut visit: impl FnMut(&Row),
    ) -> Option<()> {
        const { assert!(PIECE_BYTES.is_multiple_of(size_of::<Row>() as u64)) };
        self.for_each_piece(table, 0, |_, piece| {
            for row in rows_in(piece) {
                visit(row);
            }
        })
    }
}

pub(super) fn rows_in<Row: object::Pod>(bytes: &[u8]) -> &[Row] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<Row>()).map_or(&[], |(rows, _)| rows)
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
            Data::Borrowed(_) => 0,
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
