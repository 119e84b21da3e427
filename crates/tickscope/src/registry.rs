//! The catalog holds the names and the generated code that the runtime has registered in this process. Under
//! `tickscope record`, each change also goes to that collector's copy.

use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock, Mutex};

use rustc_hash::FxHashMap;
use tickscope_format::records::{Anchor, Definition, Forget, Record};
use tickscope_os as os;
use tickscope_probe::heap::NoSampling;
use tickscope_probe::{IS_SUPPORTED, link, sys};
use tickscope_recorder::catalog::{Catalog, FUNCTION_IDS};
use tickscope_recorder::lock;

use crate::locked::{self, Locked};

/// The id of every name on an unsupported platform, and once ids have run out. It is above the ids of the built-in states.
const NAMELESS_ID: u32 = 63;

#[derive(Clone, Copy)]
struct Interned {
    id: u32,
    /// How many calls of `intern` have not been undone.
    uses: u64,
}

/// The interned names, by their definitions with the id left zero. This lock is taken only after the catalog's.
static INTERNED: LazyLock<Arc<Mutex<FxHashMap<Definition, Interned>>>> = LazyLock::new(Arc::default);

pub static CATALOG: LazyLock<Arc<Mutex<Catalog>>> = LazyLock::new(|| {
    // These can take the loader's lock, which a library's constructor may hold while it waits for ours.
    link::get();
    tickscope_probe::learn_clock();
    LazyLock::force(&INTERNED);
    locked::CATALOG_LOCK.watch(|| locked::is_held(&CATALOG));
    // SAFETY: `in_child` is written to run in a child just after a fork.
    unsafe { os::in_forked_children(in_child) };
    Arc::default()
});

/// A child that was forked while another thread was in the catalog starts with an empty one. Holding the lock across
/// the fork would keep it whole, but deadlocks with a runtime whose own fork handler waits for its compiler.
unsafe extern "C" fn in_child() {
    if locked::is_held(&CATALOG) {
        // SAFETY: this is the only thread, and it is not in the catalog. What is overwritten is leaked.
        unsafe {
            Arc::as_ptr(&CATALOG).cast_mut().write(Mutex::default());
            Arc::as_ptr(&INTERNED).cast_mut().write(Mutex::default());
        }
    }
    // The parent's collector, for which retired code was being kept, is not here.
    tickscope_recorder::lock(&CATALOG).needed_from = None;
}

pub fn catalog() -> Locked<'static, Catalog> {
    Locked::new(&CATALOG)
}

/// Sends a change to the collector of `tickscope record`, if there is one. Call this with the catalog locked, so that
/// notices go out in the order of their times.
pub fn publish(notice: &impl Record) {
    if let Some(agent) = link::agent() {
        let mut bytes = Vec::new();
        notice.encode(&mut bytes);
        // SAFETY: the bytes are given with their length.
        unsafe { (agent.publish)(bytes.as_ptr(), bytes.len()) };
    }
}

pub fn next_id() -> u64 {
    (link::get().next_id)(false)
}

/// Defines a name. The same texts and line get the same id, until [`release_function`] has freed it.
pub fn intern(texts: Vec<String>, line: u32) -> u32 {
    if !IS_SUPPORTED {
        return NAMELESS_ID;
    }
    let mut catalog = catalog();
    let mut interned = lock(&INTERNED);
    let known = match interned.entry(Definition { texts, line, ..Definition::default() }) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => {
            // An id is never used again, because a recording has one name for each.
            let id = (link::get().next_id)(true);
            if id >= FUNCTION_IDS.start {
                return NAMELESS_ID;
            }
            publish(&*catalog.define(Definition { id, ..new.key().clone() }));
            new.insert(Interned { id: id as u32, uses: 0 })
        }
    };
    known.uses += 1;
    known.id
}

/// Undoes one call of [`intern`]. It does nothing for an id that is not that of a living function.
pub fn release_function(id: u32) {
    if !IS_SUPPORTED || locked::are_abandoned() {
        return;
    }
    let mut catalog = catalog();
    let Some(definition) = catalog.definition(id.into()).filter(|definition| definition.texts.len() == 2)
    else {
        return;
    };
    if let Entry::Occupied(mut known) =
        lock(&INTERNED).entry(Definition { id: 0, ..Definition::clone(definition) })
        && known.get().id == id
    {
        known.get_mut().uses -= 1;
        if known.get().uses == 0 {
            known.remove();
            forget(&mut catalog, id.into());
        }
    }
}

fn forget(catalog: &mut Catalog, id: u64) {
    let notice = Forget { id, time_ns: sys::now_ns() };
    publish(&notice);
    catalog.forget(&notice);
}

/// Returns false if this thread may hold one of our locks, as when an observer runs an interpreter.
pub fn add_anchor(address: u64) -> bool {
    if NoSampling::is_held() || locked::are_abandoned() {
        return false;
    }
    let mut catalog = catalog();
    publish(&Anchor { process: 0, address });
    catalog.add_anchor(address);
    true
}

/// A name that is defined until this value is dropped. Samples that were taken by then keep the name.
#[derive(Debug)]
pub struct Defined(Arc<Definition>);

impl Defined {
    pub fn new(texts: Vec<String>) -> Self {
        let definition = Definition { process: 0, id: next_id(), texts, line: 0 };
        if !IS_SUPPORTED {
            return Self(Arc::new(definition));
        }
        let mut catalog = catalog();
        let definition = catalog.define(definition);
        publish(&*definition);
        Self(definition)
    }

    #[inline]
    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub fn texts(&self) -> &[String] {
        &self.0.texts
    }
}

impl Drop for Defined {
    fn drop(&mut self) {
        if !IS_SUPPORTED || locked::are_abandoned() {
            return;
        }
        forget(&mut catalog(), self.0.id);
    }
}
