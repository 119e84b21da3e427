//! Finding and reading the source files that an interpreter names.

use std::io::Read;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use tickscope_os::files::{Links, open_without_waiting};
use tickscope_os::mappings::as_path;
use tickscope_os::process::Process;
use tickscope_recorder::PeriodicTimer;

const MAX_SOURCE_BYTES: u64 = 8 << 20;
/// Past this much, the texts that were kept are dropped.
const MAX_KEPT_BYTES: usize = 1 << 20;
/// What keeping a file is taken to cost, beside its text.
const ENTRY_BYTES: usize = 256;

pub struct Sources {
    process: Process,
    /// The working folder in which the program began. It may have moved on, or ended, by the time of a sample.
    pub start_folder: Option<PathBuf>,
    working_folder: Option<PathBuf>,
    folder_timer: PeriodicTimer,
    /// For relative names, in that folder. All the functions of a file have the same one.
    absolute_paths: FxHashMap<Vec<u8>, Option<PathBuf>>,
    texts: FxHashMap<PathBuf, Option<String>>,
    kept_bytes: usize,
    has_map: FxHashMap<PathBuf, bool>,
}

impl Sources {
    pub fn new(pid: u32) -> Self {
        Self {
            start_folder: None,
            process: Process::new(pid),
            working_folder: None,
            folder_timer: PeriodicTimer::every_ms(1),
            absolute_paths: FxHashMap::default(),
            texts: FxHashMap::default(),
            kept_bytes: 0,
            has_map: FxHashMap::default(),
        }
    }

    /// A name that leads to no file, such as `<string>`, stays as it is.
    pub fn absolute_path(&mut self, name: Vec<u8>) -> PathBuf {
        let path = as_path(&name);
        if !path.is_relative() || name.is_empty() {
            return path;
        }
        if self.folder_timer.is_due() || self.working_folder.is_none() {
            let folder = self.process.working_folder();
            if folder != self.working_folder || self.absolute_paths.len() > MAX_KEPT_BYTES / ENTRY_BYTES {
                self.absolute_paths.clear();
            }
            self.working_folder = folder;
        }
        let find = || {
            let folders = self.start_folder.iter().chain(&self.working_folder);
            // Collecting the parts drops each `.` among them.
            let mut places = folders.map(|folder| PathBuf::from_iter(folder.join(&path).components()));
            places.find(|place| self.process.find_file(place).is_some())
        };
        self.absolute_paths.entry(name).or_insert_with(find).clone().unwrap_or(path)
    }

    /// Some builds write a script's source map, and leave out the comment that names it.
    pub fn has_map_beside(&mut self, script: &Path) -> bool {
        if self.has_map.len() > MAX_KEPT_BYTES / ENTRY_BYTES {
            self.has_map.clear();
        }
        *self.has_map.entry(script.into()).or_insert_with(|| {
            let mut map = script.as_os_str().to_owned();
            map.push(".map");
            self.process.find_file(map.as_ref()).is_some()
        })
    }

    pub fn text(&mut self, path: &Path) -> Option<&str> {
        if !self.texts.contains_key(path) {
            if self.kept_bytes > MAX_KEPT_BYTES {
                self.texts.clear();
                self.kept_bytes = 0;
            }
            let text = self.read(path);
            self.kept_bytes += ENTRY_BYTES + text.as_ref().map_or(0, String::len);
            self.texts.insert(path.into(), text);
        }
        self.texts.get(path)?.as_deref()
    }

    fn read(&self, path: &Path) -> Option<String> {
        let file = open_without_waiting(&self.process.find_file(path)?, Links::Follow).ok()?;
        let mut bytes = Vec::new();
        file.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}
