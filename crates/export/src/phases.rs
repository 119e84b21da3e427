//! A phase is a stretch of a thread's samples that share a state, a set of labels or a wait.

use std::ops::Range;

use tickscope_format::Contents;

use crate::spans::{Layout, Span};

#[derive(Clone, Copy)]
pub(super) enum Aspect {
    State,
    Labels,
    Wait,
}

pub(super) struct Phase {
    pub name: String,
    /// In nanoseconds on the layout's axis.
    pub times: Range<u64>,
}

impl Aspect {
    pub const ALL: [Self; 3] = [Self::State, Self::Labels, Self::Wait];

    pub fn title(self) -> &'static str {
        match self {
            Self::State => "State",
            Self::Labels => "Labels",
            Self::Wait => "Wait",
        }
    }

    /// Spans of one thread with the same key have the same name.
    fn key(self, contents: &Contents, span: &Span) -> u64 {
        match self {
            Self::State => contents.tags[span.tags as usize].state,
            Self::Labels => contents.tags[span.tags as usize].labels,
            Self::Wait => span.wait as u64,
        }
    }

    /// It is empty for a span that is in no phase.
    fn name(self, contents: &Contents, span: &Span) -> String {
        match self {
            Self::State => contents.state_of(span.tags).unwrap_or_default().into(),
            Self::Labels => contents.labels_text(span.tags, None),
            Self::Wait => contents.wait_name(span.wait).into(),
        }
    }

    /// The phases of one thread, in order.
    pub fn phases(self, layout: &Layout<'_>, spans: &[Span]) -> impl Iterator<Item = Phase> {
        let contents = layout.profile.contents;
        let continues = move |first: &Span, second: &Span| {
            first.end == second.start && self.key(contents, first) == self.key(contents, second)
        };
        let phases = spans.chunk_by(continues).map(move |run| Phase {
            name: self.name(contents, &run[0]),
            times: layout.nanoseconds(run[0].start)..layout.nanoseconds(run[run.len() - 1].end),
        });
        phases.filter(|phase| !phase.name.is_empty())
    }
}
