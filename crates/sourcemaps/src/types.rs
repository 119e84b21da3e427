//! What goes into the mapping of a place, and what comes out.

use tickscope_format::records::MapProblem;

/// Both count from 0, and columns are in UTF-16 units, as in source maps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub line: u32,
    pub column: u32,
}

pub(super) struct GeneratedFunction<'a> {
    /// Empty if it has none.
    pub name: &'a str,
    /// The start of its parameters, or of an arrow function or a class.
    pub start: Position,
    pub is_top_level: bool,
}

/// An original function, and the line that it has reached. Lines count from 1, and 0 is for an unknown one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OriginalCall {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    pub line: u32,
}

/// Why a map is not used, with the particulars for the report's note.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub problem: MapProblem,
    pub detail: String,
}

impl Fault {
    pub fn new(problem: MapProblem, detail: impl Into<String>) -> Self {
        Self { problem, detail: detail.into() }
    }
}
