//! Numbers the page's texts, so that its tables hold only numbers.

use rustc_hash::FxHashMap;
use tickscope_text::inert;

/// Text 0 is the empty one.
pub(super) struct Texts {
    pub all: Vec<String>,
    numbers: FxHashMap<String, u32>,
}

impl Texts {
    pub fn new() -> Self {
        Self { all: vec![String::new()], numbers: FxHashMap::from_iter([(String::new(), 0)]) }
    }

    pub fn number(&mut self, text: &str) -> u32 {
        if let Some(&number) = self.numbers.get(text) {
            return number;
        }
        self.all.push(inert(text).into_owned());
        *self.numbers.entry(text.into()).or_insert(self.all.len() as u32 - 1)
    }
}
