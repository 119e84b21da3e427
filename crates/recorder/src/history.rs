//! What the probe has said only once, kept for the recordings that begin later.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_format::records::Start;
use tickscope_wire::event::{ThreadKey, Unload};

use super::Fact;

/// A window can hold samples of libraries that are gone. Those of older ones than these lose their names.
const MAX_GONE: usize = 1024;
/// The descriptors can be the program's own. Files beyond these are opened again by their paths, if they are unchanged.
const MAX_GONE_OPEN: usize = 32;

#[derive(Clone, Default)]
pub struct History {
    thread_names: FxHashMap<ThreadKey, Arc<str>>,
    /// By start, with their ends.
    loaded: BTreeMap<u64, (u64, Fact)>,
    /// Each load with its unload.
    gone: VecDeque<[Fact; 2]>,
}

impl History {
    pub fn add(&mut self, fact: &Fact) {
        match fact {
            Fact::Thread { key, name, .. } => _ = self.thread_names.insert(*key, name.as_str().into()),
            Fact::Load(load, _) => {
                if let Some((_, Fact::Load(old, _))) = self.loaded.get(&load.start)
                    && (old.end, old.headers, &old.build_id, &old.path)
                        == (load.end, load.headers, &load.build_id, &load.path)
                    && old.time_ns <= load.time_ns
                {
                    return;
                }
                while let Some((&start, _)) =
                    self.loaded.range(..load.end).next_back().filter(|(_, (end, _))| *end > load.start)
                {
                    self.unload(Unload { time_ns: load.time_ns, start });
                }
                self.loaded.insert(load.start, (load.end, fact.clone()));
            }
            Fact::Unload(unload) => self.unload(*unload),
        }
    }

    fn unload(&mut self, unload: Unload) {
        self.gone.extend(self.loaded.remove(&unload.start).map(|(_, load)| [load, Fact::Unload(unload)]));
        if self.gone.len() > MAX_GONE {
            self.gone.pop_front();
        }
        if let Some([Fact::Load(_, Some(file)), _]) = self.gone.iter_mut().nth_back(MAX_GONE_OPEN)
            && file.is_open()
        {
            file.close();
        }
    }

    /// When the library that holds an address was loaded.
    pub fn loaded_at(&self, address: u64) -> Option<u64> {
        match self.loaded.range(..=address).next_back()? {
            (_, (end, Fact::Load(load, _))) if address < *end => Some(load.time_ns),
            _ => None,
        }
    }

    pub fn forget_thread(&mut self, key: &ThreadKey) {
        self.thread_names.remove(key);
    }

    pub fn thread_name(&self, key: &ThreadKey) -> Option<&Arc<str>> {
        self.thread_names.get(key)
    }

    /// The libraries that a recording with this start can need. A live block can be older than any start.
    pub fn modules_for(&self, start: &Start) -> impl Iterator<Item = &Fact> + use<'_> {
        let time_ns = if start.samples_heap() { 0 } else { start.time_ns };
        let gone_later = self
            .gone
            .iter()
            .filter(move |[_, unload]| matches!(unload, Fact::Unload(unload) if unload.time_ns >= time_ns));
        gone_later.flatten().chain(self.loaded.values().map(|(_, load)| load))
    }

    pub fn thread_keys(&self) -> impl Iterator<Item = ThreadKey> {
        self.thread_names.keys().copied()
    }

    pub fn threads(&self) -> impl Iterator<Item = Fact> {
        self.thread_names.iter().map(|(&key, name)| Fact::Thread {
            key,
            name: name.to_string(),
            wants_timer: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use tickscope_wire::event::Load;

    use super::*;
    use tickscope_symbols::ModuleFile;

    #[test]
    fn a_library_that_is_loaded_again_and_again_keeps_few_descriptors() {
        let (mut history, path) = (History::default(), std::env::current_exe().unwrap());
        for time_ns in 0..100 {
            let load =
                Load { time_ns, start: 1, end: 2, bias: 0, headers: 0, build_id: vec![], path: vec![] };
            history.add(&Fact::Load(load, ModuleFile::open(&path)));
            history.add(&Fact::Unload(Unload { time_ns, start: 1 }));
        }
        let are_open = history.modules_for(&Start::default()).filter_map(|fact| match fact {
            Fact::Load(_, file) => Some(file.as_ref().unwrap().is_open()),
            _ => None,
        });
        assert_eq!(Vec::from_iter(are_open), Vec::from_iter((0..100).map(|index| index >= 68)));
    }
}
