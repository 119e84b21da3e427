//! Answers requests for names, parsing each module when it is first needed and keeping only so many parsed or open.

use std::collections::hash_map::Entry;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use crate::file::{FileVersion, ModuleFile};
use crate::parsed::Parsed;
use crate::pe;
use crate::request::{Answer, Request};

/// Limits on memory and descriptors where a recording meets thousands of programs, as in a large build.
const MAX_PARSED: usize = 128;
const MAX_OPEN: usize = 512;
/// Every line of a function is kept once it has had samples at so many addresses, or at one if it is small.
const LEAVES_FOR_ALL_LINES: u32 = 3;
const SMALL_FUNCTION_BYTES: u64 = 512;
const MAX_ROWS: usize = 4096;

pub struct SymbolReader {
    debug_folders: Vec<PathBuf>,
    modules: FxHashMap<u32, Module>,
    /// What was parsed for the recording before this one, with the file from which it reads on.
    spare: FxHashMap<(PathBuf, FileVersion), (ModuleFile, Parsed)>,
    /// Counts requests, to tell which module was used longest ago.
    clock: u64,
}

struct Module {
    file: ModuleFile,
    parsed: Option<Parsed>,
    last_used: u64,
    /// For each symbol that has been given, by its start, at how many addresses it has been a leaf.
    leaf_counts: FxHashMap<u64, u32>,
}

/// How much is wanted about an address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Detail {
    Names,
    /// The function's machine code as well.
    Code,
    /// The address was a leaf, so its function may also deserve all its lines.
    Leaf,
}

impl SymbolReader {
    pub const VARIABLE: &str = "TICKSCOPE_DEBUG_DIRS";
    /// The stack for a thread that reads symbols. Demanglers and debug information recurse as deep as a name or a chain
    /// of inlined calls goes.
    pub const STACK_BYTES: usize = 64 << 20;

    /// Separate debug files are looked for in `debug_folders`, then in `TICKSCOPE_DEBUG_DIRS`, then in the system's.
    pub fn new(debug_folders: Vec<PathBuf>) -> Self {
        Self::with_listed(debug_folders, std::env::var_os(Self::VARIABLE))
    }

    /// Like [`Self::new`], with `listed` in place of the variable's value.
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
        for (_, Module { file, parsed, .. }) in self.modules.drain() {
            if let Some(parsed) = parsed {
                self.spare.insert((file.path.clone(), file.version()), (file.borrowed(), parsed));
            }
        }
    }

    pub fn handle(&mut self, request: Request, answer: &mut dyn FnMut(Answer)) {
        self.clock += 1;
        match request {
            Request::Open { module, file } => self.open(module, file),
            Request::Name { module, address } => self.name(module, address, Detail::Names, answer),
            Request::Keep { module, address, is_leaf } => {
                self.name(module, address, if is_leaf { Detail::Leaf } else { Detail::Code }, answer);
            }
        }
    }

    fn open(&mut self, number: u32, file: ModuleFile) {
        if let Some(oldest) = self.oldest_beyond(MAX_OPEN, |module| module.file.is_open()) {
            oldest.file.close();
        }
        let spare = self.spare.remove(&(file.path.clone(), file.version()));
        let parsed = spare.filter(|(source, _)| source.is_same_opening(&file) || source.is_at_path());
        let parsed = parsed.map(|(_, parsed)| parsed);
        self.modules.insert(
            number,
            Module { file, parsed, last_used: self.clock, leaf_counts: FxHashMap::default() },
        );
    }

    fn name(&mut self, number: u32, address: u64, detail: Detail, answer: &mut dyn FnMut(Answer)) {
        if self.modules.get(&number).is_some_and(|module| module.parsed.is_none())
            && let Some(oldest) = self.oldest_beyond(MAX_PARSED, |module| module.parsed.is_some())
        {
            oldest.parsed = None;
        }
        let Some(module) = self.modules.get_mut(&number) else { return };
        module.last_used = self.clock;
        // The parsers meet whatever a linker wrote. A fault in one must cost only that file's names.
        let name = || module.name(number, address, detail, &self.debug_folders, answer);
        if catch_unwind(AssertUnwindSafe(name)).is_err() {
            module.parsed = Some(Parsed::default());
        }
    }

    /// The least recently used of the modules that `counts` picks, if there are `limit` of them or more.
    fn oldest_beyond(&mut self, limit: usize, counts: impl Fn(&Module) -> bool) -> Option<&mut Module> {
        if self.modules.len() < limit || self.modules.values().filter(|module| counts(module)).count() < limit
        {
            return None;
        }
        self.modules.values_mut().filter(|module| counts(module)).min_by_key(|module| module.last_used)
    }
}

impl Module {
    fn name(
        &mut self,
        module: u32,
        address: u64,
        detail: Detail,
        debug_folders: &[PathBuf],
        answer: &mut dyn FnMut(Answer),
    ) {
        if let Some(functions) = &self.file.kernel_functions {
            let holding = functions.get(functions.partition_point(|(addresses, _)| addresses.end <= address));
            if let Some((addresses, name)) = holding.filter(|(addresses, _)| addresses.contains(&address))
                && self.leaf_counts.insert(addresses.start, 0).is_none()
            {
                let (addresses, name) = (addresses.clone(), name.to_string());
                answer(Answer::Symbol { module, addresses, name, linkage_name: String::new() });
            }
            return;
        }
        let parsed = self.parsed.get_or_insert_with(|| {
            pe::parse(&self.file, debug_folders).unwrap_or_else(|| Parsed::of_elf(&self.file, debug_folders))
        });
        // Stubs have no lines, and to find that out can take reading all of the debug information.
        let debug_info = parsed.debug_info.as_ref().filter(|_| !parsed.functions.is_among_stubs(address));
        let mut lines = debug_info.map(|info| info.lines_at(address, &self.file)).unwrap_or_default();
        // The outermost function is named by its symbol. Its name here serves only if it has none.
        let name_in_source = lines.first_mut().map(|outermost| std::mem::take(&mut outermost.name));
        if !lines.is_empty() {
            answer(Answer::Lines { module, address, lines });
        }
        let Some((addresses, symbol)) = parsed.functions.at(address, &self.file) else { return };
        let leaf_count = match self.leaf_counts.entry(addresses.start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let name = symbol
                    .as_deref()
                    .map(|symbol| parsed.functions.readable(symbol, address, &self.file))
                    .or(name_in_source)
                    .filter(|name| !name.is_empty());
                let name = name.unwrap_or_else(|| self.file.label_at(addresses.start));
                let linkage_name = symbol.filter(|symbol| *symbol != name).unwrap_or_default();
                answer(Answer::Symbol { module, addresses: addresses.clone(), name, linkage_name });
                if detail != Detail::Names
                    && let Some(body) =
                        parsed.bodies.read(module, &addresses, &self.file, &mut parsed.functions)
                {
                    answer(body);
                }
                new.insert(0)
            }
        };
        let (Detail::Leaf, Some(debug_info)) = (detail, debug_info) else { return };
        *leaf_count += 1;
        let is_small = addresses.end - addresses.start <= SMALL_FUNCTION_BYTES;
        let leaves_needed = if is_small { 1 } else { LEAVES_FOR_ALL_LINES };
        if *leaf_count != leaves_needed {
            return;
        }
        for address in debug_info.row_starts(&addresses, &self.file).into_iter().take(MAX_ROWS) {
            let mut lines = debug_info.lines_at(address, &self.file);
            if let Some(outermost) = lines.first_mut() {
                outermost.name.clear();
            }
            answer(Answer::Lines { module, address, lines });
        }
    }
}
