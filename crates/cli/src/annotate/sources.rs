//! [`Sources`] has the text of source lines, from files that are on this machine now. It reads each file once.

use std::collections::HashMap;
use std::path::PathBuf;

use tickscope_analysis::sources::read_anywhere;

pub(super) struct Sources {
    folders: Vec<PathBuf>,
    files: HashMap<String, Vec<String>>,
}

impl Sources {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, files: HashMap::new() }
    }

    pub fn line(&mut self, file: &str, line: u32) -> Option<&str> {
        let lines = self
            .files
            .entry(file.into())
            .or_insert_with(|| read_anywhere(&self.folders, file).unwrap_or_default());
        lines.get((line as usize).checked_sub(1)?).map(|text| text.trim_end())
    }
}
