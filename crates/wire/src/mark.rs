//! A mark is something that a runtime puts on the timeline: a span, an instant, or the value of a counter.

use crate::event::ThreadKey;
use crate::packing::{pack, unpack};
use crate::ring::{Ring, Writer};

pub(crate) const MARK: u32 = 24;

/// Recordings have these numbers, and so does the table by which two copies of the probe are linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum MarkKind {
    Span = 0,
    Instant = 1,
    Counter = 2,
}

impl MarkKind {
    pub fn from_number(number: u8) -> Option<Self> {
        [Self::Span, Self::Instant, Self::Counter].get(usize::from(number)).copied()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub thread: ThreadKey,
    /// A span is recorded when it ends.
    pub time_ns: u64,
    /// The ids of the thread's isolate, and of the mark's name.
    pub isolate: u64,
    pub name: u32,
    pub kind: MarkKind,
    /// A span's nanoseconds, or a counter's value.
    pub value: i64,
}

impl Mark {
    #[inline]
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, MARK, 5)?;
        let shape = pack(self.name, self.kind as u32);
        draft.put_all(&[self.thread.to_word(), self.time_ns, self.isolate, shape, self.value as u64]);
        draft.publish();
        Some(())
    }

    pub(crate) fn decode(words: &[u64]) -> Option<Self> {
        let &[thread, time_ns, isolate, shape, value] = words else { return None };
        let (name, kind) = unpack(shape);
        let kind = MarkKind::from_number(kind.try_into().ok()?)?;
        Some(Self { thread: ThreadKey::from_word(thread), time_ns, isolate, name, kind, value: value as i64 })
    }
}
