//! The maps of the scripts in all processes, each loaded when a sample first meets its script.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_format::records::{MapProblem, SourceFile};
use tickscope_recorder::ProcessId;
use tickscope_recorder::catalog::{ScriptCall, ScriptFunction};

use super::attribute::{Mapped, attribute, indexes};
use super::load::{LoadedMap, MapCache, load, made_for_another_build};
use super::original::Original;
use super::program::Program;
use super::types::{Fault, GeneratedFunction, OriginalCall, Position};

/// Past this many, a process's scripts are forgotten. A program can make any number with `eval`.
const MAX_SCRIPTS: usize = 1 << 16;
/// For the original texts that go into recordings.
const MAX_RECORDED_BYTES: usize = 64 << 20;
/// Further texts and problems are left out of recordings.
const MAX_SHARED_FILES: usize = 1 << 16;

/// What a map says of one call.
#[derive(Default)]
pub struct Answer {
    /// Outermost first. There are none if the generated name and line stay.
    pub calls: Vec<OriginalCall>,
    /// The texts of those calls that are not on disk, or why the map was not used.
    pub files: Vec<Arc<SourceFile>>,
}

#[derive(Default)]
pub struct SourceMaps {
    cache: MapCache,
    processes: FxHashMap<ProcessId, FxHashMap<ScriptKey, Script>>,
    files: SharedFiles,
}

/// A script's name, its length, and the start of its map's URL. One name can stand for several scripts in turn.
type ScriptKey = (String, u32, String);

struct Script {
    map: Result<LoadedMap, Fault>,
    /// Where the URL was in memory when the map was loaded.
    url_at: Range<u64>,
    /// The sources that places have led to, by their index in the map.
    originals: FxHashMap<usize, Result<RecordedOriginal, Fault>>,
}

/// A source, and its text if recordings need that.
type RecordedOriginal = (Original, Option<Arc<SourceFile>>);

/// One copy of each text and problem, so that a recording has it once however many processes meet it.
#[derive(Default)]
struct SharedFiles {
    files: FxHashSet<Arc<SourceFile>>,
    text_bytes: usize,
}

impl SharedFiles {
    /// `None` past the limits.
    fn share(&mut self, file: SourceFile) -> Option<Arc<SourceFile>> {
        if let Some(known) = self.files.get(&file) {
            return Some(Arc::clone(known));
        }
        if self.text_bytes + file.text.len() > MAX_RECORDED_BYTES || self.files.len() >= MAX_SHARED_FILES {
            return None;
        }
        self.text_bytes += file.text.len();
        let file = Arc::new(file);
        self.files.insert(Arc::clone(&file));
        Some(file)
    }
}

impl SourceMaps {
    pub fn look_up(&mut self, process: ProcessId, program: &dyn Program, call: &ScriptCall) -> Answer {
        let function = &*call.function;
        let scripts = self.processes.entry(process).or_default();
        if scripts.len() > MAX_SCRIPTS {
            scripts.clear();
        }
        let mut load = || Script {
            map: load(function, program, &mut self.cache),
            url_at: function.map_url_at.clone(),
            originals: FxHashMap::default(),
        };
        let key = (function.file.clone(), function.script_length, function.map_url.clone());
        let script = scripts.entry(key).or_insert_with(&mut load);
        // A function that was met later may know where the URL has moved to.
        if matches!(script.map, Err(Fault { problem: MapProblem::Unread, .. }))
            && script.url_at != function.map_url_at
        {
            *script = load();
        }
        script.look_up(call, program, &mut self.files).unwrap_or_else(|Fault { problem, detail }| {
            let (path, problem) = (function.file.clone(), problem.name().into());
            let file = self.files.share(SourceFile { path, text: Vec::new(), problem, detail });
            Answer { calls: Vec::new(), files: Vec::from_iter(file) }
        })
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.processes.remove(&process);
    }
}

impl LoadedMap {
    /// Turns a reader's line and column, which count from 1 in the running script, into a position in the map.
    fn position(&self, line: u32, column: u32) -> Option<Position> {
        let shift = if line == 1 { self.first_line_shift } else { 0 };
        Some(Position { line: line.checked_sub(1)?, column: column.checked_sub(1)?.saturating_sub(shift) })
    }

    fn generated<'a>(&self, function: &'a ScriptFunction) -> Option<GeneratedFunction<'a>> {
        let start = self.position(function.line, function.column)?;
        // The names that readers make up are in parentheses.
        let name = if function.name.starts_with('(') { "" } else { &function.name };
        Some(GeneratedFunction { name, start, is_top_level: name.is_empty() && start == Position::default() })
    }
}

impl Script {
    fn look_up(
        &mut self,
        call: &ScriptCall,
        program: &dyn Program,
        shared: &mut SharedFiles,
    ) -> Result<Answer, Fault> {
        let loaded = self.map.as_ref().map_err(Fault::clone)?;
        let map = &loaded.checked.map;
        let Some(function) = loaded.generated(&call.function) else { return Ok(Answer::default()) };
        let known_place = loaded.position(call.line, call.column);
        let place = known_place.unwrap_or(function.start);

        let indexes = indexes(map, &function, place);
        let mut files = Vec::new();
        for index in indexes.into_iter().flatten() {
            if !loaded.checked.fits_at(index) {
                return Err(made_for_another_build());
            }
            let Some(source) = map.mappings[index].source() else { continue };
            let found = self.originals.entry(source).or_insert_with(|| {
                let folder = call.function.start_folder.as_deref();
                let mut original = Original::find(map, source, loaded.base.as_ref(), folder, program)?;
                let file = original.text_to_record.take().and_then(|text| {
                    shared.share(SourceFile {
                        path: original.path.clone(),
                        text: text.into(),
                        ..SourceFile::default()
                    })
                });
                Ok((original, file))
            });
            files.extend(found.as_ref().map_err(Fault::clone)?.1.clone());
        }
        let mapped = indexes.map(|index| {
            let mapping = &map.mappings[index?];
            let (file, _) = self.originals.get(&mapping.source()?)?.as_ref().ok()?;
            Some(Mapped { index: index?, mapping, file })
        });
        let follows_function = loaded.checked.immediate_calls.binary_search(&place).is_ok();
        let mut calls = attribute(map, &function, place, follows_function, mapped);
        if known_place.is_none() {
            calls.truncate(1);
            for call in &mut calls {
                call.line = 0;
            }
        }
        files.dedup_by(|one, other| Arc::ptr_eq(one, other));
        files.retain(|file| calls.iter().any(|call| call.file == file.path));
        Ok(Answer { calls, files })
    }
}
