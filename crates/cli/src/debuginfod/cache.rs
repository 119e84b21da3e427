//! The folder of downloaded debug files, which is shared with gdb, perf and the other clients of elfutils.
//!
//! A file is at `BUILD_ID/debuginfo`, and an empty one means that no server had it. Files at the top hold settings, in seconds.

use std::fs::{self, DirBuilder, File, FileTimes};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tickscope_os::files::create_private;
use tickscope_symbols::ModuleFile;
use tickscope_text::hex;

const ENTRY: &str = "debuginfo";

/// A setting's file, and its default.
type Setting = (&'static str, u64);

const MISS_LIFETIME: Setting = ("cache_miss_s", 600);
const UNUSED_LIFETIME: Setting = ("max_unused_age_s", 7 * 86_400);
/// Its file was last written when the cache was last cleaned.
const CLEANING_INTERVAL: Setting = ("cache_clean_interval_s", 86_400);

pub struct Cache {
    pub folder: PathBuf,
}

pub enum Cached {
    File(PathBuf),
    /// No server had it a short while ago.
    Miss,
    Nothing,
}

/// A file that is being written beside its entry, so that no other client sees half of it. Dropping it removes it.
pub struct Draft {
    pub file: File,
    path: PathBuf,
}

impl Cache {
    fn entry(&self, build_id: &[u8]) -> PathBuf {
        self.folder.join(hex(build_id)).join(ENTRY)
    }

    fn setting(&self, (name, default): Setting) -> Duration {
        let text = fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        Duration::from_secs(text.trim().parse().unwrap_or(default))
    }

    pub fn look_up(&self, build_id: &[u8]) -> Cached {
        let path = self.entry(build_id);
        let Ok(metadata) = path.metadata() else { return Cached::Nothing };
        if metadata.len() == 0 && age(metadata.modified()) < self.setting(MISS_LIFETIME) {
            return Cached::Miss;
        }
        if !has_build_id(&path, build_id) {
            return Cached::Nothing;
        }
        // Cleaning goes by this time, which many file systems do not keep up by themselves.
        let _ = File::open(&path)
            .and_then(|file| file.set_times(FileTimes::new().set_accessed(SystemTime::now())));
        Cached::File(path)
    }

    pub fn begin(&self, build_id: &[u8]) -> io::Result<Draft> {
        let mut folders = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        folders.recursive(true).create(self.folder.join(hex(build_id)))?;
        // Processes in different containers can have one id.
        let unique = format!("{}-{}", std::process::id(), tickscope_recorder::unix_time_ns());
        let path = self.entry(build_id).with_extension(unique);
        Ok(Draft { file: create_private(&path)?, path })
    }

    pub fn note_miss(&self, build_id: &[u8]) -> io::Result<()> {
        // Another client, with other servers, may have got the file meanwhile.
        if !has_build_id(&self.entry(build_id), build_id) {
            self.begin(build_id)?.keep()?;
        }
        Ok(())
    }

    /// Removes the debug files that have long been unused, if that is due. Other kinds of file are left to their clients.
    pub fn clean(&self) -> io::Result<()> {
        let (stamp, interval) = (self.folder.join(CLEANING_INTERVAL.0), self.setting(CLEANING_INTERVAL));
        if stamp.metadata().is_ok_and(|stamp| age(stamp.modified()) < interval) {
            return Ok(());
        }
        fs::write(stamp, interval.as_secs().to_string())?;
        let lifetime = self.setting(UNUSED_LIFETIME);
        for folder in fs::read_dir(&self.folder)?.flatten() {
            let is_build_id = folder.file_name().as_encoded_bytes().iter().all(u8::is_ascii_hexdigit);
            if !is_build_id || !folder.file_type()?.is_dir() {
                continue;
            }
            for file in fs::read_dir(folder.path())?.flatten() {
                let is_unused = file.metadata().is_ok_and(|metadata| age(metadata.accessed()) > lifetime);
                if is_unused
                    && file.path().file_stem() == Some(ENTRY.as_ref())
                    && fs::remove_file(file.path()).is_ok()
                {
                    // This fails unless the folder is now empty.
                    let _ = fs::remove_dir(folder.path());
                }
            }
        }
        Ok(())
    }
}

impl Draft {
    pub fn has_build_id(&self, build_id: &[u8]) -> bool {
        has_build_id(&self.path, build_id)
    }

    /// Makes it the entry, and returns the path of that.
    pub fn keep(self) -> io::Result<PathBuf> {
        let entry = self.path.with_file_name(ENTRY);
        fs::rename(&self.path, &entry)?;
        Ok(entry)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn has_build_id(path: &Path, build_id: &[u8]) -> bool {
    ModuleFile::open(path).is_some_and(|file| file.has_build_id(build_id))
}

fn age(time: io::Result<SystemTime>) -> Duration {
    time.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}
