//! Machine code that a reader met in a sample. Frames name it by an id and an offset, so it needs no place in time.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use tickscope_format::records::{CodeInfo, Definition};
use tickscope_wire::event::Frame;

/// These ids lie between those of guest functions and the numbers of a lane.
pub const READ_CODE_IDS: Range<u32> = 0x7100_0000..0x7e00_0000;

#[derive(Debug, Default)]
pub struct ReadCode {
    pub id: u32,
    pub addresses: Range<u64>,
    /// Its name, tier, file and line.
    pub info: CodeInfo,
    /// The function that a source map gives in place of that name, file and line.
    pub original: OnceLock<Arc<Definition>>,
    pub first_sampled_ns: OnceLock<u64>,
    /// They are set once all have been copied.
    pub bytes: OnceLock<Vec<u8>>,
    /// The serial of the recorded process that the bytes were last written for.
    pub bytes_written_by: AtomicU64,
}

/// An offset in such code.
#[derive(Debug, Default)]
pub struct CodeSite {
    pub code: Arc<ReadCode>,
    pub offset: u32,
    /// The function that holds the offset and then those inlined there, each with its line. A stub has none.
    pub calls: Vec<(Arc<Definition>, u32)>,
    /// The serial of the recorded process that this was last written for.
    pub written_by: AtomicU64,
}

impl CodeSite {
    pub fn frame(&self) -> Frame {
        Frame::interpreted(self.code.id, self.offset)
    }
}

/// Gives code the name, the file and the line of a function.
pub fn name_after(code: &mut CodeInfo, function: &Definition) {
    if let [name, file] = &function.texts[..] {
        (code.name, code.file, code.line) = (name.clone(), file.clone(), function.line);
    }
}
