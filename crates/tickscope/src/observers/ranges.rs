//! [`Ranges`] remembers the last code that each address held.

use std::collections::BTreeMap;
use std::ops::Range;

/// Each range's end and value, by its start. Ranges never overlap.
pub(super) struct Ranges<T>(BTreeMap<u64, (u64, T)>);

impl<T> Ranges<T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Adds a range in place of all those that it overlaps, and returns whether there were any.
    pub fn insert(&mut self, addresses: Range<u64>, value: T) -> bool {
        let before = self.0.len();
        while let Some((&start, &(end, _))) = self.0.range(..addresses.end).next_back()
            && end > addresses.start
        {
            self.0.remove(&start);
        }
        self.0.insert(addresses.start, (addresses.end, value));
        self.0.len() <= before
    }

    /// Returns the ranges in order of address.
    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, &T)> {
        self.0.iter().map(|(&start, (end, value))| (start..*end, value))
    }
}
