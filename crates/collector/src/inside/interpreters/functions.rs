//! Turning the numbers that one lane has for interpreted functions into the ids of the whole process.

use std::sync::Mutex;

use tickscope_guests::Language;
use tickscope_recorder::catalog::Catalog;
use tickscope_recorder::lock;
use tickscope_runtimes::{CodeSink, name_from_source};
use tickscope_wire::event::{Frame, Function, PackedBytes};

use super::sources::Sources;

/// The id for each number.
#[derive(Default)]
pub struct LaneFunctions(Vec<Option<u32>>);

impl LaneFunctions {
    pub fn define(
        &mut self,
        function: &Function<PackedBytes<'_>>,
        sources: &mut Sources,
        catalog: &Mutex<Catalog>,
    ) {
        let mut name = text_of(function.name);
        let file = sources.absolute_path(function.file.iter().collect());
        if function.has_partial_name
            && let Some(language) = Language::from_number(function.language)
            && let Some(source) = sources.text(&file)
            && let Some(better) = name_from_source(language, &name, &file, function.first_line, source)
        {
            name = better;
        }
        let number = function.number as usize;
        self.0.resize(self.0.len().max(number + 1), None);
        self.0[number] =
            Some(lock(catalog).define_function(&name, &file.to_string_lossy(), function.first_line));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives every frame that has a lane's number its id.
    pub fn translate(&self, frames: &mut [u64], catalog: &mut Catalog) {
        for frame in frames {
            if let Some((number, line)) = Frame(*frame).as_lane_function() {
                let known = self.0.get(number as usize).copied().flatten();
                *frame = Frame::interpreted(
                    known.unwrap_or_else(|| catalog.define_function("[lost name]", "", 0)),
                    line,
                )
                .0;
            }
        }
    }
}

/// A name can be in any encoding. Bytes that are not UTF-8 are spelled out, so that different names stay different.
pub fn text_of(bytes: PackedBytes<'_>) -> String {
    let bytes = Vec::from_iter(bytes.iter());
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}
