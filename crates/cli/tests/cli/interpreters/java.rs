//! HotSpot, with its compilers on unless a test says otherwise.

use std::path::PathBuf;
use std::sync::OnceLock;

use serde_json::Value;
use tickscope_testkit::{Folded, Pause, Run, assert_near, in_parallel, program, skip, tool};

use super::checks::{Subject, assert_few_gaps, subjects};
use crate::synthetic::Synthetic;
use crate::{number, scratch};

const CHAIN: [&str; 3] = ["Chain.outer", "Chain.middle", "Chain.inner"];
const CALLERS: [(&str, &[&str]); 3] = [
    ("Cases.byMethod", &["Cases.byMethod", "Cases.repeat", "Cases$Shape.area"]),
    ("Cases.byException", &["Cases.byException", "Cases.catching", "Cases.failing"]),
    ("Cases.byReflection", &["Cases.byReflection", "java.lang.reflect.Method.invoke", "Cases.reflected"]),
];
const SET: &str = "DebugNonSafepoints in the JVM";
const WAS_OFF: &str = "DebugNonSafepoints was off";

/// The programs' class files, which are compiled once for all versions.
fn classes() -> Option<&'static [(String, Vec<u8>)]> {
    static CLASSES: OnceLock<Vec<(String, Vec<u8>)>> = OnceLock::new();
    let (javac, scratch) = (tool("javac")?, scratch());
    // The turn comes first, or this test would wait for one that is waiting for the classes.
    let mut compile = scratch.command(javac);
    Some(CLASSES.get_or_init(|| {
        compile.args(["-J-XX:TieredStopAtLevel=1", "-source", "8", "-target", "8", "-nowarn", "-d", "."]);
        compile.args(["interpreters/chain.java", "interpreters/cases.java"].map(program)).succeeds();
        let files = scratch.path("").read_dir().unwrap();
        let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        names
            .filter(|name| name.ends_with(".class"))
            .map(|name| (name.clone(), scratch.read(&name)))
            .collect()
    }))
}

fn javas() -> impl Iterator<Item = Subject> {
    let classes = if cfg!(target_arch = "x86_64") {
        classes()
    } else {
        skip("HotSpot is not tested on this processor", "run the tests on x86-64")
    };
    classes.into_iter().flat_map(|classes| {
        subjects("java", "java").map(move |mut java| {
            for (name, bytes) in classes {
                java.scratch.write(name, bytes);
            }
            java.cases_class = Some("Cases");
            java
        })
    })
}

fn with_options(mut java: Subject, options: &str) -> Subject {
    java.options = options.split_whitespace().map(str::to_owned).collect();
    java
}

/// The JDK's folder.
fn home(java: &Subject) -> PathBuf {
    java.interpreter.canonicalize().unwrap().ancestors().nth(2).unwrap().to_owned()
}

/// Java 8 calls itself 1.8.
fn major(java: &Subject) -> u32 {
    let said = java.scratch.command(&java.interpreter).arg("-fullversion").succeeds().stderr;
    let version = said.split_once('"').unwrap().1;
    let version = version.strip_prefix("1.").unwrap_or(version);
    version.split(|character: char| !character.is_ascii_digit()).next().unwrap().parse().unwrap()
}

fn stacks_where(folded: &Folded, test: impl Fn(&[String]) -> bool) -> Folded {
    Folded(folded.0.iter().filter(|(stack, _)| test(stack)).cloned().collect())
}

fn has(stack: &[String], start: &str) -> bool {
    stack.iter().any(|frame| frame.starts_with(start))
}

fn is_whole(stack: &[String]) -> bool {
    !has(stack, "[incomplete") && !has(stack, "[unreadable") && !has(stack, "[unknown")
}

#[track_caller]
fn assert_whole(folded: &Folded, least: f64) {
    // The stub that asks for the processor's features runs before the JVM's tables are filled in, and so has no name.
    let broken = stacks_where(folded, |stack| !is_whole(stack) && !has(stack, "VM_Version::"));
    let share = broken.total() as f64 / folded.total() as f64;
    assert!(share <= 1.0 - least, "{:.2}% of the time is in\n{broken}", 100.0 * share);
}

/// Every whole stack with the last function of `path` has all of the path, and there is one.
#[track_caller]
fn assert_only_through(folded: &Folded, path: &[&str]) {
    let last = path[path.len() - 1];
    let whole = stacks_where(folded, |stack| is_whole(stack) && stack.iter().any(|frame| frame == last));
    let others = stacks_where(&whole, |stack| Folded(vec![(stack.to_vec(), 1)]).through(path) == 0);
    assert!(whole.total() > 0, "no {last} in\n{folded}");
    assert!(others.0.is_empty(), "no {path:?} in\n{others}");
}

/// The line with the most time, over all of a method's versions.
fn hottest_line(versions: &[Value]) -> u64 {
    let mut ticks = std::collections::BTreeMap::new();
    for line in versions.iter().flat_map(|version| version["lines"].as_array().unwrap()) {
        *ticks.entry(number(&line["line"])).or_insert(0) += number(&line["ticks"]);
    }
    ticks.into_iter().max_by_key(|&(_, ticks)| ticks).unwrap().0
}

#[test]
fn the_chain_shows_down_to_zlib_and_the_report_folds_the_jvm_away() {
    in_parallel();
    for java in javas() {
        let ran = java.record("", "Chain 0.5 native").succeeds();
        assert!(
            ran.stderr.contains(&format!("HotSpot {}.", major(&java))) && ran.stderr.contains(SET),
            "{ran:?}"
        );
        let folded = java.scratch.folded("");
        // One overload calls another.
        let frames = folded.0.iter().flat_map(|(stack, _)| stack);
        let overloads = frames.filter(|name| name.starts_with("java.util.zip.Deflater.deflate (line "));
        assert!(std::collections::BTreeSet::from_iter(overloads).len() >= 2, "{folded}");
        let in_zlib = ["Chain.compress", "deflate"];
        let in_chain = folded.through(&[&["start_thread", "Chain.main"], &CHAIN[..], &in_zlib].concat());
        assert!(10 * in_chain > 8 * folded.through(&["Chain.run"]), "{folded}");
        assert_whole(&folded, 0.99);
        let shown = java.scratch.tickscope("report --tree --focus Chain.run").succeeds().stdout;
        assert!(
            shown.contains("Chain.main") && !shown.contains("JavaMain") && !shown.contains("call_stub"),
            "{shown}"
        );
    }
}

#[test]
fn callers_have_their_true_times_with_and_without_perf() {
    for java in javas() {
        let _pause = Pause::begin();
        let refused = if major(&java) == 8 { &[libc::SYS_perf_event_open][..] } else { &[] };
        java.check_callers("Cases.work", &CALLERS, refused);
    }
}

#[test]
fn an_inlined_method_s_time_is_split_truly_between_its_callers_and_its_hottest_line_is_the_true_one() {
    for mut java in javas() {
        for (options, tier) in [("", "C2"), ("-Xint", "interpreted")] {
            java = with_options(java, options);
            let _pause = Pause::begin();
            java.record_case("--rate 10000", "inlined").succeeds();
            let folded = java.scratch.folded("");
            let [small, large] = ["Cases.quarter", "Cases.threeQuarters"]
                .map(|caller| folded.directly(&["Cases.both", caller, "Cases.work"]));
            let in_clock =
                folded.through(&["Cases.repeat", "sun.management.ThreadImpl.getCurrentThreadCpuTime"]);
            assert!(100 * (small + large) > 95 * (folded.through(&["Cases.repeat"]) - in_clock), "{folded}");
            assert_near("three quarters", large, (small + large) * 3 / 4, 0.05);
            let versions = java.scratch.versions("Cases.work");
            assert_eq!(hottest_line(&versions), java.line_marked("hottest"), "{versions:?}");
            assert_eq!(versions[0]["tier"], tier);
        }
    }
}

#[test]
fn the_environment_options_and_output_are_as_without_us() {
    in_parallel();
    for java in javas() {
        let words = ["-Xmx64m", "Cases", "surroundings"];
        let [alone, recorded] = [java.scratch.command(&java.interpreter), java.record("--quiet", words[0])]
            .map(|mut command| {
                let given = command.get_args().any(|word| word == words[0]);
                command.args(&words[usize::from(given)..]).env("JAVA_TOOL_OPTIONS", "-Dmine=kept").succeeds()
            });
        assert!(alone.stdout.contains("[-Dmine=kept, -Xmx64m]"), "{alone:?}");
        assert_eq!(recorded.stdout, alone.stdout);
        assert_eq!(recorded.behaviour(), alone.behaviour());
    }
}

#[test]
fn the_flag_is_set_unless_the_user_has_chosen() {
    in_parallel();
    for java in javas() {
        for (flags, option, value, said) in [
            ("", "-Dnone", "true", SET),
            ("", "-XX:+DebugNonSafepoints", "true", ""),
            ("", "-XX:-DebugNonSafepoints", "false", WAS_OFF),
            ("--no-runtime-options", "-Dnone", "false", WAS_OFF),
            ("--no-interpreters", "-Dnone", "false", ""),
        ] {
            let ran =
                java.record(flags, &format!("-XX:+UnlockDiagnosticVMOptions {option} Cases flag")).succeeds();
            assert_eq!(ran.stdout.trim(), value, "{flags} {option}");
            for words in [SET, WAS_OFF] {
                assert_eq!(ran.stderr.contains(words), words == said, "{flags} {option}: {ran:?}");
            }
        }
    }
}

#[test]
fn class_archives_work_on_either_side_of_a_recording() {
    in_parallel();
    for java in javas().filter(|java| major(java) >= 17) {
        java.record("", "-XX:ArchiveClassesAtExit=classes.jsa -version").succeeds();
        let words = "-Xshare:on -XX:SharedArchiveFile=classes.jsa -version";
        let alone = java.scratch.command(&java.interpreter).args(words.split(' ')).succeeds();
        assert_eq!(java.record("--quiet", words).succeeds().behaviour(), alone.behaviour());
    }
}

/// A copy of the class `Made` has a number, and is called only by the method for that number's remainder by three.
#[track_caller]
fn assert_copies_are_told_apart(folded: &Folded) {
    let is_wrong = |stack: &[String]| {
        let mut numbers = stack
            .iter()
            .filter(|frame| frame.starts_with("Cases$Made_"))
            .flat_map(|frame| frame.split("ade_").skip(1).map(|rest| rest[..3].parse::<u32>().unwrap()));
        let Some(first) = numbers.next() else { return false };
        let is_called = has(stack, "Cases.forAMillisecond");
        numbers.any(|number| number != first)
            || (is_called && !has(stack, &format!("Cases.remainder{}", first % 3)))
    };
    let wrong = stacks_where(folded, |stack| is_whole(stack) && is_wrong(stack));
    assert!(wrong.0.is_empty(), "{wrong}");
}

#[test]
fn unloaded_classes_keep_their_names_lines_and_instructions_after_a_kill() {
    for java in javas() {
        // The JVM would leave its file of counters behind.
        let java = with_options(
            java,
            "-XX:-UsePerfData -Xmx64m -Xcomp -XX:TieredStopAtLevel=1 -XX:CompileCommand=compileonly,*.made_*",
        );
        let ran = java.check_freed_code();
        assert!(ran.status == 128 + libc::SIGKILL && ran.truth("unloaded") > 250, "{ran:?}");
        let folded = java.scratch.folded("");
        assert_copies_are_told_apart(&folded);
        let rows = java.scratch.rows("-n 1000");
        let mut names = rows.iter().map(|row| row["name"].as_str().unwrap());
        let versions = java.scratch.versions(names.find(|name| name.contains(".made_")).unwrap());
        let line = hottest_line(&versions);
        assert!((0..=1).contains(&(java.line_marked("made") - line)), "{versions:?}");
        let compiled = versions.iter().find(|version| version["tier"] != "interpreted").unwrap();
        let instructions = compiled["instructions"].as_array().unwrap();
        assert!(
            instructions.iter().any(|each| each["text"].as_str().unwrap().starts_with("imul")),
            "{compiled}"
        );
    }
}

#[test]
fn stacks_stay_sound_through_compiling_deoptimising_collecting_and_unloading() {
    let eager = "-Xmx64m -XX:ReservedCodeCacheSize=8m -XX:Tier3InvocationThreshold=20 -XX:Tier3BackEdgeThreshold=2000 \
        -XX:Tier4InvocationThreshold=200 -XX:Tier4BackEdgeThreshold=5000";
    for java in javas() {
        let java = with_options(java, eager);
        java.check_stress(&[
            ("Cases.failing", "Cases.catching"),
            ("Cases.reflected", "Cases.reflecting"),
            ("Cases.littering", "Cases.churn"),
            ("Cases.forAMillisecond", "Cases.runCopy"),
        ]);
        let folded = java.scratch.folded("");
        assert_copies_are_told_apart(&folded);
        assert_whole(&stacks_where(&folded, |stack| !has(stack, "Cases.overflow")), 0.99);
    }
}

#[test]
fn no_frame_is_skipped_in_the_stubs_of_calls_and_exceptions() {
    let round =
        ["First", "Second", "Third"].map(|class| ["Cases.link".into(), format!("Cases${class}.follow")]);
    for java in javas() {
        let java = with_options(
            java,
            "-Xbatch -XX:CompileCommand=exclude,Cases$First.follow -XX:TieredStopAtLevel=1",
        );
        java.record_case("--rate 10000", "linked").succeeds();
        let folded = java.scratch.folded("");
        assert_whole(&folded, 0.997);
        let is_wrong = |stack: &[String]| {
            let links = stack.iter().skip_while(|&frame| frame != "Cases.linking").skip(1);
            let links = links.filter(|frame| frame.starts_with("Cases"));
            links.zip(round.as_flattened().iter().cycle()).any(|(frame, wanted)| frame != wanted)
        };
        let wrong = stacks_where(&folded, is_wrong);
        assert!(wrong.0.is_empty(), "{wrong}");
        assert_only_through(&folded, &["Cases.linked", "Cases.repeat", "Cases.link"]);
        assert!(folded.through(&["Cases.link", "vtable chunks"]) > 0, "{folded}");
    }
}

#[test]
fn javac_s_stacks_are_whole_and_its_compilers_have_their_state() {
    for java in javas() {
        let mut javac = java.scratch.tickscope("record --rate 5000 --");
        javac.arg(home(&java).join("bin/javac")).args(["-J-Xmx32m", "cases.java", "chain.java"]).succeeds();
        let folded = java.scratch.folded("");
        let main = "com.sun.tools.javac.Main.main";
        assert_whole(&stacks_where(&folded, |stack| has(stack, "java.") || !is_whole(stack)), 0.99);
        assert_only_through(&folded, &[main, "com.sun.tools.javac.comp.Attr.attribTree"]);

        let compiling = java.scratch.folded("--state compiling");
        assert_eq!(compiling.through(&[main]), 0, "{compiling}");
        let in_compilers = java.scratch.folded("--thread CompilerThre").total();
        assert!(
            10 * compiling.total() > 8 * in_compilers && compiling.total() <= in_compilers,
            "{compiling}"
        );
    }
}

#[test]
fn threads_have_their_full_names_and_the_collector_has_its_state() {
    for java in javas() {
        java.record_case("--rate 5000", "named collecting").succeeds();
        let threads = java.scratch.rows("--by thread -n 100");
        for name in ["a long name for a café's thread", "a name that came later, 世界 😀"] {
            assert!(threads.iter().any(|row| row["name"].as_str().unwrap().contains(name)), "{threads:?}");
        }
        let mut gc = java.scratch.tickscope("export --format folded");
        let collecting = Folded::parse(&gc.args(["--state", "collecting garbage"]).succeeds().stdout);
        assert!(collecting.total() > 0 && collecting.through(&["Cases.work"]) == 0, "{collecting}");
    }
}

fn build_host(java: &Subject, flags: &str) {
    let headers = home(java).join("include");
    java.scratch.build("interpreters/java_host.c", &format!("-I{0} -I{0}/linux {flags}", headers.display()));
}

#[track_caller]
fn assert_through_c(folded: &Folded, root: &[&str]) {
    let through_c = ["Cases.throughC", "Cases.callBack", "host_call_back", "Cases.calledBack"];
    assert_only_through(folded, &[root, &through_c, &["Cases.workInC", "host_work"]].concat());
    assert_only_through(folded, &["start_thread", "host_thread", "Cases.attached", "Cases.both"]);
    assert_whole(folded, 0.99);
}

#[test]
fn frames_are_in_their_true_order_through_jni_in_both_directions() {
    for java in javas() {
        build_host(&java, "-shared -fPIC -fno-optimize-sibling-calls -o libhost.so");
        java.record_case("--rate 5000", "jni").succeeds();
        assert_through_c(&java.scratch.folded(""), &["Cases.main", "Cases.jni"]);
    }
}

#[test]
fn a_jvm_that_a_host_opens_is_read_and_has_its_flag_set() {
    for java in javas() {
        build_host(&java, "-fno-optimize-sibling-calls -ldl -o host");
        let folder = if major(&java) == 8 { "jre/lib/amd64" } else { "lib" };
        let mut host = java.scratch.tickscope("record --rate 5000 -- ./host");
        let ran = host.arg(home(&java).join(folder).join("server/libjvm.so")).succeeds();
        assert_eq!(ran.stdout, "true\n");
        assert_through_c(&java.scratch.folded(""), &["__libc_start_main", "main"]);
    }
}

#[test]
fn allocations_outside_java_s_heap_have_java_s_frames_also_beside_flight_recorder() {
    in_parallel();
    for java in javas() {
        let java = with_options(java, "-XX:StartFlightRecording=filename=own.jfr");
        java.check_allocations(&["Cases.main", "Cases.allocating", "java.nio.ByteBuffer.allocateDirect"]);
        assert!(java.scratch.read("own.jfr").starts_with(b"FLR"));
    }
}

#[test]
fn a_virtual_thread_has_its_frozen_frames_and_then_its_carrier_s_under_every_collector() {
    for mut java in javas().filter(|java| major(java) >= 21) {
        let mut choices = vec!["-XX:+UseSerialGC", "-XX:+UseG1GC", "-XX:+UseZGC", "-XX:+UseShenandoahGC"];
        if major(&java) == 21 {
            choices.push("-XX:+UseZGC -XX:+ZGenerational");
        }
        for choice in choices {
            java = with_options(java, &format!("{choice} -Xmx128m"));
            java.record_case("--rate 5000", "virtual").succeeds();
            let folded = stacks_where(&java.scratch.folded(""), |stack| has(stack, "Cases.work"));
            assert_few_gaps(&folded);
            assert_whole(&folded, 0.995);
            for (colour, depth) in [("red", 31), ("blue", 21)] {
                let [top, branch, leaf] = ["", "Branch", "Leaf"].map(|part| format!("Cases.{colour}{part}"));
                let carrier =
                    ["java.util.concurrent.ForkJoinPool.runWorker", "jdk.internal.vm.Continuation.run"];
                assert_only_through(
                    &folded,
                    &[&carrier[..], &["java.lang.VirtualThread.run", &top, &leaf]].concat(),
                );
                let exactly =
                    [vec![top.as_str()], vec![branch.as_str(); depth], vec![leaf.as_str()]].concat();
                let whole = stacks_where(&folded, is_whole);
                assert_eq!(whole.directly(&exactly), whole.through(&[&leaf]), "{choice}:\n{whole}");
            }
        }
    }
}

#[test]
fn a_jvm_that_is_not_read_has_a_note_whose_options_give_names() {
    let mut recording = Synthetic::new();
    recording.interpreter("HotSpot", "26.0.1", "this version's layout is not known");
    recording.add(10, &["main"]);
    let report = recording.save().report("");
    let mut notes = report["quality"]["advice"].as_array().unwrap().iter().map(|note| note.as_str().unwrap());
    let note = notes.find(|note| note.starts_with("HotSpot 26.0.1 has native stacks only")).unwrap();
    let options = note[note.find("-XX:").unwrap()..].split('.').next().unwrap();
    for java in javas().filter(|java| major(java) >= 17) {
        let java = with_options(java, &format!("-Xbatch {options}"));
        let ran = java.record("--no-interpreters", "Chain 0.3").succeeds();
        let pid = number(&java.scratch.rows("--by process")[0]["pid"]);
        std::fs::remove_file(format!("/tmp/perf-{pid}.map")).unwrap();
        let folded = java.scratch.folded("");
        let in_chain = folded.weight_where(|stack| has(stack, "start_thread") && has(stack, "Chain."));
        assert!(2 * in_chain > folded.total(), "{ran:?}\n{folded}");
    }
}
