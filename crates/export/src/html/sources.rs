//! Chooses the lines of source that go into the page.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};
use tickscope_analysis::sources::AllowedSources;
use tickscope_format::Contents;
use tickscope_format::records::Start;
use tickscope_text::inert;

use super::texts::Texts;

/// A page has this many lines on each side of a sampled one, and no others.
const CONTEXT_LINES: u32 = 12;
const MAX_LINE_CHARACTERS: usize = 300;

#[derive(Default)]
pub(super) struct Excerpts {
    /// For the number of each file's name, an object of its lines by their numbers, or a text that says why it has none.
    pub files: Map<String, Value>,
    /// The numbers of the names of the files that were written after `start`.
    pub newer: Vec<u32>,
}

pub(super) fn excerpts(
    contents: &Contents,
    start: &Start,
    sampled: BTreeMap<&str, BTreeSet<u32>>,
    allowed: &AllowedSources,
    texts: &mut Texts,
) -> Excerpts {
    let mut excerpts = Excerpts::default();
    for (file, sampled) in sampled {
        let shown = match allowed.read(contents, file) {
            Ok(source) => {
                if source.is_newer_than(start) {
                    excerpts.newer.push(texts.number(file));
                }
                Value::from(excerpt(&source.lines, &sampled))
            }
            Err(why) => Value::from(why),
        };
        excerpts.files.insert(texts.number(file).to_string(), shown);
    }
    excerpts
}

fn excerpt(lines: &[String], sampled: &BTreeSet<u32>) -> Map<String, Value> {
    let near = sampled
        .iter()
        .flat_map(|line| line.saturating_sub(CONTEXT_LINES).max(1)..=line.saturating_add(CONTEXT_LINES));
    let mut excerpt = Map::new();
    for line in BTreeSet::from_iter(near) {
        if let Some(text) = lines.get(line as usize - 1) {
            let text = String::from_iter(text.chars().take(MAX_LINE_CHARACTERS));
            excerpt.insert(line.to_string(), inert(&text).into());
        }
    }
    excerpt
}
