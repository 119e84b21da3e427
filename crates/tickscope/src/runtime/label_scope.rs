//! The labels that a thread has entered and not left. A future that carries labels has a scope of its own, which takes the
//! thread's place while it is polled.

use std::cell::RefCell;
use std::sync::Once;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_os::with_local;
use tickscope_probe::context::signal_fence;
use tickscope_probe::link;
use tickscope_text::say;

use super::labels::Labels;

thread_local! {
    static SCOPE: RefCell<Scope> = const { RefCell::new(Scope::OF_THREAD) };
}

/// Names one entry of a scope. No two that exist at once are equal, whatever their threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Guard {
        thread: u64,
        number: u64,
    },
    #[cfg(any(test, feature = "tracing"))]
    Span(u64),
}

#[derive(Debug)]
pub(crate) struct Scope {
    outermost: Labels,
    is_of_future: bool,
    /// Innermost last.
    entered: Vec<(Entry, Labels)>,
}

impl Entry {
    pub fn for_guard() -> Self {
        static THREADS: AtomicU64 = AtomicU64::new(1);
        thread_local! {
            static LAST: std::cell::Cell<(u64, u64)> = const { std::cell::Cell::new((0, 0)) };
        }
        let next = with_local(&LAST, |last| {
            let (thread, number) = last.get();
            last.set((if thread == 0 { THREADS.fetch_add(1, Relaxed) } else { thread }, number + 1));
            last.get()
        });
        let (thread, number) = next.unwrap_or_default();
        Self::Guard { thread, number }
    }
}

impl Scope {
    const OF_THREAD: Self = Self { outermost: Labels::NONE, is_of_future: false, entered: Vec::new() };

    #[cfg(feature = "future")]
    pub fn of_future(outermost: Labels) -> Self {
        Self { outermost, is_of_future: true, entered: Vec::new() }
    }

    fn innermost(&mut self) -> &mut Labels {
        self.entered.last_mut().map_or(&mut self.outermost, |(_, labels)| labels)
    }

    /// Takes an entry out. Also says whether that shows a guard which has labelled another task: two guards end out of order,
    /// or on the thread's own scope a guard and a span do. Spans alone may end in any order.
    fn remove(&mut self, entry: Entry) -> Option<(Labels, bool)> {
        let index = self.entered.iter().rposition(|&(other, _)| other == entry)?;
        let since = &self.entered[index..];
        let guards = since.iter().filter(|(other, _)| matches!(other, Entry::Guard { .. })).count();
        let crossed = since.len() > 1 && guards > usize::from(self.is_of_future);
        Some((self.entered.remove(index).1, crossed))
    }

    /// Makes this the calling thread's scope, and becomes the one that it had.
    #[cfg(feature = "future")]
    pub fn swap(&mut self) {
        change(|scope| std::mem::swap(scope, self));
    }
}

/// Changes the calling thread's scope, and then has its samples carry the innermost labels. What `work` takes out it has
/// to return, since labels must outlive the samples that have their id.
fn change<T>(work: impl FnOnce(&mut Scope) -> T) -> Option<T> {
    with_local(&SCOPE, |scope| {
        let mut scope = scope.try_borrow_mut().ok()?;
        let result = work(&mut scope);
        signal_fence();
        link::context().labels.store(scope.innermost().id(), Relaxed);
        signal_fence();
        Some(result)
    })?
}

pub(crate) fn current() -> Labels {
    with_local(&SCOPE, |scope| Some(scope.try_borrow_mut().ok()?.innermost().clone()))
        .flatten()
        .unwrap_or_default()
}

pub(crate) fn replace(labels: Labels) -> Labels {
    change(|scope| std::mem::replace(scope.innermost(), labels)).unwrap_or_default()
}

pub(crate) fn enter(entry: Entry, labels: Labels) {
    change(|scope| scope.entered.push((entry, labels)));
}

/// Gives an entry other labels, if this thread has entered it.
#[cfg(feature = "tracing")]
pub(crate) fn update(entry: Entry, labels: &Labels) {
    change(|scope| {
        let (_, own) = scope.entered.iter_mut().rfind(|(other, _)| *other == entry)?;
        Some(std::mem::replace(own, labels.clone()))
    });
}

/// An entry of another scope is left alone, as when a future that holds a guard is dropped.
pub(crate) fn leave(entry: Entry) {
    if let Some(Some((_, true))) = change(|scope| scope.remove(entry))
        && (tickscope_probe::is_sampling() || link::agent().is_some())
    {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            say("a label's guard ended out of order; if it is held across `.await`, samples get another task's labels, so use `Labels::attach` in its place");
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Enters all, and leaves the first.
    fn is_crossed(entries: &[Entry]) -> bool {
        let mut scope = Scope::OF_THREAD;
        scope.entered.extend(entries.iter().map(|&entry| (entry, Labels::NONE)));
        scope.remove(entries[0]).unwrap().1
    }

    #[test]
    fn a_guard_is_crossed_if_it_is_left_before_a_later_one() {
        assert!(!is_crossed(&[Entry::for_guard()]));
        assert!(is_crossed(&[Entry::for_guard(), Entry::for_guard()]));
    }

    #[test]
    fn spans_may_cross_each_other_but_not_a_guard() {
        assert!(!is_crossed(&[Entry::Span(1), Entry::Span(2)]));
        assert!(is_crossed(&[Entry::Span(1), Entry::for_guard()]));
        assert!(is_crossed(&[Entry::for_guard(), Entry::Span(1)]));

        let mut futures = Scope { is_of_future: true, ..Scope::OF_THREAD };
        futures.entered.extend([Entry::Span(1), Entry::for_guard()].map(|entry| (entry, Labels::NONE)));
        assert!(!futures.remove(Entry::Span(1)).unwrap().1);
    }
}
