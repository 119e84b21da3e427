//! Go, whose frames are unwound and named from its own tables. The program is `testkit/programs/interpreters/go/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use tickscope_symbols::{Answer, ModuleFile, Request, SymbolReader};
use tickscope_testkit::{Folded, Pause, Ran, Run, Sandbox, Scratch, assert_near, in_parallel, program};

use super::checks::versions;
use crate::faults::go_build;
use crate::{number, scratch};

const STRIPPED: &[&str] = &["-ldflags=-s -w"];
/// Go's names are its tables' all the same, but C keeps its symbols.
const WITH_SYMBOLS: &[&str] = &["-ldflags=-w"];
const STATIC: &[&str] = &["-ldflags=-s -w -linkmode=external -extldflags=-static"];
const ROOT: &str = "runtime.goexit";

/// The program as one version of Go has built it, in the file `cases`.
struct Built(Scratch);

impl Built {
    fn by(go: &Path, flags: &[&str]) -> Self {
        static BUILT: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
        // A failing test shows this, and so says which build failed.
        let key = format!("{} {flags:?}", go.display());
        println!("{key}");
        let scratch = scratch();
        let mut build = go_build(&scratch, go, true);
        build.current_dir(program("interpreters/go")).arg("-buildvcs=false").args(flags);
        build.arg("-o").arg(scratch.path("built"));
        // Two builds at once would each compile the standard library.
        let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = built.entry(key).or_insert_with(|| {
            build.succeeds();
            scratch.read("built")
        });
        scratch.write("built", bytes);
        drop(built);
        // A file that is written here could be open in another test's child just as we come to run it.
        scratch.shell_words("install built cases");
        Self(scratch)
    }

    fn by_each(flags: &'static [&str]) -> impl Iterator<Item = Self> {
        versions("go").into_iter().map(|go| Self::by(&go, flags))
    }

    fn record(&self, flags: &str, case: &str) -> Command {
        self.0.tickscope(&format!("record {flags} -- ./cases {case}"))
    }

    #[track_caller]
    fn assert_whole(&self, least: f64) {
        let share = self.0.quality()["whole_share"].as_f64().unwrap();
        let broken = self.0.folded("").0.into_iter().filter(|(stack, _)| stack[0] == "[incomplete]");
        assert!(share >= least, "{share} are whole, but not:\n{}", Folded(broken.collect()));
    }

    /// The case `cgo` has been recorded, with the symbols of C. `host` is what leads to it.
    #[track_caller]
    fn check_cgo(&self, host: &[&str]) {
        let folded = self.0.folded("");
        assert_only_under(&folded, &[host, &["main.intoC", "runtime.asmcgocall"]].concat(), "c_work");
        let callback = ["c_relay", "crosscall2", "runtime.cgocallback", "main.calledBack"];
        let nested = [host, &["main.throughC"], &callback, &callback, &["main.innermost"]].concat();
        let in_thread = [&["c_thread"], &callback[..], &["main.innermost"]].concat();
        let [nested, in_thread] = [nested, in_thread].map(|path| folded.through(&path));
        assert!(nested > 0 && in_thread > 0, "{folded}");
        assert_eq!(nested + in_thread, folded.through(&["main.innermost"]), "{folded}");
    }
}

/// Each further way to build compiles the runtime anew, so only `ALL_SETUPS=1` does that with every version.
fn versions_for_modes() -> Vec<PathBuf> {
    let count = if std::env::var_os("ALL_SETUPS").is_some() { usize::MAX } else { 1 };
    versions("go").into_iter().take(count).collect()
}

#[track_caller]
fn assert_only_under(folded: &Folded, callers: &[&str], callee: &str) {
    let is_astray = |(stack, _): &&(Vec<String>, u64)| {
        let one = Folded(vec![(stack.clone(), 1)]);
        stack[0] != "[incomplete]" && one.through(&[callee]) > one.through(&[callers, &[callee]].concat())
    };
    let astray = Folded(folded.0.iter().filter(is_astray).cloned().collect());
    assert!(astray.0.is_empty(), "{callee} is not under {callers:?} in\n{astray}");
    assert!(folded.through(&[callers, &[callee]].concat()) > 0, "no {callee} in\n{folded}");
}

fn line_marked(word: &str) -> u64 {
    let source = std::fs::read_to_string(program("interpreters/go/cases.go")).unwrap();
    (1..).zip(source.lines()).find(|(_, line)| line.ends_with(&format!("// {word}"))).unwrap().0
}

/// The types in a generic function's name are spelled differently from version to version.
fn without_types(name: &str) -> String {
    match name.find('[').zip(name.rfind(']')) {
        Some((open, close)) if open > 0 => format!("{}{}", &name[..open], &name[close + 1..]),
        _ => name.into(),
    }
}

#[test]
fn stripped_the_callers_of_an_inlined_function_have_their_true_times_and_the_hottest_line_is_the_true_one() {
    // A static program is sampled from outside.
    let statics = versions_for_modes().into_iter().map(|go| Built::by(&go, STATIC));
    for built in Built::by_each(STRIPPED).chain(statics) {
        let _pause = Pause::begin();
        let ran = built.record("", "split").favoured().succeeds();
        assert!(ran.stderr.contains("the frames of Go 1."), "{ran:?}");
        let mut folded = built.0.folded("");
        for name in folded.0.iter_mut().flat_map(|(stack, _)| stack) {
            *name = without_types(name);
        }
        for (caller, path) in [
            ("direct", &["main.direct"][..]),
            ("relayed", &["main.relayed", "main.relay"]),
            ("generic", &["main.generic", "main.(*shape).area"]),
        ] {
            let path = [&["main.split", "main.measure"], path, &["main.work"]].concat();
            assert_near(caller, folded.directly(&path), ran.truth(caller), 0.05);
        }
        assert_only_under(&folded, &[ROOT, "runtime.main", "main.main"], "main.work");
        built.assert_whole(0.99);
        let hottest = built.0.rows("--by line").remove(0);
        assert_eq!(
            (&hottest["name"], number(&hottest["line"])),
            (&"main.work".into(), line_marked("hottest"))
        );
        assert!(hottest["file"].as_str().unwrap().ends_with("/go/cases.go"), "{hottest}");
    }
}

#[test]
fn names_files_and_lines_are_those_that_go_itself_gives() {
    in_parallel();
    for built in Built::by_each(STRIPPED) {
        let mut symbols = SymbolReader::new(Vec::new());
        let file = ModuleFile::open(&built.0.path("cases")).unwrap();
        symbols.handle(Request::Open { module: 0, file }, &mut |_| {});
        let (mut function, mut inlined) = (String::new(), 0);
        for line in built.0.shell_words("./cases lines").stdout.lines() {
            let (address, expected) = line.split_once(' ').unwrap();
            let mut calls = Vec::new();
            symbols.handle(Request::Name { module: 0, address: address.parse().unwrap() }, &mut |answer| {
                match answer {
                    Answer::Symbol { name, .. } => function = name,
                    Answer::Lines { lines, .. } => calls = lines,
                    Answer::Body { .. } => {}
                }
            });
            let call = calls.last().unwrap_or_else(|| panic!("no line at {line}"));
            let name = if calls.len() > 1 { &call.name } else { &function };
            let found = format!("{} {} {name}", call.line, call.file);
            assert_eq!(without_types(&found), without_types(expected), "at {address}");
            inlined += usize::from(calls.len() > 1);
        }
        assert!(inlined > 300, "only {inlined} addresses were in inlined code");
    }
}

#[test]
fn its_arguments_settings_and_output_are_as_without_us() {
    in_parallel();
    for built in Built::by_each(STRIPPED) {
        let run = |mut command: Command| {
            command.env_clear().env("GODEBUG", "gcshrinkstackoff=1");
            command.env("XDG_CACHE_HOME", built.0.path("cache")).args(["environment", "--flag"]).succeeds()
        };
        let (alone, recorded) = (run(built.0.command("./cases")), run(built.record("--quiet", "")));
        assert!(alone.stdout.starts_with("./cases environment --flag\nGODEBUG gcshrink"), "{alone:?}");
        // These two bring the agent into any program.
        let (status, mut lines) = recorded.behaviour();
        lines.retain(|line| !line.starts_with("LD_PRELOAD=") && !line.starts_with("TICKSCOPE_AGENT="));
        assert_eq!((status, lines), alone.behaviour());
    }
}

#[test]
fn stacks_cross_from_go_to_c_and_back() {
    in_parallel();
    for built in Built::by_each(WITH_SYMBOLS) {
        built.record("", "cgo").succeeds();
        built.check_cgo(&[ROOT, "main.main"]);
        built.assert_whole(0.99);
    }
}

#[test]
fn it_can_be_position_independent_or_a_library_of_either_kind() {
    in_parallel();
    for go in versions_for_modes() {
        let built = Built::by(&go, &["-buildmode=pie", "-ldflags=-w"]);
        built.record("", "cgo").succeeds();
        built.check_cgo(&[ROOT, "main.main"]);

        for (mode, host, flags) in
            [("-buildmode=c-shared", "calls_library", ""), ("-buildmode=c-archive", "calls_archive", "cases")]
        {
            let built = Built::by(&go, &[mode, "-ldflags=-w"]);
            built.0.build_by("cc", &format!("{host}.c"), flags);
            built.0.record(&format!("-- ./{host} ./cases"));
            // Until the collector has found Go in the file, its stacks are walked by frame pointers.
            let folded = built.0.folded("");
            let callback = ["c_relay", "runtime.cgocallback", "main.calledBack"];
            let path =
                [&["__libc_start_main", "main.run", "main.throughC"], &callback[..], &callback].concat();
            let at_the_end = folded.through(&[&path[..], &["main.innermost"]].concat());
            assert!(10 * at_the_end > 8 * folded.through(&["main.throughC", "main.innermost"]), "{folded}");
            folded.assert_share(folded.through(&path), 0.2);
        }
    }
}

#[test]
fn pprof_labels_are_our_labels() {
    let time_with = |built: &Built, labels: &str, function: &str| {
        let words = String::from_iter(labels.split(' ').map(|label| format!("--label {label} ")));
        built.0.folded(&words).through(&[function])
    };
    in_parallel();
    for built in Built::by_each(STRIPPED) {
        built.record("", "labels").succeeds();
        let folded = built.0.folded("");
        let many = Vec::from_iter((10..24).map(|index| format!("key{index}={index}"))).join(" ");
        for (labels, function) in [
            ("tenant=acme", "main.direct"),
            ("tenant=größe route=/pay", "main.relayed"),
            (&many, "main.crowded"),
        ] {
            let all = folded.through(&[function]);
            assert!(all > 0 && time_with(&built, labels, function) == all, "{function} in\n{folded}");
            assert_eq!(time_with(&built, labels, "main.unlabelled"), 0);
        }
        assert_eq!(time_with(&built, "tenant=acme", "main.relayed"), 0);

        // The memory of each request's labels is soon another's.
        built.record("--rate 10000", "requests").succeeds();
        let folded = built.0.folded("");
        for side in ["even", "odd"] {
            let function = format!("main.{side}");
            let all = folded.through(&[&function]);
            assert!(all > 0 && time_with(&built, &format!("side={side}"), &function) == all, "{folded}");
        }
    }
}

#[test]
fn at_10_khz_through_collecting_stack_growth_and_panics_every_stack_is_one_that_happened() {
    in_parallel();
    for built in Built::by_each(STRIPPED) {
        let Ran { stdout, .. } = built.record("--rate 10000", "stress").succeeds();
        assert_eq!(stdout, "ok\n");
        assert!(built.0.read("own.pprof").len() > 1000, "Go's own profiler got no samples");
        built.assert_whole(0.99);
        let folded = built.0.folded("");
        for (callers, callee) in [
            (&["main.byAllocating"][..], "main.allocating"),
            (&["main.byClock"], "main.clock"),
            (&["main.byFaulting"], "main.faulting"),
            (&["main.bySpinning"], "main.spinning"),
            (&["main.stress.func1"], "main.byPanickingThroughC"),
            (&[], "main.callingBack"),
        ] {
            assert_only_under(&folded, &[&[ROOT], callers].concat(), callee);
        }
        assert!(folded.through(&[ROOT, "main.growing", "main.descend", "runtime.copystack"]) > 0, "{folded}");
        let marking = [ROOT, "runtime.gcBgMarkWorker", "runtime.systemstack", "runtime.gcDrain"];
        let collecting = built.0.tickscope("export -f folded --state").arg("collecting garbage").succeeds();
        let in_state = Folded::parse(&collecting.stdout).through(&marking);
        assert!(in_state > 0 && in_state == folded.through(&marking), "{folded}");
        for (stack, _) in &folded.0 {
            let steps = stack.iter().filter(|name| name.starts_with("main.by")).count();
            assert!(steps <= 1 && !stack.iter().any(|name| name.starts_with("[unknown")), "{stack:?}");
        }
    }
}
