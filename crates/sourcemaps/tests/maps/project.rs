//! A made-up process, whose maps and positions are written in terms of pieces of text.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;
use sourcemap::SourceMapBuilder;
use tickscope_format::records::SourceFile;
use tickscope_recorder::ProcessId;
use tickscope_recorder::catalog::{ScriptCall, ScriptFunction};
use tickscope_sourcemaps::{Program, SourceMaps};

#[derive(Default)]
pub struct Files {
    pub by_path: BTreeMap<String, Vec<u8>>,
    /// What is at address 0.
    pub memory: Vec<u8>,
}

impl Program for Files {
    fn read_file(&self, path: &str, limit: usize) -> io::Result<Vec<u8>> {
        match self.by_path.get(path) {
            Some(bytes) if bytes.len() > limit => Err(ErrorKind::FileTooLarge.into()),
            found => found.cloned().ok_or(ErrorKind::NotFound.into()),
        }
    }

    fn has_file(&self, path: &str) -> bool {
        self.by_path.contains_key(path)
    }

    fn read_memory(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        self.memory.get(addresses.start as usize..addresses.end as usize).map(<[u8]>::to_vec)
    }
}

/// The line and the column, from 0, at which a piece first occurs in a text.
#[track_caller]
fn position(text: &str, piece: &str) -> (u32, u32) {
    let before = &text[..text.find(piece).unwrap_or_else(|| panic!("no `{piece}` in `{text}`"))];
    (before.matches('\n').count() as u32, before.rsplit('\n').next().unwrap().encode_utf16().count() as u32)
}

/// Each pair is a piece of the generated code and the piece of a source that it came from. Where the second is a whole
/// word and differs from the first, it is also a name.
pub fn map(generated: &str, sources: &[(&str, &str)], pairs: &[(&str, &str)]) -> Value {
    let mut builder = SourceMapBuilder::new(None);
    for &(url, text) in sources {
        let id = builder.add_source(url);
        builder.set_source_contents(id, Some(text));
    }
    for &(made, written) in pairs {
        let &(url, text) = sources.iter().find(|(_, text)| text.contains(written)).expect(written);
        let (to, from) = (position(generated, made), position(text, written));
        let is_name = written.chars().all(char::is_alphabetic) && !made.starts_with(written);
        builder.add(to.0, to.1, from.0, from.1, Some(url), is_name.then_some(written), false);
    }
    let mut json = Vec::new();
    builder.into_sourcemap().to_writer(&mut json).unwrap();
    serde_json::from_slice(&json).unwrap()
}

pub struct Project {
    pub files: Files,
    pub maps: SourceMaps,
    /// The name, the text and the `sourceMappingURL` of the script that is running.
    pub script: String,
    pub running: String,
    pub map_url: String,
    /// Where the reader has seen that URL.
    pub url_address: u64,
    /// The distinct texts and problems that have come with answers.
    pub found: Vec<Arc<SourceFile>>,
}

impl Project {
    pub fn new(generated: &str, map: &Value) -> Self {
        let mut project = Self {
            files: Files::default(),
            maps: SourceMaps::default(),
            script: "/app/dist/out.js".into(),
            running: generated.into(),
            map_url: "out.js.map".into(),
            url_address: 0,
            found: Vec::new(),
        };
        project.write("/app/dist/out.js", generated);
        project.write("/app/dist/out.js.map", map.to_string());
        project
    }

    pub fn write(&mut self, path: &str, contents: impl Into<Vec<u8>>) {
        self.files.by_path.insert(path.into(), contents.into());
    }

    /// The calls at a place in a generated function, each as `name file:first line:line`. An empty `start` is for the
    /// script's top level.
    #[track_caller]
    pub fn calls(&mut self, name: &str, start: &str, place: &str) -> Vec<String> {
        // Readers send only so much of a URL.
        let (head, length) = (&self.map_url[..self.map_url.len().min(64)], self.map_url.len() as u64);
        let ((line, column), place) = (position(&self.running, start), position(&self.running, place));
        let function = ScriptFunction {
            name: if name.is_empty() { "(anonymous)" } else { name }.into(),
            file: self.script.clone(),
            line: line + 1,
            column: column + 1,
            script_length: self.running.encode_utf16().count() as u32,
            map_url: head.into(),
            map_url_at: if head == self.map_url { 0..0 } else { self.url_address..self.url_address + length },
            start_folder: Some("/app".into()),
        };
        let call = ScriptCall { function: Arc::new(function), line: place.0 + 1, column: place.1 + 1 };
        let answer = self.maps.look_up(ProcessId::NONE, &self.files, &call);
        for file in answer.files {
            if !self.found.iter().any(|known| Arc::ptr_eq(known, &file)) {
                self.found.push(file);
            }
        }
        answer
            .calls
            .iter()
            .map(|call| format!("{} {}:{}:{}", call.name, call.file, call.first_line, call.line))
            .collect()
    }

    /// Each problem, and the path of each text, that have come since the last call.
    pub fn findings(&mut self) -> Vec<String> {
        self.found
            .drain(..)
            .map(|file| match &*file.problem {
                "" => format!("text of {}", file.path),
                problem => format!("{problem} {}: {}", file.path, file.detail),
            })
            .collect()
    }
}
