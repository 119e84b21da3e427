//! A layer for the `tracing` crate, which labels samples with the span that their thread is in.

use std::fmt::Debug;

use tracing_core::Subscriber;
use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::Labels;
use crate::runtime::label_scope::{self, Entry};

/// Gives samples the label `span`, with the name of the innermost span. Chosen fields of that span and of its parents
/// become labels too. An instrumented future enters its span at each poll, so its labels follow it.
///
/// ```
/// use tracing_subscriber::layer::SubscriberExt;
///
/// let subscriber = tracing_subscriber::registry().with(tickscope::LabelLayer::new().field("tenant"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct LabelLayer {
    fields: Vec<String>,
}

impl LabelLayer {
    /// Makes a layer that takes no fields, because they can hold secrets, and each value makes a series on a server.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the fields of this name labels.
    #[must_use]
    pub fn field(mut self, name: &str) -> Self {
        self.fields.push(name.into());
        self
    }
}

struct ChosenFields<'a> {
    names: &'a [String],
    found: Vec<(&'static str, String)>,
}

impl Visit for ChosenFields<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if self.names.iter().any(|name| name == field.name()) {
            self.found.push((field.name(), format!("{value:?}")));
        }
    }
}

impl ChosenFields<'_> {
    fn added_to(&self, labels: &Labels) -> Labels {
        labels.with(self.found.iter().map(|(key, value)| (*key, &**value)))
    }
}

struct SpanLabels {
    /// Those of the span and its parents.
    own: Labels,
    /// The thread's labels as the span was last entered, and those with `own` added. They are seldom others at the next poll.
    outer: Labels,
    merged: Labels,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LabelLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut fields = ChosenFields { names: &self.fields, found: vec![("span", span.name().into())] };
        attributes.record(&mut fields);
        let inherited =
            span.parent().and_then(|parent| Some(parent.extensions().get::<SpanLabels>()?.own.clone()));
        let outer = inherited.unwrap_or_default();
        let own = fields.added_to(&outer);
        span.extensions_mut().replace(SpanLabels { merged: own.clone(), own, outer });
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let mut fields = ChosenFields { names: &self.fields, found: Vec::new() };
        values.record(&mut fields);
        if !fields.found.is_empty()
            && let Some(span) = context.span(id)
            && let Some(SpanLabels { own, merged, .. }) = span.extensions_mut().get_mut()
        {
            (*own, *merged) = (fields.added_to(own), fields.added_to(merged));
            label_scope::update(Entry::Span(id.into_u64()), merged);
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(SpanLabels { own, outer, merged }) = span.extensions_mut().get_mut()
        {
            let current = Labels::current();
            if current.id() != outer.id() {
                *merged = current.with(own.pairs());
                *outer = current;
            }
            label_scope::enter(Entry::Span(id.into_u64()), merged.clone());
        }
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        label_scope::leave(Entry::Span(id.into_u64()));
    }
}
