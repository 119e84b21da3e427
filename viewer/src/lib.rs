//! The viewer's markup, style and script, for `tickscope-export` to put into a page with a profile.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

use std::io::{self, Write};

pub const PAGE: &str = include_str!("page.html");
pub const STYLE: &str = include_str!("style.css");

/// They are modules, so that they can be checked as such. The page has them in one script, each after those it imports.
const SCRIPTS: [&str; 12] = [
    include_str!("text.js"),
    include_str!("data.js"),
    include_str!("state.js"),
    include_str!("weights.js"),
    include_str!("calls.js"),
    include_str!("paint.js"),
    include_str!("flame.js"),
    include_str!("grid.js"),
    include_str!("timeline.js"),
    include_str!("code.js"),
    include_str!("controls.js"),
    include_str!("main.js"),
];

/// Joins the modules into one script by dropping their imports and exports, so that there is no build step.
pub fn write_script(out: &mut dyn Write) -> io::Result<()> {
    let mut is_in_import = false;
    for line in SCRIPTS.iter().flat_map(|script| script.lines()) {
        if is_in_import || line.starts_with("import ") {
            is_in_import = !line.ends_with(';');
        } else {
            writeln!(out, "{}", line.strip_prefix("export ").unwrap_or(line))?;
        }
    }
    Ok(())
}
