//! Finding `__jit_debug_descriptor` in the files that a process has loaded, and passing its address to the agent.
//!
//! The agent sees only exported symbols, and most libraries that hold a compiler keep this one local.

use std::mem::take;

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_os::mappings::{Mapped, executable_mappings};
use tickscope_os::process::Process;
use tickscope_probe::sys;
use tickscope_symbols::{FileLookup, FileVersion, ModuleFile, load_of_mapping};
use tickscope_wire::Arena;
use tickscope_wire::event::Load;
use tickscope_wire::gdb_jit::DESCRIPTOR;

const MAX_REMEMBERED: usize = 4096;
const MAX_WAITING: usize = 16;
/// The time between two scans of a process's mappings doubles from the first of these to the second.
const SHORTEST_REST_NS: u64 = 10_000_000;
const LONGEST_REST_NS: u64 = 1_000_000_000;

/// Where each file has its descriptor, if it has one, so that it is searched once however many processes load it.
#[derive(Default)]
pub struct DescriptorFinder(FxHashMap<FileVersion, Option<u64>>);

impl DescriptorFinder {
    fn find(&mut self, file: &ModuleFile) -> Option<u64> {
        if self.0.len() >= MAX_REMEMBERED {
            self.0.clear();
        }
        *self
            .0
            .entry(file.version())
            .or_insert_with(|| Some(FileLookup::new(file)?.symbol(DESCRIPTOR)?.value))
    }
}

/// The search in one process.
#[derive(Default)]
pub struct Descriptors {
    pid: u32,
    /// Files, each with its bias.
    unsearched: Vec<(ModuleFile, u64)>,
    /// The addresses for which the mailbox has had no room yet.
    waiting: Vec<u64>,
    /// What the last scan found, and the count of nameless frames at that time.
    mappings: FxHashSet<Mapped>,
    nameless_frames: u64,
    rest_ns: u64,
    next_scan_ns: u64,
}

impl Descriptors {
    #[allow(dead_code, reason = "only the preloaded engine calls it, and other platforms have none")]
    pub fn new(pid: u32) -> Self {
        Self { pid, ..Self::default() }
    }

    pub fn note_load(&mut self, load: &Load<Vec<u8>>, file: Option<&ModuleFile>) {
        self.unsearched.extend(file.map(|file| (file.clone(), load.bias)));
    }

    /// `nameless_frames` counts the frames of generated code that have had no name so far.
    pub fn search(&mut self, finder: &mut DescriptorFinder, arena: Arena<'_>, nameless_frames: u64) {
        if arena.is_closed() {
            return;
        }
        if nameless_frames != self.nameless_frames && sys::now_ns() >= self.next_scan_ns {
            self.nameless_frames = nameless_frames;
            self.scan_mappings(finder);
        }
        for (file, bias) in take(&mut self.unsearched) {
            self.search_file(finder, &file, bias);
        }
        self.waiting.retain(|&address| !arena.gdb_descriptors().put(address));
    }

    fn search_file(&mut self, finder: &mut DescriptorFinder, file: &ModuleFile, bias: u64) {
        if let Some(address) = finder.find(file).map(|value| value.wrapping_add(bias))
            && !self.waiting.contains(&address)
        {
            if self.waiting.len() == MAX_WAITING {
                self.waiting.remove(0);
            }
            self.waiting.push(address);
        }
    }

    /// A module is announced only when a sample meets it, and a quick compiler may never be met.
    fn scan_mappings(&mut self, finder: &mut DescriptorFinder) {
        let began_ns = sys::now_ns();
        let mappings =
            FxHashSet::from_iter(executable_mappings(self.pid).into_iter().filter(Mapped::is_of_a_file));
        self.rest_ns = (2 * self.rest_ns).clamp(SHORTEST_REST_NS, LONGEST_REST_NS);
        self.next_scan_ns = began_ns + self.rest_ns.max(100 * (sys::now_ns() - began_ns));
        for mapped in mappings.difference(&take(&mut self.mappings)) {
            if let Some(path) = Process::new(self.pid).resolve(&mapped.path)
                && let (load, Some(file)) = load_of_mapping(
                    path.as_os_str().as_encoded_bytes(),
                    mapped.addresses.clone(),
                    mapped.offset,
                    &[],
                )
            {
                self.search_file(finder, &file, load.bias);
            }
        }
        self.mappings = mappings;
    }
}
