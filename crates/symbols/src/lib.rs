//! Giving names and source lines to addresses in executables and libraries.
//!
//! Files are read and never mapped: one that is rebuilt meanwhile must not be able to kill us.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

mod body;
mod debug_file;
mod demangle;
mod dwarf;
mod file;
mod locate;
pub mod machine_code;
#[cfg_attr(windows, path = "pe/mod.rs")]
#[cfg_attr(not(windows), path = "pe/absent.rs")]
mod pe;
mod plt;
mod table;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use object::Object;
use rustc_hash::FxHashMap;

pub use self::file::{ModuleFile, Stamp};
pub use self::locate::{Locator, load_of_mapping, shown_path};
use self::table::FunctionTable;
use crate::machine_code::Architecture;

/// Limits on memory and descriptors where a recording meets thousands of programs, as in a large build.
const MAX_PARSED: usize = 128;
const MAX_OPEN: usize = 512;
/// Every line of a function is kept once it has had samples at so many addresses, or at one if it is small.
const LEAVES_FOR_ALL_LINES: u32 = 3;
const SMALL_FUNCTION_BYTES: u64 = 512;
const MAX_ROWS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    /// Empty for the function that the others are inlined into.
    pub name: String,
    pub file: String,
    pub line: u32,
}

/// Work for the [`SymbolReader`].
#[derive(Clone)]
pub enum Request {
    Open {
        module: u32,
        file: ModuleFile,
    },
    Name {
        module: u32,
        address: u64,
    },
    /// Names the address, and keeps the code of its function.
    Keep {
        module: u32,
        address: u64,
        is_leaf: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Symbol {
        module: u32,
        addresses: Range<u64>,
        name: String,
        linkage_name: String,
    },
    /// Outermost first.
    Lines {
        module: u32,
        address: u64,
        lines: Vec<SourceLine>,
    },
    Body {
        module: u32,
        start: u64,
        bytes: Vec<u8>,
        targets: Vec<(u64, String)>,
    },
}

pub struct SymbolReader {
    debug_folders: Vec<PathBuf>,
    modules: FxHashMap<u32, Module>,
    /// What was parsed for the recording before this one.
    spare: FxHashMap<(PathBuf, Stamp), Parsed>,
    /// Counts requests, to tell which module was used longest ago.
    clock: u64,
}

struct Module {
    file: ModuleFile,
    parsed: Option<Parsed>,
    last_used: u64,
    /// The starts of the symbols that have been given, each with how many leaves it has had.
    answered: FxHashMap<u64, u32>,
}

/// Debug information.
trait Source: Send {
    /// Outermost first.
    fn lines_at(&self, address: u64) -> Vec<SourceLine>;

    /// Where the line changes.
    fn row_starts(&self, addresses: &Range<u64>) -> Vec<u64>;
}

#[derive(Default)]
struct Parsed {
    functions: FunctionTable,
    source: Option<Box<dyn Source>>,
    bodies: body::Bodies,
}

impl Parsed {
    fn of_elf(file: &ModuleFile, debug_folders: &[PathBuf]) -> Self {
        let debug_file = debug_file::find(file, debug_folders);
        Self {
            functions: FunctionTable::read(file, debug_file.as_ref()),
            source: dwarf::Dwarf::read(debug_file.as_ref().unwrap_or(file), debug_folders)
                .map(|dwarf| Box::new(dwarf) as _),
            bodies: body::Bodies::new(file.with_elf(|elf| Architecture::of_elf(elf.architecture()))),
        }
    }
}

impl SymbolReader {
    pub const VARIABLE: &str = "TICKSCOPE_DEBUG_DIRS";

    /// Separate debug files are looked for in `debug_folders`, then in `TICKSCOPE_DEBUG_DIRS`, then in the system's.
    pub fn new(debug_folders: Vec<PathBuf>) -> Self {
        Self::with_listed(debug_folders, std::env::var_os(Self::VARIABLE))
    }

    /// The same, with this for the variable's value.
    pub fn with_listed(mut debug_folders: Vec<PathBuf>, listed: Option<std::ffi::OsString>) -> Self {
        debug_folders.extend(
            listed.iter().flat_map(std::env::split_paths).filter(|folder| !folder.as_os_str().is_empty()),
        );
        debug_folders.push("/usr/lib/debug".into());
        Self { debug_folders, modules: FxHashMap::default(), spare: FxHashMap::default(), clock: 0 }
    }

    /// Makes ready for another recording, whose modules have other numbers, and lets go of all files.
    pub fn recycle(&mut self) {
        if self.spare.len() > MAX_PARSED {
            self.spare.clear();
        }
        let parsed = self.modules.drain().filter_map(|(_, Module { file, parsed, .. })| {
            Some(((file.path.clone(), file.stamp()), parsed?))
        });
        self.spare.extend(parsed);
    }

    pub fn handle(&mut self, request: Request, answer: &mut dyn FnMut(Answer)) {
        self.clock += 1;
        match request {
            Request::Open { module, file } => {
                if let Some(oldest) = self.oldest_beyond(MAX_OPEN, |module| module.file.is_open()) {
                    oldest.file.close();
                }
                let (answered, parsed) =
                    (FxHashMap::default(), self.spare.remove(&(file.path.clone(), file.stamp())));
                self.modules.insert(module, Module { file, parsed, last_used: self.clock, answered });
            }
            Request::Name { module: number, address } | Request::Keep { module: number, address, .. } => {
                let keep = if let Request::Keep { is_leaf, .. } = request { Some(is_leaf) } else { None };
                if self.modules.get(&number).is_some_and(|module| module.parsed.is_none())
                    && let Some(oldest) = self.oldest_beyond(MAX_PARSED, |module| module.parsed.is_some())
                {
                    oldest.parsed = None;
                }
                let Some(module) = self.modules.get_mut(&number) else { return };
                module.last_used = self.clock;
                // The parsers meet whatever a linker wrote. A fault in one must cost only that file's names.
                let name = || module.name(number, address, keep, &self.debug_folders, answer);
                if catch_unwind(AssertUnwindSafe(name)).is_err() {
                    module.parsed = Some(Parsed::default());
                }
            }
        }
    }

    fn oldest_beyond(&mut self, limit: usize, counts: impl Fn(&Module) -> bool) -> Option<&mut Module> {
        if self.modules.len() < limit || self.modules.values().filter(|module| counts(module)).count() < limit
        {
            return None;
        }
        self.modules.values_mut().filter(|module| counts(module)).min_by_key(|module| module.last_used)
    }
}

impl Module {
    /// `keep` is `None` if only names are wanted, and otherwise says whether the address was a leaf.
    fn name(
        &mut self,
        module: u32,
        address: u64,
        keep: Option<bool>,
        debug_folders: &[PathBuf],
        answer: &mut dyn FnMut(Answer),
    ) {
        let parsed = self.parsed.get_or_insert_with(|| {
            pe::parse(&self.file, debug_folders).unwrap_or_else(|| Parsed::of_elf(&self.file, debug_folders))
        });
        let mut lines = parsed.source.as_ref().map(|source| source.lines_at(address)).unwrap_or_default();
        let name_in_source = lines.first_mut().map(|outermost| std::mem::take(&mut outermost.name));
        if !lines.is_empty() {
            answer(Answer::Lines { module, address, lines });
        }
        let Some((addresses, symbol)) = parsed.functions.at(address, &self.file) else { return };
        let leaves = self.answered.entry(addresses.start).or_insert_with(|| {
            let name =
                symbol.as_deref().map(demangle::readable).or(name_in_source).filter(|name| !name.is_empty());
            let name = name.unwrap_or_else(|| format!("{}+{:#x}", self.file.name(), addresses.start));
            let linkage_name = symbol.filter(|symbol| *symbol != name).unwrap_or_default();
            answer(Answer::Symbol { module, addresses: addresses.clone(), name, linkage_name });
            keep.and_then(|_| parsed.bodies.read(module, &addresses, &self.file, &mut parsed.functions))
                .into_iter()
                .for_each(&mut *answer);
            0
        });
        let Some(source) = parsed.source.as_ref().filter(|_| keep == Some(true)) else { return };
        *leaves += 1;
        if *leaves
            == if addresses.end - addresses.start <= SMALL_FUNCTION_BYTES { 1 } else { LEAVES_FOR_ALL_LINES }
        {
            for address in source.row_starts(&addresses).into_iter().take(MAX_ROWS) {
                let mut lines = source.lines_at(address);
                lines.first_mut().into_iter().for_each(|outermost| outermost.name.clear());
                answer(Answer::Lines { module, address, lines });
            }
        }
    }
}
