//! This file chooses the lines of an interpreted function that are listed, and puts them in the order of its source.

use std::collections::BTreeMap;

use tickscope_analysis::annotate::{Counts, SourceLine, Version};

use super::sources::Sources;

/// Without `--all`, only so many of the heaviest lines are listed.
const MAX_LINES: usize = 20;
/// So many lines are shown on each side of a listed one.
const CONTEXT: u32 = 2;

pub(super) struct ListedLine<'a> {
    pub at: SourceLine<'a>,
    pub counts: Counts,
    /// Without the indentation that all the lines share. Empty if the file is not on this machine.
    pub text: String,
}

pub(super) fn listed<'a>(
    version: &Version<'a>,
    sources: &mut Sources<'_>,
    shows_all: bool,
) -> Vec<ListedLine<'a>> {
    let sampled = BTreeMap::from_iter(version.lines.iter().map(|(at, counts)| (at, *counts)));
    let mut texts = BTreeMap::new();
    for (at, _) in version.lines.iter().take(if shows_all { usize::MAX } else { MAX_LINES }) {
        for line in at.line.saturating_sub(CONTEXT)..=at.line.saturating_add(CONTEXT) {
            let text = sources.line(at.file, line);
            if text.is_some() || line == at.line {
                texts.insert(SourceLine { line, ..*at }, text.unwrap_or_default().to_owned());
            }
        }
    }
    let indentation = |text: &String| text.len() - text.trim_start_matches(' ').len();
    let shared = texts.values().filter(|text| !text.is_empty()).map(indentation).min().unwrap_or(0);
    let mut lines = Vec::new();
    for (at, text) in texts {
        let counts = sampled.get(&at).copied().unwrap_or_default();
        lines.push(ListedLine { at, counts, text: text.get(shared..).unwrap_or_default().to_owned() });
    }
    lines
}
