//! Places in JavaScript that has a source map. A sample has their generated names until the command puts in the originals.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use tickscope_format::records::{Definition, SourceFile};

use super::read_code::{CodeSite, READ_CODE_IDS};

/// The ids of original functions follow those of machine code, and are the same in all processes.
pub const ORIGINAL_FUNCTION_IDS: Range<u32> = READ_CODE_IDS.end..0x7f00_0000;

/// A generated function, and what leads to its script's map.
#[derive(Clone, Debug, Default)]
pub struct ScriptFunction {
    pub name: String,
    /// A path, or whatever else the program has called the script.
    pub file: String,
    /// Where its parameters begin. Lines and columns count from 1, and are 0 where they are not known.
    pub line: u32,
    pub column: u32,
    /// The length of the script that is running, in UTF-16 units.
    pub script_length: u32,
    /// The start of the script's `sourceMappingURL`, or nothing.
    pub map_url: String,
    /// Where all of that URL was in the process, if it is longer.
    pub map_url_at: Range<u64>,
    /// The working folder in which the program began.
    pub start_folder: Option<PathBuf>,
}

#[derive(Debug)]
pub struct ScriptCall {
    pub function: Arc<ScriptFunction>,
    pub line: u32,
    pub column: u32,
}

/// What one frame stands for.
#[derive(Debug, Default)]
pub struct ScriptPlace {
    /// `None` for an interpreted frame.
    pub site: Option<Arc<CodeSite>>,
    /// One for each of the site's calls, or only that of an interpreted frame. A script with no map has `None`.
    pub calls: Vec<Option<ScriptCall>>,
    /// Whether the search for its original has begun.
    pub is_asked: AtomicBool,
    pub original: OnceLock<OriginalPlace>,
}

/// What a source map has made of a place. The default leaves it as it is.
#[derive(Debug, Default)]
pub struct OriginalPlace {
    /// It replaces the place's site.
    pub site: Option<Arc<CodeSite>>,
    /// These functions and lines replace an interpreted frame, outermost first. Code that a bundler inlined has two.
    pub calls: Vec<(Arc<Definition>, u32)>,
    /// The texts and the problems that go with it.
    pub files: Vec<Arc<SourceFile>>,
}

impl ScriptPlace {
    /// The line and the column of each call.
    pub fn positions(&self) -> impl Iterator<Item = (u32, u32)> {
        self.calls.iter().flatten().map(|call| (call.line, call.column))
    }
}
