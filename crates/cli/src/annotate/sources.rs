//! [`Sources`] has the text of source lines, from the recording or from this machine. It reads each file once.

use std::collections::HashMap;
use std::path::PathBuf;

use tickscope_analysis::sources::read_anywhere;
use tickscope_format::Contents;

pub(super) struct Sources<'a> {
    contents: &'a Contents,
    folders: Vec<PathBuf>,
    files: HashMap<String, Vec<String>>,
}

impl<'a> Sources<'a> {
    pub fn new(contents: &'a Contents, folders: Vec<PathBuf>) -> Self {
        Self { contents, folders, files: HashMap::new() }
    }

    pub fn line(&mut self, file: &str, line: u32) -> Option<&str> {
        let lines = self
            .files
            .entry(file.into())
            .or_insert_with(|| read_anywhere(self.contents, &self.folders, file).unwrap_or_default());
        lines.get((line as usize).checked_sub(1)?).map(|text| text.trim_end())
    }
}
