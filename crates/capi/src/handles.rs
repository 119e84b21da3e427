//! Objects behind numbers that are never used twice, so that a stale handle is an error and not a crash.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock};

use rustc_hash::FxBuildHasher;

use crate::status::{Failure, Outcome, TICKSCOPE_STALE_HANDLE};

pub struct Handles<T> {
    noun: &'static str,
    objects: RwLock<HashMap<u64, Arc<T>, FxBuildHasher>>,
}

impl<T> Handles<T> {
    pub const fn new(noun: &'static str) -> Self {
        Self { noun, objects: RwLock::new(HashMap::with_hasher(FxBuildHasher)) }
    }

    pub fn add(&self, object: T) -> u64 {
        static LAST: AtomicU64 = AtomicU64::new(1 << 48);
        self.add_as(LAST.fetch_add(1, Relaxed), object)
    }

    pub fn add_as(&self, id: u64, object: T) -> u64 {
        self.objects.write().unwrap_or_else(PoisonError::into_inner).insert(id, Arc::new(object));
        id
    }

    pub fn stale(&self) -> Failure {
        Failure(
            TICKSCOPE_STALE_HANDLE,
            format!("the {} is null or has been freed; use one that is alive", self.noun).into(),
        )
    }

    #[inline]
    pub fn get(&self, id: u64) -> Outcome<Arc<T>> {
        self.objects
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&id)
            .cloned()
            .ok_or_else(|| self.stale())
    }

    /// The object lives on while another call is using it.
    pub fn remove(&self, id: u64) -> Outcome<Arc<T>> {
        self.objects.write().unwrap_or_else(PoisonError::into_inner).remove(&id).ok_or_else(|| self.stale())
    }
}
