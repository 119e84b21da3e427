//! The catalog: what a language runtime has told us of its generated code, and of the things that it has named.
//!
//! A recording gets only what its samples refer to. So the catalog has to answer for the recent past as well as the
//! present, and everything in it is shared, so that a stored sample can hold on to what it needs.

mod announce;
mod code_map;
mod external;
mod known_code;
mod notices;
mod overlaps;
mod read_code;
mod script_place;
mod table;

pub use announce::Date;
pub use code_map::PlacedCode;
pub use external::{ExternalRuntime, FUNCTION_IDS};
pub use overlaps::CodeSource;
pub use read_code::{CodeSite, READ_CODE_IDS, ReadCode, name_after};
pub use script_place::{ORIGINAL_FUNCTION_IDS, OriginalPlace, ScriptCall, ScriptFunction, ScriptPlace};
pub use table::{Catalog, Reference};
