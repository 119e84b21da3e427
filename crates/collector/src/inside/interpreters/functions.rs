//! Giving the functions that readers have met their ids in the process's catalog.

use std::sync::Mutex;

use tickscope_guests::Language;
use tickscope_recorder::catalog::Catalog;
use tickscope_recorder::lock;
use tickscope_runtimes::name_from_source;
use tickscope_wire::event::{Function, PackedBytes};

use super::sources::Sources;

/// A function as a lane has defined it.
pub struct GuestFunction {
    id: u32,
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
        Self { id: lock(catalog).define_function(&name, &file.to_string_lossy(), function.first_line) }
    }

    /// Its id, for a frame that has no column.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The function's id and the line that the recording has for a place in it.
    pub fn place(&self, line: u32, _column: u32, _: &mut Sources, _: &Mutex<Catalog>) -> (u32, u32) {
        (self.id, line)
    }
}

/// A name can be in any encoding. Bytes that are not UTF-8 are spelled out, so that different names stay different.
pub fn text_of(bytes: PackedBytes<'_>) -> String {
    let bytes = Vec::from_iter(bytes.iter());
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}
