//! This file explains why scripts are reported by their generated names, with one note for each kind of problem.

use tickscope_format::Contents;
use tickscope_format::records::MapProblem;
use tickscope_text::{counted, inert};

/// A program's packages can have hundreds of maps with the same problem.
const MAX_NAMED: usize = 3;

/// What is wrong with the map, and what to do.
fn explanation(problem: MapProblem) -> (&'static str, &'static str) {
    match problem {
        MapProblem::Missing => ("is missing", "Put the map there, and record again."),
        MapProblem::Remote => (
            "is on the network, and Tickscope fetches nothing",
            "Save the map beside the script, with .map added to the script's name, and record again.",
        ),
        MapProblem::Unread => (
            "was only in the program's memory, and could not be read there",
            "Keep the program running for longer, or compile it to files first.",
        ),
        MapProblem::Malformed => ("is malformed", "Build again with source maps, and record again."),
        MapProblem::TooLarge => ("is too large", "Split the bundle, or leave sourcesContent out of its map."),
        MapProblem::Stale => ("is stale", "Build again with source maps, and restart the program."),
    }
}

pub fn advice(contents: &Contents) -> Vec<String> {
    let mut notes = Vec::new();
    for problem in MapProblem::ALL {
        let mut files =
            Vec::from_iter(contents.source_files.values().filter(|file| file.problem == problem.name()));
        if files.is_empty() {
            continue;
        }
        // The program's own files come first, because those are the ones that its author can mend.
        files.sort_by_key(|file| file.path.contains("node_modules"));
        let mut named = Vec::new();
        for file in files.iter().take(MAX_NAMED) {
            let detail = if file.detail.is_empty() { String::new() } else { format!(" ({})", file.detail) };
            named.push(inert(&format!("{}{detail}", file.path)).into_owned());
        }
        let mut list = named.join(", ");
        if files.len() > MAX_NAMED {
            list += &format!(" and {}", counted((files.len() - MAX_NAMED) as u64, "other script"));
        }
        let (fault, remedy) = explanation(problem);
        notes.push(format!(
            "Generated names and lines are shown where a source map {fault}: {list}. {remedy}"
        ));
    }
    notes
}
