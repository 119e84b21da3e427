//! Giving a probe the unwind rules of files that keep them in `.debug_frame`, which it cannot read.

use rustc_hash::FxHashMap;
use tickscope_symbols::{FileVersion, Image, ModuleFile};
use tickscope_wire::event::Load;
use tickscope_wire::{Arena, rule_lists};

const MAX_FILES: usize = 4096;
const MAX_ROWS: usize = 1 << 20;

/// Each file's rows, so that it is read once however many processes load it. Most files have none.
#[derive(Default)]
pub(super) struct DebugFrames {
    by_file: FxHashMap<FileVersion, Vec<u64>>,
    row_count: usize,
}

impl DebugFrames {
    pub fn offer(&mut self, load: &Load<Vec<u8>>, file: &ModuleFile, arena: Arena<'_>) {
        if self.by_file.len() >= MAX_FILES || self.row_count >= MAX_ROWS {
            *self = Self::default();
        }
        let rows = self.by_file.entry(file.version()).or_insert_with(|| {
            let rows =
                Image::read(file.clone()).map(|image| image.debug_frame_rows().to_vec()).unwrap_or_default();
            self.row_count += rows.len();
            rows
        });
        if !rows.is_empty()
            && let Some(lists) = arena.rule_lists()
        {
            lists.add(load.end.wrapping_sub(load.start), rule_lists::key(load.headers, &load.build_id), rows);
        }
    }
}
