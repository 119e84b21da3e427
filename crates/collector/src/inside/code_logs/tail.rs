//! Reading a file that another process is writing, in a folder that anyone can write.

use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tickscope_format::records::BUILTIN;
use tickscope_os::files::{Links, facts, free_start, open_without_waiting, read_at};
use tickscope_probe::sys;
use tickscope_runtimes::{Dialect, LogEvent, LogFormat, LogReader};

/// So much is read at a time, so that the rings never wait for a large file.
const BATCH_BYTES: u64 = 4 << 20;
/// A file's times can lag the clock by a kernel tick.
const CLOCK_SLACK_NS: u64 = 20_000_000;
const COMPARED_BYTES: u64 = 64;
/// The space of a log that we caused is freed in pieces of this size.
const FREED_BYTES: u64 = 1 << 20;

/// The file is a link, no plain file, or another user's.
pub(super) struct Untrusted;

pub(super) struct Tail {
    path: PathBuf,
    file: File,
    format: LogFormat,
    pub reader: LogReader,
    position: u64,
    /// The bytes before this take no space.
    freed: u64,
    /// The bytes before `position`. If they have changed, the file has been written anew.
    last_bytes: Vec<u8>,
    pub modified_ns: u64,
    /// The log has announced some code that is not the runtime's own.
    pub is_past_builtins: bool,
    /// The length and the time of change at the last read.
    stamp: (u64, Option<SystemTime>),
}

/// When a file was last changed, on the monotonic clock.
fn modified_ns(metadata: &Metadata) -> u64 {
    let age = metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
    sys::now_ns().saturating_sub(age.as_nanos() as u64)
}

fn is_trusted(metadata: &Metadata, users: &[u32]) -> bool {
    metadata.is_file() && facts(metadata).links <= 1 && users.contains(&facts(metadata).owner)
}

impl Tail {
    /// What was written before `began_ns` is an earlier process's, and is passed over.
    pub fn open(
        path: &Path,
        format: LogFormat,
        dialect: Dialect,
        users: &[u32],
        began_ns: u64,
    ) -> Result<Option<Self>, Untrusted> {
        let Ok(listed) = path.symlink_metadata() else { return Ok(None) };
        if !is_trusted(&listed, users) {
            return Err(Untrusted);
        }
        let Ok(file) = open_without_waiting(path, Links::Refuse) else {
            return Ok(None);
        };
        let metadata = file.metadata().ok().filter(|opened| is_trusted(opened, users)).ok_or(Untrusted)?;
        let is_stale = modified_ns(&metadata) + CLOCK_SLACK_NS < began_ns;
        if is_stale && format == LogFormat::Jitdump {
            return Ok(None);
        }
        let mut tail = Self {
            path: path.into(),
            file,
            format,
            reader: LogReader::new(format, dialect),
            position: if is_stale { metadata.len() } else { 0 },
            freed: 0,
            last_bytes: Vec::new(),
            modified_ns: 0,
            is_past_builtins: false,
            stamp: (0, None),
        };
        tail.last_bytes = tail.bytes_before_position();
        Ok(Some(tail))
    }

    fn bytes(&self, from: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        let read = read_at(&self.file, &mut bytes, from).unwrap_or(0);
        bytes.truncate(read);
        bytes
    }

    fn bytes_before_position(&self) -> Vec<u8> {
        self.bytes(self.position.saturating_sub(COMPARED_BYTES), self.position.min(COMPARED_BYTES))
    }

    /// Returns the next batch, and whether there is more. `is_last` says that the writer is gone.
    pub fn read(&mut self, is_last: bool) -> (Vec<LogEvent>, bool) {
        let mut found = Vec::new();
        let Ok(metadata) = self.file.metadata() else { return (found, false) };
        let stamp = (metadata.len(), metadata.modified().ok());
        if stamp != self.stamp && self.bytes_before_position() != self.last_bytes {
            (self.position, self.freed) = (0, 0);
            self.reader = LogReader::new(self.format, self.reader.dialect);
        }
        self.stamp = stamp;
        let bytes = self.bytes(self.position, metadata.len().saturating_sub(self.position).min(BATCH_BYTES));
        self.position += bytes.len() as u64;
        let has_more = !bytes.is_empty() && self.position < metadata.len();
        self.reader.feed(&bytes, is_last && !has_more, &mut found);
        if !bytes.is_empty() || self.position == 0 {
            self.last_bytes = self.bytes_before_position();
            self.modified_ns = modified_ns(&metadata);
        }
        self.is_past_builtins |=
            found.iter().any(|logged| matches!(logged, LogEvent::Code { info, .. } if info.tier != BUILTIN));
        (found, has_more)
    }

    /// Frees the space of what has been read, for a log that nobody else wants. The last batch stays, since after an `exec`
    /// it may turn out to have been the next program's.
    pub fn free_old_part(&mut self) {
        let end = self.position.saturating_sub(BATCH_BYTES) / FREED_BYTES * FREED_BYTES;
        if end > self.freed {
            self.freed = end;
            let _ = free_start(&self.file, end);
        }
    }

    fn is_at_its_path(&self) -> Option<bool> {
        let [own, listed] = [self.file.metadata().ok()?, self.path.symlink_metadata().ok()?]
            .map(|metadata| facts(&metadata).identity);
        Some(own == listed)
    }

    /// Whether another file has taken its name.
    pub fn is_replaced(&self) -> bool {
        self.is_at_its_path() == Some(false)
    }

    pub fn remove(&self) {
        if self.is_at_its_path() == Some(true) {
            let _ = std::fs::remove_file(&self.path);
            // A writer that outlives the recording keeps the file open.
            let _ = free_start(&self.file, self.position);
        }
    }
}
