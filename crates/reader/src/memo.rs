//! A cache for whatever a reader finds slow to work out.

const SLOTS: usize = 16_384;

/// Words by key. A key is a [`crate::digest`] of all that its word depends on, and of a constant for the kind of word, since
/// all readers share the cache. A key that finds its slot taken replaces what is there. All zeros is an empty one.
pub struct Memo([(u64, u64); SLOTS]);

impl Memo {
    #[inline]
    pub fn get(&self, key: u64) -> Option<u64> {
        let &(found, word) = self.0.get(key as usize % SLOTS)?;
        if found == key && key != 0 { Some(word) } else { None }
    }

    #[inline]
    pub fn put(&mut self, key: u64, word: u64) {
        if let Some(slot) = self.0.get_mut(key as usize % SLOTS) {
            *slot = (key, word);
        }
    }
}
