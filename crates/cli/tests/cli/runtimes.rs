//! Unmodified runtimes, with no flags from the user.

use std::path::PathBuf;
use std::process::Command;

use tickscope_testkit::{Run, Sandbox, Scratch, in_parallel, program, tool, unprivileged_tool};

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

#[track_caller]
fn assert_chain(scratch: &Scratch, chain: &[&str]) {
    let folded = scratch.folded("");
    folded.assert_share(folded.through(chain), 0.7);
    assert!(scratch.quality()["whole_share"].as_f64().unwrap() > 0.95);
    assert_eq!(litter(scratch), [""; 0]);
}

#[test]
fn node_has_one_stack_through_scripts_and_zlib_and_lines_on_the_right_instructions() {
    let Some((scratch, node)) = with_chain("node", "chain.js") else { return };
    record(&scratch, "--heap", &node, "chain.js 2 native").succeeds();
    assert_chain(&scratch, &["__libc_start_main", "outer", "middle", "inner"]);
    let time = scratch.folded("");
    assert!(
        time.through(&["deflate"]) > 1_000_000_000
            && time.through(&["inner", "deflate"]) == time.through(&["deflate"])
    );
    let allocated = scratch.folded("--metric alloc-bytes");
    allocated.assert_share(allocated.directly(&["outer", "middle", "inner"]), 0.7);
    let ran = record(&scratch, "", &node, "chain.js 2").succeeds();
    assert!(ran.stderr.contains("--perf-prof") && ran.stdout.lines().count() == 1, "{ran:?}");
    assert_chain(&scratch, &["outer", "middle", "inner"]);
    let hottest = scratch.versions("inner").remove(0);
    let instructions = hottest["instructions"].as_array().unwrap();
    // The upper half of the loop's factor, which aarch64 loads by itself.
    let in_loop = instructions
        .iter()
        .rfind(|instruction| instruction["text"].as_str().unwrap().contains("0x41c6"))
        .unwrap();
    assert_eq!(
        [&hottest["tier"], &in_loop["source"][0]["line"], &instructions[0]["source"][0]["line"]],
        [&"optimized".into(), &serde_json::json!(8), &6.into()]
    );
    assert!(scratch.tickscope("annotate inner").succeeds().stdout.contains("chain.js:8  for (let i"));
}

#[test]
fn node_s_interpreted_functions_keep_their_time_and_are_not_disassembled() {
    in_parallel();
    let Some((scratch, node)) = with_chain("node", "chain.js") else { return };
    let has_maglev = scratch.command(&node).args(["--no-maglev", "-e", "0"]).run().status == 0;
    let words = format!("{}--no-opt --no-sparkplug chain.js 2", if has_maglev { "--no-maglev " } else { "" });
    record(&scratch, "", &node, &words).succeeds();
    assert_chain(&scratch, &["outer", "middle", "inner"]);
    let versions = scratch.versions("inner");
    assert_eq!(
        (versions.len(), &versions[0]["not_disassembled"], &versions[0]["instructions"]),
        (1, &"interpreted".into(), &serde_json::json!([]))
    );
}

#[test]
fn node_is_reached_behind_a_wrapper_in_a_folder_that_it_cannot_write_and_beside_its_own_profiler() {
    in_parallel();
    let Some((scratch, _)) = with_chain("node", "chain.js") else { return };
    let Some(node) = unprivileged_tool("node") else { return };
    let script = format!(
        "cd /; exec env -i NODE_OPTIONS=--no-warnings {} --cpu-prof --cpu-prof-dir={} {} 2",
        node.display(),
        scratch.path("").display(),
        scratch.path("chain.js").display()
    );
    let ran = scratch.tickscope("record --heap -- sh -c").arg(script).unprivileged().succeeds();
    assert!(ran.stdout.starts_with("done") && ran.stdout.lines().count() == 1, "{ran:?}");
    assert_chain(&scratch, &["outer", "middle", "inner"]);
    let own = scratch
        .path("")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(|path| path.extension().is_some_and(|ending| ending == "cpuprofile"));
    let own: serde_json::Value = serde_json::from_slice(&std::fs::read(own.unwrap()).unwrap()).unwrap();
    assert!(own["samples"].as_array().unwrap().len() > 300 && own.to_string().contains("\"inner\""));
}

#[test]
fn node_s_own_profiler_does_not_deadlock_on_the_code_that_names_interpreted_frames() {
    let Some((scratch, node)) = with_chain("node", "own_profiler.js") else { return };
    let ran = scratch.tickscope("record -- timeout -sKILL 120").arg(node).arg("own_profiler.js").succeeds();
    for name in ["compiling", "compilingAgain", "waiting"] {
        assert!(ran.truth(name) > 50, "{name}: {ran:?}");
    }
    assert!(scratch.folded("").through(&["samplesOf", "compilingAgain", "compiling", "compile"]) > 0);
}

#[test]
fn the_user_s_own_files_stay_and_the_flag_switches_nothing_on() {
    let Some((scratch, node)) = with_chain("node", "chain.js") else { return };
    record(&scratch, "", &node, "chain.js 0.3").env("NODE_OPTIONS", "--perf-basic-prof").succeeds();
    let mut left = litter(&scratch);
    left.sort();
    assert!(
        matches!(&left[..], [log, map] if log.ends_with("v8.log") && std::fs::remove_file(format!("/tmp/{map}")).is_ok()),
        "{left:?}"
    );
    let ran = record(&scratch, "--no-runtime-options", &node, "chain.js 0.3").succeeds();
    assert!(
        ran.stderr.contains("nothing has named")
            && !ran.stderr.contains("--perf-prof")
            && litter(&scratch).is_empty(),
        "{ran:?}"
    );
}

#[test]
fn a_runtime_is_not_made_to_write_through_a_link() {
    let Some((scratch, node)) = with_chain("node", "chain.js") else { return };
    scratch.write("precious", "mine");
    let script = format!(
        "echo truth pid $$; ln -s $PWD/precious /tmp/perf-$$.map; exec {} chain.js 0.3",
        node.display()
    );
    let ran = scratch.tickscope("record -- sh -c").arg(script).succeeds();
    std::fs::remove_file(format!("/tmp/perf-{}.map", ran.truth("pid"))).unwrap();
    assert!(
        ran.stderr.contains("was a link")
            && scratch.read("precious") == b"mine"
            && scratch.folded("").through(&["outer"]) > 0,
        "{ran:?}"
    );
}

#[test]
fn a_script_s_arguments_are_not_node_s() {
    let Some((scratch, node)) = with_chain("node", "chain.js") else { return };
    for words in ["chain.js 0.2 --log-level=info", "--no-warnings chain.js 0.2 --perf-prof --profile"] {
        record(&scratch, "", &node, words).succeeds();
        assert_eq!(litter(&scratch), [""; 0]);
        assert!(scratch.folded("").through(&["outer"]) > 0);
    }
    scratch.write("first.js", "");
    record(&scratch, "", &node, "-r ./first.js --title mine --prof chain.js 0.2").succeeds();
    assert!(
        matches!(&litter(&scratch)[..], [log] if String::from_utf8_lossy(&scratch.read(log)).contains("\ntick,"))
    );
}

#[test]
fn node_s_snapshots_work_either_side_of_a_recording() {
    in_parallel();
    let (Some(node), scratch) = (tool("node"), scratch()) else { return };
    scratch.write(
        "entry.js",
        "require('v8').startupSnapshot.setDeserializeMainFunction(() => console.log('woken'))",
    );
    let (build, wake) = ("--snapshot-blob s.blob --build-snapshot entry.js", "--snapshot-blob s.blob");
    record(&scratch, "", &node, build).succeeds();
    assert_eq!(scratch.command(&node).args(wake.split(' ')).succeeds().stdout, "woken\n");
    assert_eq!(record(&scratch, "", &node, wake).succeeds().stdout, "woken\n");
}

#[test]
fn a_jvm_that_archives_its_classes_still_starts() {
    in_parallel();
    let (Some(java), scratch) = (tool("java"), scratch()) else { return };
    scratch.write("options", format!("{}-XX:ArchiveClassesAtExit=b.jsa", "\n".repeat(4080)));
    for (words, archive) in
        [("-XX:ArchiveClassesAtExit=a.jsa -version", "a.jsa"), ("@options -version", "b.jsa")]
    {
        record(&scratch, "", &java, words).succeeds();
        assert!(scratch.path(archive).exists());
    }
}

const JAVA_CHAIN: [&str; 4] = ["Chain.main", "Chain.outer", "Chain.middle", "Chain.inner"];

#[test]
fn java_has_inlined_interpreted_and_native_frames() {
    in_parallel();
    let Some((scratch, java)) = tool("javac").and(with_chain("java", "Chain.java")) else { return };
    scratch.shell_words("javac Chain.java");
    record(&scratch, "", &java, "Chain 2 native").succeeds();
    assert_chain(&scratch, &[&JAVA_CHAIN[..], &["java.util.zip.Deflater.deflate", "deflate"]].concat());
    record(&scratch, "", &java, "-Xint Chain 2").succeeds();
    assert_chain(&scratch, &JAVA_CHAIN);
    assert_eq!(scratch.versions("middle")[0]["lines"][0]["line"], 11);
    record(&scratch, "", &java, "Chain 2").succeeds();
    assert_chain(&scratch, &JAVA_CHAIN);
    let hottest = scratch.versions("inner").remove(0);
    assert!(
        hottest["tier"] == "C2" && hottest["lines"][0]["line"] == 8,
        "{} {}",
        hottest["tier"],
        hottest["lines"]
    );
}

#[test]
fn java_keeps_its_options_and_its_flight_recorder_and_its_names_survive_a_kill() {
    let Some((scratch, java)) = tool("javac").and(with_chain("java", "Chain.java")) else { return };
    let source = r#"public class Killed { public static void main(String[] words) throws Exception {
        System.out.println(System.getenv("JAVA_TOOL_OPTIONS") + "|" + System.getProperty("mine"));
        Chain.main(new String[] {"1"});
        new ProcessBuilder("sh", "-c", "kill -9 " + ProcessHandle.current().pid()).start().waitFor();
    } }"#;
    scratch.write("Killed.java", source);
    scratch.shell_words("javac Chain.java Killed.java");
    let ran =
        record(&scratch, "", &java, "-XX:-UsePerfData Killed").env("JAVA_TOOL_OPTIONS", "-Dmine=kept").run();
    assert!(ran.status == 137 && ran.stdout.starts_with("-Dmine=kept|kept\n"), "{ran:?}");
    assert!(scratch.folded("").through(&JAVA_CHAIN) > 300_000_000);
    record(&scratch, "--heap", &java, "-XX:StartFlightRecording=filename=own.jfr Chain 1").succeeds();
    assert!(
        scratch.folded("").through(&JAVA_CHAIN) > 300_000_000 && scratch.read("own.jfr").starts_with(b"FLR")
    );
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
