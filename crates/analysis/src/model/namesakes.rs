//! This file tells apart the guest functions that have one name in one file, by their first lines.

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_format::Contents;

/// The names and files that have several first lines in one process. Between processes, a line may only have moved.
pub(super) struct Namesakes<'a>(FxHashSet<(&'a str, &'a str)>);

impl<'a> Namesakes<'a> {
    pub fn of(contents: &'a Contents) -> Self {
        let defined = contents.definitions.iter().filter_map(|(&(process, _), definition)| match &definition
            .texts[..]
        {
            [name, file] => Some((process, name, file, definition.line)),
            _ => None,
        });
        let generated = contents
            .code
            .iter()
            .map(|(code, _)| (code.process, &code.info.name, &code.info.file, code.info.line));
        let (mut lines, mut namesakes) = (FxHashMap::default(), FxHashSet::default());
        for (process, name, file, line) in defined.chain(generated) {
            if line > 0 && *lines.entry((process, name, file)).or_insert(line) != line {
                namesakes.insert((&**name, &**file));
            }
        }
        Self(namesakes)
    }

    /// The name to show. `first_line` is zero if it is not known.
    pub fn distinct_name(&self, name: &'a str, file: &'a str, first_line: u32) -> String {
        if first_line > 0 && self.0.contains(&(name, file)) {
            format!("{name}{BEFORE_LINE}{first_line})")
        } else {
            name.into()
        }
    }
}

const BEFORE_LINE: &str = " (line ";

/// A name without the line that tells it from its namesakes. That moves with every edit.
pub fn without_line(name: &str) -> std::borrow::Cow<'_, str> {
    let parts = name.rsplit_once(BEFORE_LINE).and_then(|(bare, rest)| Some((bare, rest.split_once(')')?)));
    match parts {
        Some((bare, (line, tier))) if line.parse::<u32>().is_ok() => format!("{bare}{tier}").into(),
        _ => name.into(),
    }
}
