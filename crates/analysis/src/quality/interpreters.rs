//! This file names the interpreters whose frames were read, and explains each one that was refused.

use std::collections::BTreeSet;

use tickscope_format::Contents;
use tickscope_format::records::Interpreter;
use tickscope_text::inert;

fn title(interpreter: &Interpreter) -> String {
    inert(format!("{} {}", interpreter.name, interpreter.version).trim_end()).into_owned()
}

/// The name and version of each interpreter whose frames were read, once however many processes ran it.
pub fn interpreters_read(contents: &Contents) -> Vec<String> {
    let read = contents.interpreters.iter().filter(|interpreter| interpreter.refusal.is_empty());
    Vec::from_iter(BTreeSet::from_iter(read.map(title)))
}

/// A note for each distinct interpreter that was refused.
pub(super) fn advice(contents: &Contents) -> Vec<String> {
    let mut notes = BTreeSet::new();
    for interpreter in &contents.interpreters {
        if !interpreter.refusal.is_empty() {
            notes.insert(format!(
                "{} has native stacks only, because {}. To see its functions, run a version and build that docs/runtimes.md lists, or try a newer Tickscope.",
                title(interpreter),
                inert(&interpreter.refusal)
            ));
        }
    }
    Vec::from_iter(notes)
}
