//! The process's catalog. Under `tickscope record`, each change also goes to that collector's copy.

use std::sync::{Arc, LazyLock, Mutex};

use rustc_hash::FxHashMap;
use tickscope_format::records::{Definition, Forget, Record};
use tickscope_os as os;
use tickscope_probe::{IS_SUPPORTED, link, sys};
use tickscope_recorder::catalog::Catalog;

use crate::locked::{self, Locked};

/// The id of every name, where there is no port. It is above those of the built-in states.
const UNKEPT: u32 = 63;

/// Ids of what lasts, by its definition with no id. It is locked only after the catalog.
static LASTING: LazyLock<Arc<Mutex<FxHashMap<Definition, u32>>>> = LazyLock::new(Arc::default);

pub static CATALOG: LazyLock<Arc<Mutex<Catalog>>> = LazyLock::new(|| {
    // This can take the loader's lock, which a library's constructor may hold while it waits for ours.
    link::get();
    LazyLock::force(&LASTING);
    locked::CATALOG_LOCK.watch(|| locked::is_held(&CATALOG));
    // SAFETY: `in_child` is meant for just that.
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
            Arc::as_ptr(&LASTING).cast_mut().write(Mutex::default());
        }
    }
    // The parent's collector, for which retired code was being kept, is not here.
    tickscope_recorder::catalog::lock(&CATALOG).needed_from = None;
}

pub fn catalog() -> Locked<'static, Catalog> {
    Locked::new(&CATALOG)
}

/// Call it with the catalog locked, so that notices go out in the order of their times.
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

/// Names something for good. The same texts and line always get the same id.
pub fn intern(texts: Vec<String>, line: u32) -> u32 {
    if !IS_SUPPORTED {
        return UNKEPT;
    }
    let mut catalog = catalog();
    let mut lasting = LASTING.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    *lasting.entry(Definition { texts, line, ..Definition::default() }).or_insert_with_key(|definition| {
        let id = (link::get().next_id)(true);
        publish(&*catalog.define(Definition { id, ..definition.clone() }));
        id as u32
    })
}

/// A name that lasts until this is dropped, and for samples that were taken by then.
#[derive(Debug)]
pub struct Defined(pub Arc<Definition>);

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
