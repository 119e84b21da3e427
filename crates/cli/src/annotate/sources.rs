//! [`Sources`] has the text of source lines, from the recording or from this machine. It reads each file once.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tickscope_analysis::sources::{Source, read_anywhere};
use tickscope_format::Contents;

pub(super) struct Sources<'a> {
    contents: &'a Contents,
    folders: Vec<PathBuf>,
    files: BTreeMap<String, Source>,
}

impl<'a> Sources<'a> {
    pub fn new(contents: &'a Contents, folders: Vec<PathBuf>) -> Self {
        Self { contents, folders, files: BTreeMap::new() }
    }

    pub fn line(&mut self, file: &str, line: u32) -> Option<&str> {
        let source = self
            .files
            .entry(file.into())
            .or_insert_with(|| read_anywhere(self.contents, &self.folders, file).unwrap_or_default());
        source.lines.get((line as usize).checked_sub(1)?).map(|text| text.trim_end())
    }

    /// The files read so far that were written after the recording began.
    pub fn newer_files(&self) -> Vec<String> {
        let newer = self.files.iter().filter(|(_, source)| source.is_newer_than(&self.contents.start));
        newer.map(|(file, _)| file.clone()).collect()
    }
}
