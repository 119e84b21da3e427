//! Pairing the contexts that C pushed with the entries on the native stack.
//!
//! Both come in the same order, but near the leaf either can lack its partner. A context is pushed before its run loop
//! begins, and a sort's stays between comparisons. And `die` pops contexts before it leaves their native frames. So each
//! kind is counted, and the surplus is taken to be at the leaf.

use super::contexts::{Context, Contexts};
use super::entries::{Entries, EntryKind};

/// A stack with more contexts than this is not counted, and is taken to have no surplus.
const MAX_COUNTED: usize = 1024;

/// The entries of one kind.
struct Queue<'a> {
    kind: EntryKind,
    entries: Entries<'a>,
    /// How many more contexts there are than entries.
    surplus: i32,
}

pub struct Pairing<'a> {
    queues: [Queue<'a>; 2],
    is_partly_seen: bool,
    /// The native frame that runs the main program.
    pub main: Option<usize>,
}

impl<'a> Pairing<'a> {
    pub fn new(entries: Entries<'a>, contexts: Contexts<'_>, is_partly_seen: bool) -> Self {
        let queue = |kind| Queue { kind, entries: entries.clone(), surplus: 0 };
        let mut pairing =
            Self { queues: [queue(EntryKind::Call), queue(EntryKind::Inline)], is_partly_seen, main: None };
        let mut has_callback = false;
        for (kind, index) in entries {
            if kind == EntryKind::Main {
                pairing.main = Some(index);
            } else {
                has_callback = true;
                pairing.count(kind, -1);
            }
        }
        if has_callback && (is_partly_seen || pairing.count_contexts(contexts).is_none()) {
            for queue in &mut pairing.queues {
                queue.surplus = 0;
            }
        }
        pairing
    }

    fn queue(&mut self, kind: EntryKind) -> Option<&mut Queue<'a>> {
        self.queues.iter_mut().find(|queue| queue.kind == kind)
    }

    fn count(&mut self, kind: EntryKind, change: i32) {
        if let Some(queue) = self.queue(kind) {
            queue.surplus = queue.surplus.saturating_add(change);
        }
    }

    fn count_contexts(&mut self, mut contexts: Contexts<'_>) -> Option<()> {
        for _ in 0..MAX_COUNTED {
            if contexts.is_done() {
                return Some(());
            }
            if let Some(kind) = contexts.step()?.entry_kind() {
                self.count(kind, 1);
            }
        }
        None
    }

    /// The native frame that runs the next context of this kind. It is `None` if there is none just now, and past the
    /// last frame if the native walk did not get that far.
    pub fn take(&mut self, kind: EntryKind, context: &Context) -> Option<usize> {
        let unseen = if self.is_partly_seen { Some(usize::MAX) } else { None };
        let queue = self.queue(kind)?;
        if queue.surplus > 0 {
            queue.surplus = queue.surplus.saturating_sub(1);
            return None;
        }
        // A destructor that `die` calls lies on the leaf side of the entries whose contexts have been popped.
        let passed =
            if context.is_in_destructor { 0 } else { core::mem::take(&mut queue.surplus).unsigned_abs() };
        let mut entries = queue.entries.by_ref().filter(|&(other, _)| other == kind);
        entries.nth(passed as usize).map(|(_, index)| index).or(unseen)
    }
}
