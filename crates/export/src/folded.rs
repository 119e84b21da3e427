//! Folded stacks: `root;…;leaf WEIGHT`. The format has no escapes, so a `;` in a name becomes a `,`.

use std::io::{self, Write};

use tickscope_analysis::model::{Metric, Profile};
use tickscope_analysis::tree::{CallTree, Grouping, Order};
use tickscope_text::inert;

pub(super) fn write(profile: &Profile<'_>, metric: Metric, out: &mut impl Write) -> io::Result<()> {
    let tree = CallTree::new(profile, Grouping::Name, metric);
    let (mut line, mut ends) = (String::new(), Vec::new());
    for entry in tree.top_down(1, Order::ByName) {
        ends.truncate(entry.depth);
        line.truncate(ends.last().copied().unwrap_or(0));
        line.extend((entry.depth > 0).then_some(';'));
        match inert(&entry.label.name).trim() {
            "" => line.push_str("[unnamed]"),
            name => line.extend(name.chars().map(|character| if character == ';' { ',' } else { character })),
        }
        ends.push(line.len());
        if entry.own > 0 {
            writeln!(out, "{line} {}", entry.own)?;
        }
    }
    Ok(())
}
