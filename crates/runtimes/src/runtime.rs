//! The seam between the collector and the code that understands one runtime.

use std::ops::Range;
use std::sync::Arc;

use tickscope_format::records::CodeInfo;
use tickscope_unwind::ProcessMemory;
use tickscope_wire::event::Frame;

pub type SharedMemory = Arc<dyn ProcessMemory + Send + Sync>;

/// A notice could not be parsed.
pub struct Malformed;

/// What the collector knows of one kind of runtime, in one process.
pub trait Runtime: Send {
    /// Takes a notice from the agent, and ignores one whose tag is not this runtime's.
    fn take_notice(&mut self, tag: u64, body: &[u8], sink: &mut dyn CodeSink) -> Result<(), Malformed>;

    /// The guest frame that a native frame stands for. `hints` are the words that the walk copied from the native one.
    fn name_frame(
        &mut self,
        hints: &[u64],
        is_leaf: bool,
        time_ns: u64,
        sink: &mut dyn CodeSink,
    ) -> Option<Frame>;
}

/// Where a [`Runtime`] puts what it learns: the process's catalog.
pub trait CodeSink {
    /// `None` if we may not read the process.
    fn memory(&self) -> Option<SharedMemory>;

    /// Says that the process's perf map and jitdump would only repeat what the runtime adds.
    fn ignore_code_logs(&mut self);

    /// The code came at `likely_ns` if it replaces other code, and otherwise may have been there since `earliest_ns`.
    fn add_code(&mut self, addresses: Range<u64>, earliest_ns: u64, likely_ns: u64, info: CodeInfo);

    fn remove_code(&mut self, start: u64, time_ns: u64);

    /// Returns the id for [`Frame::interpreted`], which is the same for the same name, file and first line.
    fn define_function(&mut self, name: &str, file: &str, first_line: u32) -> u32;
}
