//! Keys and values that samples carry.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_os::with_local;
use tickscope_probe::context::signal_fence;
use tickscope_probe::link;

use super::OnThisThread;
use super::registry::Defined;

thread_local! {
    static CURRENT: Cell<Labels> = const { Cell::new(Labels(None)) };
}

/// A set of keys and values, such as a request's id and its tenant. It is cheap to clone and to enter, so a task
/// that moves between threads can carry it along.
#[derive(Clone, Debug, Default)]
pub struct Labels(Option<Arc<Defined>>);

/// Goes back to the labels before when dropped.
#[derive(Debug)]
#[must_use = "the labels end when the guard is dropped"]
pub struct LabelsGuard(Labels, OnThisThread);

/// Adds a label to this thread's until the guard is dropped.
///
/// ```
/// let _tenant = tickscope::label("tenant", "acme");
/// ```
pub fn label(key: &str, value: &str) -> LabelsGuard {
    Labels::current().with([(key, value)]).enter()
}

impl Labels {
    /// Of two pairs with one key, the later counts.
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self(None).with(pairs)
    }

    /// This thread's.
    pub fn current() -> Self {
        let peek = |current: &Cell<Self>| {
            let labels = current.take();
            current.set(labels.clone());
            labels
        };
        with_local(&CURRENT, peek).unwrap_or_default()
    }

    /// These with some more, which replace any of the same key.
    #[must_use]
    pub fn with<'a>(&self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let texts = self.0.as_ref().map_or(&[][..], |defined| &defined.0.texts);
        let mut by_key: BTreeMap<&str, &str> =
            texts.chunks_exact(2).map(|pair| (&*pair[0], &*pair[1])).collect();
        pairs.into_iter().for_each(|(key, value)| _ = by_key.insert(key, value));
        let texts: Vec<String> =
            by_key.into_iter().flat_map(|(key, value)| [key.to_owned(), value.to_owned()]).collect();
        Self((!texts.is_empty()).then(|| Arc::new(Defined::new(texts))))
    }

    /// Makes these this thread's, in place of any others, until the guard is dropped.
    pub fn enter(&self) -> LabelsGuard {
        LabelsGuard(self.clone().set(), PhantomData)
    }

    /// Makes these this thread's, and returns those before.
    pub fn set(self) -> Self {
        signal_fence();
        link::context().labels.store(self.0.as_ref().map_or(0, |defined| defined.0.id), Relaxed);
        signal_fence();
        with_local(&CURRENT, |current| current.replace(self)).unwrap_or_default()
    }
}

impl Drop for LabelsGuard {
    fn drop(&mut self) {
        std::mem::take(&mut self.0).set();
    }
}
