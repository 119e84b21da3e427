//! Giving the functions that readers have met their ids in the process's catalog.

use std::sync::{Arc, Mutex};

use tickscope_guests::Language;
use tickscope_recorder::catalog::{Catalog, ScriptCall, ScriptFunction};
use tickscope_recorder::lock;
use tickscope_runtimes::name_from_source;
use tickscope_wire::event::{Function, PackedBytes};

use super::sources::Sources;

/// A function as a lane has defined it.
pub struct GuestFunction {
    pub id: u32,
    /// `None` unless its script has a source map.
    script: Option<Arc<ScriptFunction>>,
}

impl GuestFunction {
    pub fn define(
        function: &Function<PackedBytes<'_>>,
        sources: &mut Sources,
        catalog: &Mutex<Catalog>,
    ) -> Self {
        let mut name = text_of(function.name);
        let file = sources.absolute_path(function.file.iter().collect());
        if function.has_partial_name
            && let Some(language) = Language::from_number(function.language)
            && let Some(source) = sources.text(&file)
            && let Some(better) = name_from_source(language, &name, &file, function.first_line, source)
        {
            name = better;
        }
        let map_url = text_of(function.map_url);
        let has_map = function.script_length > 0 && (!map_url.is_empty() || sources.has_map_beside(&file));
        let file = file.to_string_lossy();
        let id = lock(catalog).define_function(&name, &file, function.first_line);
        if !has_map {
            return Self { id, script: None };
        }
        let (url_address, url_length) = function.map_url_at;
        let script = ScriptFunction {
            name,
            file: file.into(),
            line: function.first_line,
            column: function.first_column,
            script_length: function.script_length,
            map_url,
            map_url_at: url_address..url_address.saturating_add(url_length.into()),
            start_folder: sources.start_folder.clone(),
        };
        Self { id, script: Some(Arc::new(script)) }
    }

    /// A place in it, if its script has a source map.
    pub fn script_call(&self, line: u32, column: u32) -> Option<ScriptCall> {
        Some(ScriptCall { function: Arc::clone(self.script.as_ref()?), line, column })
    }
}

/// A name can be in any encoding. Bytes that are not UTF-8 are spelled out, so that different names stay different.
pub fn text_of(bytes: PackedBytes<'_>) -> String {
    let bytes = Vec::from_iter(bytes.iter());
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}
