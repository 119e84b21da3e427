//! The viewer's markup, style and script, for `tickscope-export` to put into a page with a profile. The README beside
//! this crate's manifest says what is where.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

use std::io::{self, Write};

pub const PAGE: &str = include_str!("page.html");

/// The style sheets, joined. The shared ones come first, so that a pane's rules win over them.
pub const STYLE: &str = concat!(
    include_str!("theme.css"),
    include_str!("page.css"),
    include_str!("widgets/widgets.css"),
    include_str!("panes/header.css"),
    include_str!("panes/filters.css"),
    include_str!("panes/toolbar.css"),
    include_str!("panes/timeline/timeline.css"),
    include_str!("panes/flame/flame.css"),
    include_str!("panes/grid/grid.css"),
    include_str!("panes/quality.css"),
    include_str!("panes/memory.css"),
    include_str!("panes/programs.css"),
    include_str!("panes/hot-lines.css"),
    include_str!("panes/code/code.css"),
);

/// The script's modules. Each comes after those that it imports.
const MODULES: &[&str] = &[
    include_str!("util/dom.js"),
    include_str!("util/format.js"),
    include_str!("util/hash.js"),
    include_str!("util/memoize.js"),
    include_str!("util/time.js"),
    include_str!("model/decode.js"),
    include_str!("model/data.js"),
    include_str!("model/state.js"),
    include_str!("model/selection.js"),
    include_str!("model/weights.js"),
    include_str!("model/code-types.js"),
    include_str!("model/tree.js"),
    include_str!("model/calls.js"),
    include_str!("model/branches.js"),
    include_str!("model/search.js"),
    include_str!("model/change.js"),
    include_str!("model/tallies.js"),
    include_str!("model/own-lines.js"),
    include_str!("widgets/colours.js"),
    include_str!("widgets/canvas.js"),
    include_str!("widgets/tooltip.js"),
    include_str!("widgets/describe.js"),
    include_str!("widgets/controls.js"),
    include_str!("widgets/splitter.js"),
    include_str!("panes/header.js"),
    include_str!("panes/filters.js"),
    include_str!("panes/programs.js"),
    include_str!("panes/hot-lines.js"),
    include_str!("panes/toolbar.js"),
    include_str!("panes/timeline/span.js"),
    include_str!("panes/timeline/tracks.js"),
    include_str!("panes/timeline/marks.js"),
    include_str!("panes/timeline/range.js"),
    include_str!("panes/timeline/timeline.js"),
    include_str!("panes/legend.js"),
    include_str!("panes/flame/flame.js"),
    include_str!("panes/grid/open-rows.js"),
    include_str!("panes/grid/columns.js"),
    include_str!("panes/grid/rows.js"),
    include_str!("panes/grid/grid.js"),
    include_str!("panes/quality.js"),
    include_str!("panes/memory.js"),
    include_str!("panes/code/table.js"),
    include_str!("panes/code/neighbours.js"),
    include_str!("panes/code/source.js"),
    include_str!("panes/code/disassembly.js"),
    include_str!("panes/code/code.js"),
    include_str!("shortcuts.js"),
    include_str!("main.js"),
];

/// Joins the modules into one script by dropping their imports and exports, so that there is no build step.
pub fn write_script(out: &mut dyn Write) -> io::Result<()> {
    let mut is_in_import = false;
    for line in MODULES.iter().flat_map(|module| module.lines()) {
        if is_in_import || line.starts_with("import ") {
            is_in_import = !line.ends_with(';');
        } else {
            writeln!(out, "{}", line.strip_prefix("export ").unwrap_or(line))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::fs;
    use std::path::Path;

    use super::*;

    fn words(text: &str) -> impl Iterator<Item = &str> {
        text.split(|character: char| !character.is_alphanumeric() && !"_$".contains(character))
            .filter(|word| !word.is_empty())
    }

    /// The names that a line declares at the top level, which is where prettier leaves it unindented.
    fn declared_by(line: &str) -> Vec<&str> {
        let line = line.strip_prefix("export ").unwrap_or(line);
        let line = line.strip_prefix("async ").unwrap_or(line);
        match line.split_once(' ') {
            Some(("function" | "class", rest)) => words(rest).take(1).collect(),
            Some(("const" | "let", rest)) => words(rest.split('=').next().unwrap()).collect(),
            _ => Vec::new(),
        }
    }

    fn assert_listed(path: &Path) {
        if path.is_dir() {
            for file in fs::read_dir(path).unwrap() {
                assert_listed(&file.unwrap().path());
            }
            return;
        }
        let text = || fs::read_to_string(path).unwrap();
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("js") => assert!(MODULES.contains(&&*text()), "{path:?} is not in MODULES"),
            Some("css") => assert!(STYLE.contains(&text()), "{path:?} is not in STYLE"),
            _ => {}
        }
    }

    #[test]
    fn every_module_and_style_sheet_is_listed() {
        assert_listed(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    }

    #[test]
    fn top_level_names_are_unique_and_declared_before_they_are_imported() {
        let mut declared = HashSet::new();
        for module in MODULES {
            let header = module.lines().next().unwrap();
            for import in module.split("\nimport ").skip(1) {
                for name in words(import.split_once(" from ").unwrap().0) {
                    assert!(declared.contains(name), "no earlier module declares `{name}` for: {header}");
                }
            }
            for name in module.lines().flat_map(declared_by) {
                assert!(declared.insert(name), "`{name}` is declared a second time in: {header}");
            }
        }
    }
}
