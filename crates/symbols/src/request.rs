//! The requests that a `SymbolReader` takes, and the answers that it gives. A `module` is the caller's number for a file.

use std::ops::Range;

use crate::file::ModuleFile;
use crate::lines::SourceLine;

#[derive(Clone)]
pub enum Request {
    /// Gives a module its file. Other requests about the module are ignored until then.
    Open { module: u32, file: ModuleFile },
    /// Asks for the symbol and the source lines at an address.
    Name { module: u32, address: u64 },
    /// Asks for those, and for the machine code of the function. `is_leaf` says that a sample's innermost frame was there.
    Keep { module: u32, address: u64, is_leaf: bool },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// A function. Each is given once, and has a `linkage_name` only if that differs from its name.
    Symbol { module: u32, addresses: Range<u64>, name: String, linkage_name: String },
    /// The function at an address and those inlined there, outermost first.
    Lines { module: u32, address: u64, lines: Vec<SourceLine> },
    /// A function's machine code, and the names of the functions that it calls, by address.
    Body { module: u32, start: u64, bytes: Vec<u8>, targets: Vec<(u64, String)> },
}
