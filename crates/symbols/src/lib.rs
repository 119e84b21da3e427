//! Gives names and source lines to addresses in executables and libraries.
//!
//! A [`Locator`] finds the [`ModuleFile`] that a process loaded. A [`SymbolReader`] then answers each [`Request`] about it,
//! with the function from `table`, its lines from `dwarf` or `pe`, and its machine code from `body`. Go's
//! functions and lines come from `go`.
//!
//! Files are read and never mapped: one that is rebuilt meanwhile must not be able to kill us. Of the large
//! sections, `section` reads only the pages that are needed.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

mod body;
mod debug_file;
mod debug_frame;
mod debug_server;
mod demangle;
mod dwarf;
mod dwarf_sections;
mod dwarf_units;
mod eh_frame;
mod elf;
mod file;
mod go;
mod image;
mod jit_image;
mod kernel;
mod lines;
mod locate;
mod lookup;
pub mod machine_code;
mod parsed;
#[cfg_attr(windows, path = "pe/mod.rs")]
#[cfg_attr(not(windows), path = "pe/absent.rs")]
mod pe;
mod plt;
mod reader;
mod rebuilt;
mod relocations;
mod request;
mod rust_closures;
mod section;
mod split_dwarf;
mod symbol_list;
mod table;
mod unwind_ranges;

pub use self::debug_server::{DebugServer, use_debug_server};
pub use self::file::{FileVersion, ModuleFile};
pub use self::image::{Image, LoadedSections, UnwindSections};
pub use self::jit_image::{JitFunction, jit_functions};
pub use self::kernel::Kernel;
pub use self::lines::SourceLine;
pub use self::locate::{Locator, load_of_mapping, shown_path};
pub use self::lookup::{FileLookup, FoundSymbol};
pub use self::reader::SymbolReader;
pub use self::request::{Answer, Request};
