//! Runtimes that are named by their code logs.

use std::path::PathBuf;
use std::process::Command;

use tickscope_testkit::{Run, Scratch, in_parallel, program, tool};

use crate::synthetic::Synthetic;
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

#[test]
fn the_map_that_we_have_dart_write_is_bounded_and_removed() {
    in_parallel();
    let scratch = scratch();
    scratch.build("dart.c", "-rdynamic");
    assert_eq!(scratch.record("-- ./dart").stdout, "told\nfreed\n");
    assert_eq!(litter(&scratch), [""; 0]);
    assert_eq!(scratch.record("--no-runtime-options -- ./dart").stdout, "not told\n");
    let limited = scratch.tickscope("record -- sh -c").arg("ulimit -f 4000000; ./dart").succeeds();
    assert!(limited.stdout == "not told\n" && limited.stderr.contains("`ulimit"), "{limited:?}");
}

#[test]
fn a_runtime_that_is_refused_has_a_note_on_what_to_do_instead() {
    for (name, words) in [
        ("V8", "run node with --perf-prof"),
        ("HotSpot", "-XX:+DumpPerfMapAtExit"),
        ("Go", "was walked by frame pointers"),
    ] {
        let mut recording = Synthetic::new();
        recording.interpreter(name, "99.0.0", "it is too new");
        recording.add(10, &["main"]);
        let advice = recording.save().quality()["advice"].to_string();
        assert!(advice.contains(words) && advice.contains("because it is too new."), "{advice}");
    }
}

/// Records Node with a log of its own, and removes the log, which we must have left.
fn record_logging_node(scratch: &Scratch, flags: &str, node: &PathBuf, option: &str) {
    let words = format!("{option} --interpreted-frames-native-stack chain.js 0.4");
    record(scratch, flags, node, &words).succeeds();
    let pid = &scratch.rows("--by process")[0]["pid"];
    let is_map = option == "--perf-basic-prof";
    let log = if is_map { format!("/tmp/perf-{pid}.map") } else { format!("jit-{pid}.dump") };
    std::fs::remove_file(scratch.path(&log)).unwrap();
}

#[test]
fn node_s_own_log_names_it_where_it_is_not_read_and_changes_nothing_where_it_is() {
    in_parallel();
    let Some((scratch, node)) = with_chain("node", "chain.js") else { return };
    for option in ["--perf-basic-prof", "--perf-prof"] {
        for flags in ["--no-interpreters", ""] {
            record_logging_node(&scratch, flags, &node, option);
            let folded = scratch.folded("");
            let in_chain = folded.through(&["outer", "middle", "inner"]);
            assert!(in_chain > 200_000_000 && 10 * in_chain > 8 * folded.through(&["outer"]), "{folded}");
            assert_eq!(folded.through(&["inner", "inner"]), 0, "{folded}");
            let is_logged = |stack: &[String]| stack.iter().any(|name| name.starts_with("Builtin:"));
            assert_eq!(folded.weight_where(is_logged) > 0, !flags.is_empty(), "{folded}");
        }
    }
}

#[test]
fn tasks_that_cannot_be_followed_get_a_note() {
    for (name, version, is_noted) in [
        ("CPython", "3.10.4", true),
        ("V8", "12.4", true),
        ("CPython", "3.11.0", false),
        ("Go", "1.26", false),
    ] {
        let mut recording = Synthetic::with(|start| start.tasks = true);
        recording.interpreter(name, version, "");
        recording.add(1, &["main"]);
        let text = recording.save().tickscope("report").succeeds().stdout;
        assert_eq!(text.contains("No tasks were followed"), is_noted, "{text}");
    }
}
