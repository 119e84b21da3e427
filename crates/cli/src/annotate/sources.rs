//! The text of source lines, from files that are on this machine now.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 32 << 20;

pub(super) struct Sources {
    folders: Vec<PathBuf>,
    files: HashMap<String, Vec<String>>,
}

impl Sources {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, files: HashMap::new() }
    }

    pub fn line(&mut self, file: &str, line: u32) -> Option<&str> {
        let lines = self.files.entry(file.into()).or_insert_with(|| {
            // Under each folder, the whole path and then ever shorter tails of it.
            let parts: Vec<&str> = file.split('/').filter(|part| !part.is_empty()).collect();
            let tails = |folder: &PathBuf| {
                (0..parts.len()).map(|from| folder.join(parts[from..].join("/"))).collect::<Vec<_>>()
            };
            let mut places = self.folders.iter().flat_map(tails).chain([file.into()]);
            places.find_map(|path| read(&path)).unwrap_or_default()
        });
        lines.get((line as usize).checked_sub(1)?).map(|text| text.trim())
    }
}

/// The path comes from a recording, and could name a device or one of the kernel's files, which have no size.
fn read(path: &Path) -> Option<Vec<String>> {
    let length = path
        .metadata()
        .ok()
        .filter(|metadata| metadata.is_file() && (1..=MAX_FILE_BYTES).contains(&metadata.len()))?
        .len();
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(length).read_to_end(&mut bytes).ok()?;
    Some(
        String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .lines()
            .map(|line| line.replace('\t', " "))
            .collect(),
    )
}
