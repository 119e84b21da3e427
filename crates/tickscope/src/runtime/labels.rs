//! [`Labels`] are keys and values that a thread sets, and that its samples carry.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use super::label_scope::{self, Entry};
use super::thread_context::OnThisThread;
use crate::registry::Defined;

/// A set of keys and values, such as a request's id and its tenant. It is cheap to clone and to enter, so a task
/// that moves between threads can carry it along.
#[derive(Clone, Debug, Default)]
pub struct Labels(Option<Arc<Defined>>);

/// Restores the thread's earlier labels when dropped.
///
/// Labels belong to a thread, and a thread runs other tasks while one waits. So do not hold a guard across `.await`, but use
/// `Labels::attach`. A future that has to be `Send` cannot hold one.
#[derive(Debug)]
#[must_use = "the labels end when the guard is dropped"]
pub struct LabelsGuard(Entry, OnThisThread);

/// Adds a label to the calling thread's labels until the guard is dropped.
///
/// ```
/// let _tenant = tickscope::label("tenant", "acme");
/// ```
pub fn label(key: &str, value: &str) -> LabelsGuard {
    Labels::current().with([(key, value)]).enter()
}

impl Labels {
    pub(super) const NONE: Self = Self(None);

    pub(crate) fn id(&self) -> u64 {
        self.0.as_ref().map_or(0, |defined| defined.id())
    }

    /// In order of key.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let texts = self.0.as_ref().map_or(&[][..], |defined| defined.texts());
        texts.chunks_exact(2).map(|pair| (&*pair[0], &*pair[1]))
    }

    /// Makes a set of labels. If two pairs have the same key, the later one counts.
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self(None).with(pairs)
    }

    /// Returns the calling thread's labels.
    pub fn current() -> Self {
        label_scope::current()
    }

    /// Returns these labels with `pairs` added. A pair replaces any label that has the same key.
    #[must_use]
    pub fn with<'a>(&self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut by_key = BTreeMap::from_iter(self.pairs());
        for (key, value) in pairs {
            by_key.insert(key, value);
        }
        let texts: Vec<String> =
            by_key.into_iter().flat_map(|(key, value)| [key.to_owned(), value.to_owned()]).collect();
        Self((!texts.is_empty()).then(|| Arc::new(Defined::new(texts))))
    }

    /// Replaces the calling thread's labels with these, until the guard is dropped.
    pub fn enter(&self) -> LabelsGuard {
        let entry = Entry::for_guard();
        label_scope::enter(entry, self.clone());
        LabelsGuard(entry, PhantomData)
    }

    /// Replaces the calling thread's labels with these, and returns its earlier labels.
    pub fn set(self) -> Self {
        label_scope::replace(self)
    }
}

impl Drop for LabelsGuard {
    fn drop(&mut self) {
        label_scope::leave(self.0);
    }
}
