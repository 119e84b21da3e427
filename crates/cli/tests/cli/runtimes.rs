//! Runtimes that are named by their code logs.

use std::path::PathBuf;
use std::process::Command;

use tickscope_testkit::{Run, Scratch, program, tool};

use crate::{number, scratch};

fn with_chain(runtime: &str, source: &str) -> Option<(Scratch, PathBuf)> {
    let (runtime, scratch) = (tool(runtime)?, scratch());
    std::fs::copy(program(source), scratch.path(source)).unwrap();
    Some((scratch, runtime))
}

fn record(scratch: &Scratch, flags: &str, runtime: &PathBuf, words: &str) -> Command {
    let mut command = scratch.tickscope(&format!("record {flags} --"));
    command.arg(runtime).args(words.split(' '));
    command
}

fn litter(scratch: &Scratch) -> Vec<String> {
    let pids: Vec<String> = scratch.rows("--by process").iter().map(|row| row["pid"].to_string()).collect();
    let names = [scratch.path(""), "/tmp".into()].into_iter().flat_map(|folder| folder.read_dir().unwrap());
    let names = names.map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned());
    names
        .filter(|name| {
            name.split(['-', '.']).any(|part| pids.iter().any(|pid| pid == part))
                && !name.ends_with("cpuprofile")
        })
        .collect()
}

#[test]
fn dart_s_main_isolate_is_named_with_or_without_run() {
    let Some((scratch, dart)) = with_chain("dart", "chain.dart") else { return };
    for words in ["chain.dart 1", "run chain.dart 1"] {
        record(&scratch, "", &dart, words).env("HOME", scratch.path("")).succeeds();
        let folded = scratch.folded("");
        let (chain, in_main) =
            (folded.directly(&["main", "outer", "middle", "inner"]), folded.through(&["main", "outer"]));
        assert!(chain > 400_000_000 && 10 * chain > 7 * in_main && litter(&scratch).is_empty(), "{folded}");
        assert!(number(&scratch.versions("inner")[0]["ticks"]) > 0);
    }
}
