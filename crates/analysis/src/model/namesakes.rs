//! This file tells apart the guest functions that have one name in one file, by their first lines.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tickscope_format::Contents;

/// The first lines of the functions of each name and file, where there are several.
pub(super) struct Namesakes<'a>(FxHashMap<(&'a str, &'a str), BTreeSet<u32>>);

impl<'a> Namesakes<'a> {
    pub fn of(contents: &'a Contents) -> Self {
        let defined = contents.definitions.values().filter_map(|definition| match &definition.texts[..] {
            [name, file] => Some((name, file, definition.line)),
            _ => None,
        });
        let generated =
            contents.code.iter().map(|(code, _)| (&code.info.name, &code.info.file, code.info.line));
        let mut lines = FxHashMap::<_, BTreeSet<u32>>::default();
        for (name, file, line) in defined.chain(generated).filter(|&(_, _, line)| line > 0) {
            lines.entry((&**name, &**file)).or_default().insert(line);
        }
        lines.retain(|_, lines| lines.len() > 1);
        Self(lines)
    }

    /// The name to show. `line` is the function's first, or if that is not known, one that it has reached.
    pub fn distinct_name(&self, name: &'a str, file: &'a str, line: u32) -> String {
        match self.0.get(&(name, file)).and_then(|lines| lines.range(..=line).next_back()) {
            Some(first_line) => format!("{name}{MARK}{first_line})"),
            None => name.into(),
        }
    }
}

const MARK: &str = " (line ";

/// A name without the line that tells it from its namesakes. That moves with every edit.
pub(crate) fn without_line(name: &str) -> std::borrow::Cow<'_, str> {
    let parts = name.rsplit_once(MARK).and_then(|(bare, rest)| Some((bare, rest.split_once(')')?)));
    match parts {
        Some((bare, (line, tier))) if line.parse::<u32>().is_ok() => format!("{bare}{tier}").into(),
        _ => name.into(),
    }
}
