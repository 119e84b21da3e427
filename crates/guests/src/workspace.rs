//! What one series of samples keeps from each to the next.

use tickscope_reader::{Function, Labels, Memo, Notes, RawFrame, Tables, Target, Thread};
use tickscope_wire::event::{MAX_SITE_CALLS, SiteCall};
use tickscope_wire::interpreters::MAX_INTERPRETERS;

use crate::interpreter::Interpreter;
use crate::names::NameCache;

/// The most machine code that one sample copies.
const CODE_BYTES: usize = 16 << 10;

/// It begins as all zeros, and is too large for a stack.
pub struct Workspace {
    pub(crate) names: NameCache,
    pub(crate) readers: ReaderMemory,
    pub(crate) buffers: Buffers,
    pub(crate) labels: Labels,
}

impl Workspace {
    /// Call it when the list of interpreters has changed, or the definitions so far have been lost.
    pub fn clear(&mut self) {
        self.names.clear();
        self.readers.notes = Default::default();
        for tables in &mut self.readers.tables {
            tables.fill(0);
        }
    }

    /// For asking a reader something apart from a sample. `index` is the interpreter's in the list.
    pub fn target<'a>(
        &'a mut self,
        index: usize,
        interpreter: &'a Interpreter,
        thread: &'a dyn Thread,
    ) -> Option<Target<'a>> {
        self.readers.target(index, interpreter, thread)
    }

    /// Each interpreter's notes, so that tests can show that no reader trusts them.
    pub fn notes_mut(&mut self) -> &mut [Notes; MAX_INTERPRETERS] {
        &mut self.readers.notes
    }

    /// Each interpreter's tables, so that a snapshot can hold them in place of all the memory that they came from.
    pub fn tables_mut(&mut self) -> &mut [Tables; MAX_INTERPRETERS] {
        &mut self.readers.tables
    }
}

/// The readers' own part.
pub(crate) struct ReaderMemory {
    notes: [Notes; MAX_INTERPRETERS],
    tables: [Tables; MAX_INTERPRETERS],
    memo: Memo,
}

impl ReaderMemory {
    /// `index` is the interpreter's in the list. It returns `None` if the interpreter was refused.
    #[inline]
    pub fn target<'a>(
        &'a mut self,
        index: usize,
        interpreter: &'a Interpreter,
        thread: &'a dyn Thread,
    ) -> Option<Target<'a>> {
        Some(Target {
            thread,
            version: interpreter.version,
            code: interpreter.code.clone(),
            notes: self.notes.get_mut(index)?,
            tables: self.tables.get_mut(index)?,
            memo: &mut self.memo,
            words: interpreter.layout.as_ref().ok()?,
        })
    }
}

/// Room that is too large for a signal handler's stack. Its contents do not matter.
pub(crate) struct Buffers {
    pub function: Function,
    pub raw_calls: [(RawFrame, usize); MAX_SITE_CALLS],
    pub calls: [SiteCall; MAX_SITE_CALLS],
    pub code: [u8; CODE_BYTES],
}
