//! What the probe has said only once, kept for the recordings that begin later.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_wire::event::{ThreadKey, Unload};

use super::Fact;
use crate::recording::records::Start;

/// A window can hold samples of libraries that are gone. Those of older ones than these lose their names.
const MAX_GONE: usize = 1024;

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

    pub fn threads(&self) -> impl Iterator<Item = Fact> {
        self.thread_names.iter().map(|(&key, name)| Fact::Thread {
            key,
            name: name.to_string(),
            wants_timer: false,
        })
    }
}
