//! Keeps the objects that C holds handles to. A handle is a number that is never used twice, so a stale handle is an
//! error and not a crash.

use std::cell::UnsafeCell;
use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once, PoisonError, RwLock};

use library::{Code, CodeHeap, Isolate, Labels, Observer, Profile, Session, ShadowStack};
use rustc_hash::FxBuildHasher;

use crate::status::{Failure, Outcome, TICKSCOPE_STALE_HANDLE};

// An `Option` lets the call that stops an object take it, while other calls still refer to its slot.
pub(crate) static SESSIONS: Handles<RwLock<Option<Session>>> = Handles::new("session");
pub(crate) static PROFILES: Handles<Profile> = Handles::new("profile");
pub(crate) static ISOLATES: Handles<Isolate> = Handles::new("isolate");
pub(crate) static LABELS: Handles<Labels> = Handles::new("set of labels");
pub(crate) static CODE: Handles<Mutex<Code>> = Handles::new("code");
pub(crate) static CODE_HEAPS: Handles<CodeHeap> = Handles::new("code heap");
pub(crate) static OBSERVERS: Handles<Mutex<Option<Observer>>> = Handles::new("observer");
pub(crate) static SHADOW_STACKS: Handles<Mutex<ShadowStack>> = Handles::new("shadow stack");
/// Each server, with its URL.
#[cfg(feature = "serve")]
pub(crate) static SERVERS: Handles<(library::Server, std::ffi::CString)> = Handles::new("server");
#[cfg(feature = "push")]
pub(crate) static PUSHERS: Handles<RwLock<Option<library::Pusher>>> = Handles::new("pusher");

type Objects<T> = HashMap<u64, Arc<T>, FxBuildHasher>;

/// A table of the objects of one type, by the ids in their handles.
pub struct Handles<T> {
    noun: &'static str,
    objects: UnsafeCell<RwLock<Objects<T>>>,
}

// SAFETY: the cell is written only in `recover`, when there is one thread.
unsafe impl<T: Send + Sync> Sync for Handles<T> {}

/// Repairs every table in a forked child, because another thread may have held a table's lock at the fork.
unsafe extern "C" fn in_child() {
    // SAFETY: this is the only thread, and it holds no table's lock.
    unsafe {
        SESSIONS.recover();
        PROFILES.recover();
        ISOLATES.recover();
        LABELS.recover();
        CODE.recover();
        CODE_HEAPS.recover();
        OBSERVERS.recover();
        SHADOW_STACKS.recover();
        #[cfg(feature = "serve")]
        SERVERS.recover();
        #[cfg(feature = "push")]
        PUSHERS.recover();
    }
}

pub fn stale(noun: &str) -> Failure {
    Failure(
        TICKSCOPE_STALE_HANDLE,
        format!("the {noun} is null or has been freed; use one that is alive").into(),
    )
}

impl<T> Handles<T> {
    pub const fn new(noun: &'static str) -> Self {
        Self { noun, objects: UnsafeCell::new(RwLock::new(HashMap::with_hasher(FxBuildHasher))) }
    }

    fn objects(&self) -> &RwLock<Objects<T>> {
        // SAFETY: nothing writes the cell while another thread exists.
        unsafe { &*self.objects.get() }
    }

    /// Replaces the lock if it is held. If the table was being changed, its handles are stale from now on. The caller
    /// must be the process's only thread, and must not hold the lock.
    unsafe fn recover(&self) {
        if self.objects().try_write().is_err() {
            let objects = self.objects().try_read().map(|objects| objects.clone()).unwrap_or_default();
            // SAFETY: nothing refers to the old lock, which is leaked.
            unsafe { self.objects.get().write(RwLock::new(objects)) };
        }
    }

    pub fn add(&self, object: T) -> u64 {
        static LAST: AtomicU64 = AtomicU64::new(1 << 48);
        self.add_as(LAST.fetch_add(1, Relaxed), object)
    }

    pub fn add_as(&self, id: u64, object: T) -> u64 {
        static WATCHING: Once = Once::new();
        // SAFETY: `in_child` is written to run in a child just after a fork.
        WATCHING.call_once(|| unsafe { tickscope_os::in_forked_children(in_child) });
        self.objects().write().unwrap_or_else(PoisonError::into_inner).insert(id, Arc::new(object));
        id
    }

    pub fn stale(&self) -> Failure {
        stale(self.noun)
    }

    #[inline]
    pub fn get(&self, id: u64) -> Outcome<Arc<T>> {
        self.objects()
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&id)
            .cloned()
            .ok_or_else(|| self.stale())
    }

    /// Frees the handle. The object lives on while another call is using it.
    pub fn remove(&self, id: u64) -> Outcome<Arc<T>> {
        self.objects().write().unwrap_or_else(PoisonError::into_inner).remove(&id).ok_or_else(|| self.stale())
    }
}

impl<T> Handles<RwLock<Option<T>>> {
    /// Calls `work` with the object, which cannot be taken meanwhile.
    pub fn with<R>(&self, id: u64, work: impl FnOnce(&T) -> R) -> Outcome<R> {
        let slot = self.get(id)?;
        let object = slot.read().unwrap_or_else(PoisonError::into_inner);
        object.as_ref().map(work).ok_or_else(|| self.stale())
    }

    /// Frees the handle, waits for the calls that are using the object, and returns it.
    pub fn take(&self, id: u64) -> Outcome<T> {
        self.remove(id)?.write().unwrap_or_else(PoisonError::into_inner).take().ok_or_else(|| self.stale())
    }
}
