//! A [`NameTest`] is what a user has typed to choose functions.

/// Names are full of brackets and stars, so what was typed counts as a pattern only if no name has it as text.
pub struct NameTest {
    pub text: String,
    pub pattern: Box<dyn Fn(&str) -> bool>,
}

impl NameTest {
    pub fn is_in(&self, name: &str) -> bool {
        name.contains(&self.text)
    }

    /// Whether each of the names passes.
    pub(super) fn among<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Vec<bool> {
        let as_text = Vec::from_iter(names.clone().map(|name| self.is_in(name)));
        if as_text.contains(&true) { as_text } else { names.map(&self.pattern).collect() }
    }
}
