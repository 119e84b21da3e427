//! Turning the numbers that one lane has for sets of labels into definitions.
//!
//! A service may make a new set for each request, so nothing is kept but the set that has each number now. A set's id is a
//! hash of its texts, and so the same in every lane and whenever it comes again.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_format::records::Definition;
use tickscope_guests::label_pairs;
use tickscope_recorder::catalog::Reference;
use tickscope_wire::event::{LabelSet, PackedBytes, Tags};

/// Keeps the hashes apart from all ids that are counted.
const ID_MARK: u64 = 1 << 62;

#[derive(Default)]
pub struct LaneLabels(FxHashMap<u8, Arc<Definition>>);

impl LaneLabels {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn define(&mut self, set: &LabelSet<PackedBytes<'_>>) {
        let bytes = Vec::from_iter(set.bytes.iter());
        let by_key = BTreeMap::from_iter(label_pairs(&bytes));
        let texts = by_key.into_iter().flat_map(|(key, value)| [key, value]);
        let texts = Vec::from_iter(texts.map(|text| String::from_utf8_lossy(text).into_owned()));
        let mut hasher = DefaultHasher::new();
        texts.hash(&mut hasher);
        let id = ID_MARK | (hasher.finish() % ID_MARK);
        self.0.insert(set.number, Arc::new(Definition { id, texts, ..Definition::default() }));
    }

    /// Gives labels that have a lane's number their id, and appends their definition. Those that were lost become none.
    pub fn translate(&self, tags: &mut Tags, references: &mut Vec<Reference>) {
        if let Some(number) = LabelSet::number_in(tags.labels) {
            let definition = self.0.get(&number);
            tags.labels = definition.map_or(0, |definition| definition.id);
            references.extend(definition.cloned().map(Reference::Definition));
        }
    }
}
