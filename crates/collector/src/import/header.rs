//! Opening a perf.data. Its reader allocates whatever a size or a count says, so each of those is checked here first.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use linux_perf_data::{Feature, PerfFile, PerfFileReader};
use tickscope_text::reason;

use super::fields::Fields;

const DAMAGED: &str = "it is cut short or damaged; let `perf record` finish, and copy all of it";

const FILE_HEADER_BYTES: u64 = 104;
const PIPE_HEADER_BYTES: u64 = 16;
// The records with which a pipe's output begins.
const HEADER_ATTRIBUTES: u32 = 64;
const HEADER_FEATURE: u32 = 80;
/// This record is followed by as many bytes as its first word says.
const AUXILIARY_TRACE: u32 = 71;
// The features that have counts.
const COMMAND_LINE: u64 = 11;
const EVENT_DESCRIPTIONS: u64 = 12;

/// A message for the user, which says what to do.
pub struct ImportError(pub String);

pub(super) fn unreadable(path: &Path, why: impl std::fmt::Display) -> ImportError {
    ImportError(format!("cannot read {}: {why}", path.display()))
}

/// The reader of perf's format trusts the file in places, so a fault in it counts as damage, as `None` does.
pub(super) fn guarded<T>(path: &Path, read: impl FnOnce() -> Option<T>) -> Result<T, ImportError> {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let outcome = catch_unwind(AssertUnwindSafe(read));
    std::panic::set_hook(hook);
    outcome.ok().flatten().ok_or_else(|| unreadable(path, DAMAGED))
}

pub(super) fn open(path: &Path) -> Result<PerfFileReader<BufReader<File>>, ImportError> {
    let io = |error: std::io::Error| {
        unreadable(path, format_args!("{}; name a file that `perf record` wrote", reason(&error)))
    };
    let (mut file, mut header) = (File::open(path).map_err(io)?, Vec::new());
    (&file).take(FILE_HEADER_BYTES).read_to_end(&mut header).and_then(|_| file.rewind()).map_err(io)?;
    let Some(header) = header.strip_prefix(b"PERFILE2") else {
        return Err(unreadable(path, "it is not a perf.data; make one with `perf record -g`"));
    };
    let checker = Checker { file: &file, length: file.metadata().map_err(io)?.len() };
    let mut header = Fields(header);
    let is_of_pipe = header.u64() == Some(PIPE_HEADER_BYTES);
    let checked = if is_of_pipe { checker.check_pipe() } else { checker.check_file(header) };
    guarded(path, || {
        checked.and(file.rewind().ok())?;
        let input = BufReader::new(file);
        if is_of_pipe { PerfFileReader::parse_pipe(input) } else { PerfFileReader::parse_file(input) }.ok()
    })
}

/// Each event's `read_format`, with the bits that the reader drops because it does not know them.
pub(super) fn read_formats(file: &PerfFile) -> Vec<u64> {
    const OFFSET: usize = 32;
    let described =
        file.feature_section_data(Feature::EVENT_DESC).and_then(attributes_in).unwrap_or_default();
    let format = |index: usize| Fields(described.get(index)?.get(OFFSET..)?).u64();
    let events = file.event_attributes().iter().enumerate();
    events.map(|(index, event)| format(index).unwrap_or(event.attr.read_format.bits())).collect()
}

/// The bytes of each event's attributes, or `None` if the descriptions do not fit their section.
fn attributes_in(descriptions: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut fields, mut all) = (Fields(descriptions), Vec::new());
    let (count, attribute_bytes) = (fields.u32()?, fields.u32()?);
    for _ in 0..count {
        all.push(fields.bytes(attribute_bytes.into())?);
        let (id_count, name_bytes) = (fields.u32()?, fields.u32()?);
        fields.bytes(u64::from(name_bytes) + 8 * u64::from(id_count))?;
    }
    Some(all)
}

fn check_feature(feature: u64, bytes: &[u8]) -> Option<()> {
    match feature {
        COMMAND_LINE => (Fields(bytes).u32()? as usize <= bytes.len()).then_some(()),
        EVENT_DESCRIPTIONS => attributes_in(bytes).map(drop),
        _ => Some(()),
    }
}

struct Checker<'a> {
    file: &'a File,
    length: u64,
}

impl Checker<'_> {
    /// Takes a section's offset and size, if it lies within the file.
    fn section(&self, fields: &mut Fields<'_>) -> Option<(u64, u64)> {
        let (offset, size) = (fields.u64()?, fields.u64()?);
        (offset.checked_add(size)? <= self.length).then_some((offset, size))
    }

    fn read(&self, (offset, size): (u64, u64)) -> Option<Vec<u8>> {
        let (mut file, mut bytes) = (self.file, Vec::new());
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.take(size).read_to_end(&mut bytes)).ok()?;
        (bytes.len() as u64 == size).then_some(bytes)
    }

    /// `header` is what follows the header's own size.
    fn check_file(&self, mut header: Fields<'_>) -> Option<()> {
        let entry_bytes = usize::try_from(header.u64()?).ok().filter(|&bytes| bytes > 16)?;
        let attributes = self.read(self.section(&mut header)?)?;
        for entry in attributes.chunks_exact(entry_bytes) {
            self.section(&mut Fields(&entry[entry_bytes - 16..]))?;
        }
        let (data_at, data_bytes) = self.section(&mut header).filter(|&(_, size)| size > 0)?;
        let (_, event_type_bytes) = self.section(&mut header)?;
        let bits = header.bytes(32)?;
        let features =
            Vec::from_iter((0..256).filter(|&bit: &u64| bits[bit as usize / 8] >> (bit % 8) & 1 == 1));
        // No perf has written event types in place of descriptions since 2011.
        if event_type_bytes > 0 && !features.contains(&EVENT_DESCRIPTIONS) {
            return None;
        }
        let table = self.read((data_at + data_bytes, 16 * features.len() as u64))?;
        let mut table = Fields(&table);
        for feature in features {
            check_feature(feature, &self.read(self.section(&mut table)?)?)?;
        }
        self.check_records(data_at, data_at + data_bytes)
    }

    /// Any other damage among the records is left to the reader.
    fn check_records(&self, mut offset: u64, end: u64) -> Option<()> {
        let mut input = BufReader::with_capacity(1 << 16, self.file);
        input.seek(SeekFrom::Start(offset)).ok()?;
        let mut head = [0; 16];
        while offset < end && input.read_exact(&mut head).is_ok() {
            let (kind, mut size) = (Fields(&head).u32()?, Fields(&head).u64()? >> 48);
            if kind == AUXILIARY_TRACE {
                size = size.checked_add(Fields(&head[8..]).u64()?).filter(|&size| size <= end - offset)?;
            }
            if size == 0 {
                break;
            }
            input.seek_relative(size as i64 - head.len() as i64).ok()?;
            offset += size;
        }
        Some(())
    }

    fn check_pipe(&self) -> Option<()> {
        let mut offset = PIPE_HEADER_BYTES;
        while let Some(header) = self.read((offset, 8)) {
            let (kind, size) = (Fields(&header).u32()?, Fields(&header).u64()? >> 48);
            if ![HEADER_ATTRIBUTES, HEADER_FEATURE].contains(&kind) {
                break;
            }
            let body = self.read((offset + 8, size.checked_sub(8)?))?;
            if kind == HEADER_FEATURE {
                let mut body = Fields(&body);
                check_feature(body.u64()?, body.0)?;
            }
            offset += size;
        }
        self.check_records(offset, self.length)
    }
}
