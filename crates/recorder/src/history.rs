//! The threads, modules and interpreters of one process. It names each only once, so they are kept for recordings that
//! begin later.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_format::records::Start;
use tickscope_symbols::ModuleFile;
use tickscope_wire::event::{Load, ThreadKey, Unload};

use crate::update::{InterpreterInfo, Metadata, Update};

/// A window can hold samples of modules that have been unloaded. Samples of older ones than these lose their names.
const MAX_UNLOADED: usize = 1024;
/// In the library, descriptors are the program's own. Files beyond these are closed, and opened again by their paths
/// if they are unchanged.
const MAX_UNLOADED_OPEN: usize = 32;
/// A program that loads an interpreter again and again has it at a new address each time. The newest are kept.
const MAX_INTERPRETERS: usize = 64;

#[derive(Clone)]
struct Module {
    load: Load<Vec<u8>>,
    file: Option<ModuleFile>,
}

#[derive(Clone, Default)]
pub struct History {
    title: Option<String>,
    thread_names: FxHashMap<ThreadKey, Arc<str>>,
    /// By start address.
    loaded: BTreeMap<u64, Module>,
    /// Oldest first.
    unloaded: VecDeque<(Module, Unload)>,
    /// Oldest first.
    interpreters: VecDeque<InterpreterInfo>,
    /// The refusal of each runtime that has a heap.
    managed_heaps: BTreeMap<String, String>,
}

impl History {
    pub fn apply(&mut self, update: &Update<'_>) {
        match update {
            Update::Metadata(Metadata::Thread { key, name }) => {
                self.thread_names.insert(*key, name.as_str().into());
            }
            Update::Metadata(Metadata::Title(title)) => self.title = Some(title.clone()),
            Update::Metadata(Metadata::Load(load, file)) => self.load(load, file),
            Update::Metadata(Metadata::Unload(unload)) => self.unload(*unload),
            Update::Metadata(Metadata::Interpreter(interpreter)) => self.add_interpreter(interpreter),
            Update::Metadata(Metadata::ManagedHeap { runtime, refusal }) => {
                self.managed_heaps.insert(runtime.clone(), refusal.clone());
            }
            Update::ThreadsEnded(threads) => {
                for thread in *threads {
                    self.thread_names.remove(thread);
                }
            }
            _ => {}
        }
    }

    fn load(&mut self, load: &Load<Vec<u8>>, file: &Option<ModuleFile>) {
        // A probe that is started again announces the same modules again.
        if let Some(Module { load: old, .. }) = self.loaded.get(&load.start)
            && (old.end, old.headers, &old.build_id, &old.path)
                == (load.end, load.headers, &load.build_id, &load.path)
            && old.time_ns <= load.time_ns
        {
            return;
        }
        while let Some((&start, overlapped)) = self.loaded.range(..load.end).next_back()
            && overlapped.load.end > load.start
        {
            self.unload(Unload { time_ns: load.time_ns, start });
        }
        self.loaded.insert(load.start, Module { load: load.clone(), file: file.clone() });
    }

    fn unload(&mut self, unload: Unload) {
        let Some(module) = self.loaded.remove(&unload.start) else { return };
        self.unloaded.push_back((module, unload));
        if self.unloaded.len() > MAX_UNLOADED {
            self.unloaded.pop_front();
        }
        if let Some((Module { file: Some(file), .. }, _)) =
            self.unloaded.iter_mut().nth_back(MAX_UNLOADED_OPEN)
            && file.is_open()
        {
            file.close();
        }
    }

    fn add_interpreter(&mut self, interpreter: &InterpreterInfo) {
        self.interpreters.retain(|known| known != interpreter);
        self.interpreters.push_back(interpreter.clone());
        if self.interpreters.len() > MAX_INTERPRETERS {
            self.interpreters.pop_front();
        }
    }

    /// When the module that holds an address was loaded.
    pub(crate) fn loaded_at(&self, address: u64) -> Option<u64> {
        let (_, Module { load, .. }) = self.loaded.range(..=address).next_back()?;
        (address < load.end).then_some(load.time_ns)
    }

    pub(crate) fn thread_name(&self, key: &ThreadKey) -> Option<&Arc<str>> {
        self.thread_names.get(key)
    }

    pub fn thread_keys(&self) -> impl Iterator<Item = ThreadKey> {
        self.thread_names.keys().copied()
    }

    pub(crate) fn threads(&self) -> impl Iterator<Item = Metadata> {
        self.thread_names.iter().map(|(&key, name)| Metadata::Thread { key, name: name.to_string() })
    }

    /// The title, the loads and unloads that a recording with this start can need, and the interpreters in those modules.
    pub(crate) fn modules_for(&self, start: &Start) -> Vec<Metadata> {
        // A live block can be older than any start.
        let since_ns = if start.samples_heap() { 0 } else { start.time_ns };
        let load = |module: &Module| Metadata::Load(module.load.clone(), module.file.clone());
        let mut metadata = Vec::from_iter(self.title.clone().map(Metadata::Title));
        for (module, unload) in self.unloaded.iter().filter(|(_, unload)| unload.time_ns >= since_ns) {
            metadata.extend([load(module), Metadata::Unload(*unload)]);
        }
        metadata.extend(self.loaded.values().map(load));
        metadata.extend(self.interpreters.iter().cloned().map(Metadata::Interpreter));
        for (runtime, refusal) in self.managed_heaps.clone() {
            metadata.push(Metadata::ManagedHeap { runtime, refusal });
        }
        metadata
    }

    /// All that a recording with this start has to be told first.
    pub fn metadata_for(&self, start: &Start) -> impl Iterator<Item = Metadata> {
        self.modules_for(start).into_iter().chain(self.threads())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_that_is_loaded_again_and_again_keeps_few_descriptors() {
        let (mut history, path) = (History::default(), std::env::current_exe().unwrap());
        for time_ns in 0..100 {
            let load =
                Load { time_ns, start: 1, end: 2, bias: 0, headers: 0, build_id: vec![], path: vec![] };
            history.load(&load, &ModuleFile::open(&path));
            history.unload(Unload { time_ns, start: 1 });
        }
        let are_open =
            history.modules_for(&Start::default()).into_iter().filter_map(|metadata| match metadata {
                Metadata::Load(_, file) => Some(file.unwrap().is_open()),
                _ => None,
            });
        assert_eq!(Vec::from_iter(are_open), Vec::from_iter((0..100).map(|index| index >= 68)));
    }
}
