//! The catalog holds the names and the generated code that the runtime has registered in this process. Under
//! `tickscope record`, each change also goes to that collector's copy.

use std::sync::{Arc, LazyLock, Mutex};

use rustc_hash::FxHashMap;
use tickscope_format::records::{Definition, Forget, Record};
use tickscope_os as os;
use tickscope_probe::{IS_SUPPORTED, link, sys};
use tickscope_recorder::catalog::Catalog;
use tickscope_recorder::lock;

use crate::locked::{self, Locked};

/// The id of every name on an unsupported platform. It is above the ids of the built-in states.
const UNSUPPORTED_ID: u32 = 63;

/// The ids of interned names, by their definitions with the id left zero. This lock is taken only after the catalog's.
static INTERNED: LazyLock<Arc<Mutex<FxHashMap<Definition, u32>>>> = LazyLock::new(Arc::default);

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

/// Defines a name that is never freed. The same texts and line always get the same id.
pub fn intern(texts: Vec<String>, line: u32) -> u32 {
    if !IS_SUPPORTED {
        return UNSUPPORTED_ID;
    }
    let mut catalog = catalog();
    let mut interned = lock(&INTERNED);
    *interned.entry(Definition { texts, line, ..Definition::default() }).or_insert_with_key(|definition| {
        let id = (link::get().next_id)(true);
        publish(&*catalog.define(Definition { id, ..definition.clone() }));
        id as u32
    })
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
        let mut catalog = catalog();
        let notice = Forget { id: self.0.id, time_ns: sys::now_ns() };
        publish(&notice);
        catalog.forget(&notice);
    }
}
