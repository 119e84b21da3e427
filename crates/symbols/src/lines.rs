//! Source lines, and the interface to the kinds of debug information that give them: DWARF, PDB and Go's.

use std::ops::Range;

use crate::file::ModuleFile;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    /// The inlined function's name. In an answer it is empty for the outermost function, which its symbol names.
    pub name: String,
    pub file: String,
    pub line: u32,
}

pub(crate) trait DebugInfo: Send {
    /// The function at an address and those inlined there, outermost first.
    fn lines_at(&self, address: u64, file: &ModuleFile) -> Vec<SourceLine>;

    /// The addresses in a range at which the line changes.
    fn row_starts(&self, addresses: &Range<u64>, file: &ModuleFile) -> Vec<u64>;
}
