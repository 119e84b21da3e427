//! The executables and libraries of one process, and the interpreters in them.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use tickscope_guests::{Interpreter, MAX_INTERPRETERS};
use tickscope_os::outside::{CodeMapping, Task};
use tickscope_runtimes::FileBinary;
use tickscope_symbols::{FileLookup, LoadedSections};
use tickscope_unwind::{EhTables, Module, Modules, ProcessMemory, Rule, Trust};
use tickscope_wire::event::{Load, Unload};

use crate::images::{Images, KnownImage};

const AGENT_NAME: &str = "libtickscope-agent";
const PAGE: u64 = 4096;

#[derive(Clone)]
pub struct Loaded {
    pub image: Rc<KnownImage>,
    pub code: Range<u64>,
    pub bias: u64,
    /// The mapping by which it was found.
    mapping: CodeMapping,
    loaded_ns: u64,
    /// Whether a walk has had a frame in it.
    is_met: Cell<bool>,
    is_announced: bool,
    is_searched: bool,
}

impl Loaded {
    fn as_binary(&self) -> Option<FileBinary<'_>> {
        let lookup = FileLookup::new(&self.image.image.file)?;
        Some(FileBinary { lookup, code: self.code.clone(), bias: self.bias, program: None })
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let Range { start, end } = self.image.function_at(address.wrapping_sub(self.bias))?;
        Some(start.wrapping_add(self.bias)..end.wrapping_add(self.bias))
    }

    /// Whether a process begins at this address, or a few instructions before it.
    pub fn is_loaders_start(&self, address: u64) -> bool {
        /// Up to the call of the constructors, on both processors.
        const START_BYTES: u64 = 96;
        let offset = address.wrapping_sub(self.bias).wrapping_sub(self.image.image.entry_point);
        self.name().starts_with(b"ld-") && offset < START_BYTES
    }

    fn name(&self) -> &[u8] {
        self.mapping.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }
}

#[derive(Clone, Default)]
pub struct ModuleMap {
    /// In order of address.
    list: Vec<Loaded>,
    /// An interpreter keeps its place in the list for as long as it is loaded.
    pub interpreters: [Option<Interpreter>; MAX_INTERPRETERS],
    /// It rises whenever `interpreters` changes.
    pub generation: u64,
    /// The announced modules that have gone since.
    unloaded: Vec<Unload>,
    /// The agent can be loaded from memory, and is then not in the list.
    maps_agent: bool,
}

impl ModuleMap {
    /// For the child of a `fork`, of which the collector knows nothing yet.
    pub fn inherited(&self) -> Self {
        let mut copy = Self { unloaded: Vec::new(), ..self.clone() };
        for loaded in &mut copy.list {
            (loaded.is_announced, loaded.is_met) = (false, Cell::new(false));
        }
        copy
    }

    pub fn holding(&self, address: u64) -> Option<&Loaded> {
        let loaded = self.list.get(self.list.partition_point(|loaded| loaded.code.end <= address))?;
        loaded.code.contains(&address).then_some(loaded)
    }

    /// Makes it as if a walk had had a frame in this file. Returns `None` if that is not loaded.
    pub fn meet_file(&self, inode: u64) -> Option<()> {
        self.list.iter().find(|loaded| loaded.mapping.inode == inode)?.is_met.set(true);
        Some(())
    }

    pub fn has_one_named(&self, prefix: &str) -> bool {
        self.list.iter().any(|loaded| loaded.name().starts_with(prefix.as_bytes()))
    }

    pub fn hosts_agent(&self) -> bool {
        hosts_agent(|name| if name == AGENT_NAME { self.maps_agent } else { self.has_one_named(name) })
    }

    pub fn has_symbol(&self, name: &std::ffi::CStr) -> bool {
        let lookups = self.list.iter().filter_map(|loaded| FileLookup::new(&loaded.image.image.file));
        lookups.into_iter().any(|lookup| lookup.symbol(name).is_some())
    }

    /// Nothing tells of an unmapping, so a module goes when other code takes its place.
    pub fn add(&mut self, task: Task, mapping: &CodeMapping, time_ns: u64, images: &mut Images) {
        self.maps_agent |= String::from_utf8_lossy(&mapping.path).contains(AGENT_NAME);
        let Range { start, end } = mapping.addresses;
        let shift = |mapping: &CodeMapping| mapping.addresses.start.wrapping_sub(mapping.offset);
        let is_part_of = |loaded: &Loaded| {
            loaded.mapping.inode == mapping.inode && shift(&loaded.mapping) == shift(mapping)
        };
        if self.holding(start).or(self.holding(end - 1)).is_some_and(is_part_of) {
            return;
        }
        let image = images.of_mapping(task, mapping);
        // A second mapping of part of a file's code, as V8 makes of its builtins, counts as generated code.
        let Some(image) = image.filter(|known| mapping.offset <= known.image.code_offset) else {
            return self.remove(time_ns, |loaded| start <= loaded.code.start && loaded.code.end <= end);
        };
        let code_start = shift(mapping).wrapping_add(image.image.code_offset);
        let bias = code_start.wrapping_sub(image.image.code.start);
        let code = code_start..image.image.code.end.wrapping_add(bias);
        if code_start >= end.next_multiple_of(PAGE) || code.is_empty() {
            return;
        }
        self.remove(time_ns, |loaded| loaded.code.start < code.end && code.start < loaded.code.end);
        let index = self.list.partition_point(|loaded| loaded.code.start < code.start);
        let (mapping, is_met) = (mapping.clone(), Cell::new(false));
        self.list.insert(
            index,
            Loaded {
                image,
                code,
                bias,
                mapping,
                loaded_ns: time_ns,
                is_met,
                is_announced: false,
                is_searched: false,
            },
        );
    }

    /// Makes the list agree with `/proc`. Whatever differs is taken to have changed at `time_ns`.
    pub fn refresh(&mut self, task: Task, time_ns: u64, images: &mut Images) {
        let mappings = task.code_mappings();
        if mappings.is_empty() {
            return;
        }
        self.remove(time_ns, |loaded| {
            !mappings.iter().any(|mapping| mapping.addresses.contains(&loaded.code.start))
        });
        self.maps_agent = false;
        for mapping in &mappings {
            self.add(task, mapping, time_ns, images);
        }
    }

    fn remove(&mut self, time_ns: u64, is_gone: impl Fn(&Loaded) -> bool) {
        for gone in self.list.extract_if(.., |loaded| is_gone(loaded)) {
            if gone.is_announced {
                self.unloaded.push(Unload { time_ns, start: gone.code.start });
            }
            for slot in &mut self.interpreters {
                if slot.take_if(|interpreter| interpreter.code == gone.code).is_some() {
                    self.generation += 1;
                }
            }
        }
    }

    /// Looks for interpreters in the modules that walks have met, or in all. Returns whether it found a new one.
    pub fn search(&mut self, in_all: bool, program_inode: impl Fn() -> Option<u64>) -> bool {
        let before = self.generation;
        for index in 0..self.list.len() {
            let loaded = &mut self.list[index];
            if !(in_all || loaded.is_met.get())
                || std::mem::replace(&mut loaded.is_searched, true)
                || loaded.image.is_plain.get()
            {
                continue;
            }
            let (loaded, inode) = (&self.list[index], program_inode());
            let program = self
                .list
                .iter()
                .find(|other| Some(other.mapping.inode) == inode && other.code != loaded.code);
            let program = program.and_then(Loaded::as_binary);
            let mut found = Vec::new();
            if let Some(binary) = loaded.as_binary() {
                let binary = FileBinary { program: program.as_ref(), ..binary };
                Interpreter::detect(&binary, true, |interpreter| found.push(interpreter));
            }
            loaded.image.is_plain.set(found.is_empty());
            for (free, interpreter) in self.interpreters.iter_mut().filter(|slot| slot.is_none()).zip(found) {
                *free = Some(interpreter);
                self.generation += 1;
            }
        }
        self.generation != before
    }

    pub fn take_unloaded(&mut self) -> Vec<Unload> {
        std::mem::take(&mut self.unloaded)
    }

    /// Offers each module that walks have met, until `write` has taken it.
    pub fn announce(
        &mut self,
        began_ns: u64,
        mut write: impl FnMut(Load<&[u8]>) -> Option<()>,
    ) -> Option<()> {
        for loaded in self.list.iter_mut().filter(|loaded| loaded.is_met.get() && !loaded.is_announced) {
            let (Range { start, end }, image) = (loaded.code.clone(), &loaded.image.image);
            let path =
                if loaded.mapping.path == b"[vdso]" { b"linux-vdso.so.1" } else { &loaded.mapping.path[..] };
            write(Load {
                time_ns: loaded.loaded_ns.max(began_ns),
                start,
                end,
                bias: loaded.bias,
                headers: image.headers,
                build_id: &image.build_id,
                path,
            })?;
            loaded.is_announced = true;
        }
        Some(())
    }
}

impl<'a> Modules for &'a ModuleMap {
    type Tables = EhTables<LoadedSections<'a>>;

    fn find(&mut self, address: u64, _: Trust) -> Option<Module> {
        let loaded = self.holding(address)?;
        loaded.is_met.set(true);
        Some(Module { start: loaded.code.start, end: loaded.code.end, cache_id: loaded.image.cache_id })
    }

    fn tables(&self, module: &Module) -> Option<Self::Tables> {
        let loaded = ModuleMap::holding(self, module.start)?;
        Some(loaded.image.sections()?.tables(loaded.bias))
    }

    fn debug_frame_rule(&self, module: &Module, address: u64) -> Option<Rule> {
        let loaded = ModuleMap::holding(self, module.start)?;
        loaded.image.image.debug_frame_rule(address.wrapping_sub(loaded.bias))
    }
}

/// The code and constants in the modules' files, which can be read where the process's memory cannot.
impl ProcessMemory for ModuleMap {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let after = self.list.partition_point(|loaded| loaded.code.start <= address);
        // Constants lie just before a module's code, or after it.
        for loaded in self.list.iter().take(after + 1).skip(after.saturating_sub(1)) {
            let in_file = address.wrapping_sub(loaded.bias);
            if let Some(bytes) = loaded.image.image.constant_bytes(in_file, buffer.len() as u64) {
                buffer[..bytes.len()].copy_from_slice(&bytes);
                return bytes.len();
            }
        }
        0
    }
}

/// Whether a process with these mappings hosts the agent, which does nothing without glibc.
pub fn hosts_agent(has_one_named: impl Fn(&str) -> bool) -> bool {
    has_one_named(AGENT_NAME) && (has_one_named("libc.so.6") || has_one_named("libc-2."))
}
