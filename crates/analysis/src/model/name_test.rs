//! A [`NameTest`] is what a user has typed to choose functions.

use std::collections::BTreeSet;

use super::namesakes::without_line;

/// Names are full of brackets and stars, so what was typed counts as a pattern only if no name has it as text.
pub struct NameTest {
    pub text: String,
    pub pattern: Box<dyn Fn(&str) -> bool>,
}

/// How a name matches what was typed, closest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum NameMatch {
    /// With or without the line that tells it from its namesakes.
    Whole,
    /// The last parts of a qualified name, such as `run` of `App.run` or of Ruby's `App#run`.
    LastParts,
    Text,
    Pattern,
}

impl NameTest {
    fn match_of(&self, name: &str) -> Option<NameMatch> {
        let bare = without_line(name);
        let qualifiers = [name, &bare].map(|name| name.strip_suffix(&self.text));
        if qualifiers.contains(&Some("")) {
            Some(NameMatch::Whole)
        } else if qualifiers.iter().flatten().any(|path| path.ends_with([':', '.', '$', '#', '\\'])) {
            Some(NameMatch::LastParts)
        } else if name.contains(&self.text) {
            Some(NameMatch::Text)
        } else {
            self.fits_pattern(name).then_some(NameMatch::Pattern)
        }
    }

    /// For a command that is asked about one function: the items whose names match most closely.
    pub fn closest<T>(&self, items: impl IntoIterator<Item = T>, name_of: impl Fn(&T) -> &str) -> Vec<T> {
        let matched =
            Vec::from_iter(items.into_iter().filter_map(|item| Some((self.match_of(name_of(&item))?, item))));
        let closest = matched.iter().map(|(how, _)| *how).min();
        matched.into_iter().filter(|(how, _)| Some(*how) == closest).map(|(_, item)| item).collect()
    }

    /// For a filter: whether each of the names passes.
    pub(super) fn among<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Vec<bool> {
        let as_text = Vec::from_iter(names.clone().map(|name| name.contains(&self.text)));
        if as_text.contains(&true) { as_text } else { names.map(|name| self.fits_pattern(name)).collect() }
    }

    /// If what was typed is a function's whole name, the other names that a filter also passes.
    pub fn longer_names<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> BTreeSet<&'a str> {
        let passing = names.filter(|name| name.contains(&self.text));
        let is_whole = |name: &&str| self.match_of(name) == Some(NameMatch::Whole);
        if passing.clone().any(|name| is_whole(&name)) {
            passing.filter(|name| !is_whole(name)).collect()
        } else {
            BTreeSet::new()
        }
    }

    fn fits_pattern(&self, name: &str) -> bool {
        (self.pattern)(name) || (self.pattern)(&without_line(name))
    }
}
