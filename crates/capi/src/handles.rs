//! Objects behind numbers that are never used twice, so that a stale handle is an error and not a crash.

use std::cell::UnsafeCell;
use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, PoisonError, RwLock};

use rustc_hash::FxBuildHasher;

use crate::status::{Failure, Outcome, TICKSCOPE_STALE_HANDLE};

type Objects<T> = HashMap<u64, Arc<T>, FxBuildHasher>;

pub struct Handles<T> {
    noun: &'static str,
    objects: UnsafeCell<RwLock<Objects<T>>>,
}

// SAFETY: the cell is written only in `recover`, when there is one thread.
unsafe impl<T: Send + Sync> Sync for Handles<T> {}

/// Another thread may have held a table's lock at the fork.
unsafe extern "C" fn in_child() {
    // SAFETY: this is the only thread, and it holds no table's lock.
    unsafe {
        crate::session::SESSIONS.recover();
        crate::profile::PROFILES.recover();
        crate::tags::ISOLATES.recover();
        crate::tags::LABELS.recover();
        crate::code::CODE.recover();
        crate::code::HEAPS.recover();
        crate::observers::OBSERVERS.recover();
        crate::interpreter::SHADOW_STACKS.recover();
        #[cfg(feature = "serve")]
        crate::live::serve::SERVERS.recover();
        #[cfg(feature = "push")]
        crate::live::push::PUSHERS.recover();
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

    /// If the table was being changed, its handles are stale from now on. The caller is as for `in_child`.
    unsafe fn recover(&self) {
        if self.objects().try_write().is_err() {
            let objects = self.objects().try_read().map(|objects| objects.clone()).unwrap_or_default();
            // SAFETY: nothing refers to the old one, which is leaked.
            unsafe { self.objects.get().write(RwLock::new(objects)) };
        }
    }

    pub fn add(&self, object: T) -> u64 {
        static LAST: AtomicU64 = AtomicU64::new(1 << 48);
        self.add_as(LAST.fetch_add(1, Relaxed), object)
    }

    pub fn add_as(&self, id: u64, object: T) -> u64 {
        static WATCHING: Once = Once::new();
        // SAFETY: `in_child` is meant for just that.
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

    /// The object lives on while another call is using it.
    pub fn remove(&self, id: u64) -> Outcome<Arc<T>> {
        self.objects().write().unwrap_or_else(PoisonError::into_inner).remove(&id).ok_or_else(|| self.stale())
    }
}
