//! Writes folded stacks: `root;…;leaf WEIGHT`. The format has no escapes, so a `;` in a name becomes a `,`.

use std::io::{self, Write};

use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_analysis::tree::{CallTree, Grouping, Order};
use tickscope_text::inert;

pub(super) fn write(profile: &Profile<'_>, metric: Metric, out: &mut impl Write) -> io::Result<()> {
    let tree = CallTree::new(profile, Grouping::Name, metric);
    let mut line = String::new();
    // Where each of the line's frames ends.
    let mut ends = Vec::new();
    for row in tree.top_down(1, Order::ByName) {
        ends.truncate(row.depth);
        line.truncate(ends.last().copied().unwrap_or(0));
        if row.depth > 0 {
            line.push(';');
        }
        match inert(&row.label.name).trim() {
            "" => line.push_str("[unnamed]"),
            name => line.extend(name.chars().map(|character| if character == ';' { ',' } else { character })),
        }
        ends.push(line.len());
        if row.own > 0 {
            writeln!(out, "{line} {}", row.own)?;
        }
    }
    Ok(())
}
