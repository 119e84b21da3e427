//! Node's JavaScript, in every tier. `beyond_scripts.rs` has its WebAssembly, regular expressions and states.

use std::collections::BTreeSet;

use serde_json::Value;
use tickscope_testkit::{Folded, Pause, Run, Sandbox, assert_near, in_parallel, program, unprivileged_tool};

use crate::interpreters::checks::{Subject, assert_few_gaps, subjects};
use crate::number;

const CALLERS: [(&str, &[&str]); 2] = [
    ("throughMethod", &["throughMethod", "byMethod", "area"]),
    ("throughCallback", &["throughCallback", "byCallback", "each"]),
];

pub(super) fn nodes(options: &'static str) -> impl Iterator<Item = Subject> {
    subjects("node", "js").map(move |mut node| {
        for file in ["node_wasm.js", "node_tiers.js"] {
            std::fs::copy(program(&format!("interpreters/{file}")), node.scratch.path(file)).unwrap();
        }
        node.options.extend(options.split_whitespace().map(String::from));
        node
    })
}

fn major_version(node: &Subject) -> u32 {
    let version = node.scratch.command(&node.interpreter).arg("--version").succeeds().stdout;
    version[1..].split('.').next().unwrap().parse().unwrap()
}

#[test]
fn the_chain_shows_although_it_is_inlined() {
    in_parallel();
    for node in nodes("") {
        node.check_chain("run", ["outer", "middle", "inner"]);
    }
}

#[test]
fn callers_have_their_true_times_and_the_hottest_line_is_the_true_one() {
    for node in nodes("").chain(nodes("--jitless")) {
        node.check_split("work", &CALLERS);
    }
}

#[test]
fn two_callers_of_a_function_split_its_time_truly_when_all_are_inlined_into_one() {
    for node in nodes("") {
        let _pause = Pause::begin();
        node.record_case("--rate 10000", "inlined").favoured().succeeds();
        let folded = node.scratch.folded("");
        let [light, heavy] = ["light", "heavy"].map(|caller| folded.directly(&["both", caller, "work"]));
        assert!(100 * (light + heavy) > 95 * folded.through(&["both"]), "{folded}");
        // At the kernel's tick there are too few samples to tell.
        if node.scratch.quality()["engine"] == "perf" {
            assert_near("heavy", heavy, (light + heavy) * 3 / 4, 0.05);
        }
        let hottest = node.scratch.versions("work").remove(0);
        assert!(hottest["name"] != "work", "{}", hottest["name"]);
    }
}

#[test]
fn each_tier_has_its_frames_and_lines_and_so_has_code_that_was_deoptimised_under_its_callee() {
    in_parallel();
    for node in nodes("--allow-natives-syntax --sparkplug") {
        node.record("", "node_tiers.js 0.15").succeeds();
        let folded = node.scratch.folded("");
        let path = "interpreted inBaseline inMaglev inlined inTurbofan inlined deoptimised inlined intoWasm \
            calling_back matching";
        let in_path = folded.through(&Vec::from_iter(path.split(' ')));
        assert!(in_path > 100_000_000 && in_path == folded.through(&["matching"]), "{folded}");
        let middle_tier = if major_version(&node) >= 24 { "maglev" } else { "optimized" };
        let source = String::from_utf8(node.scratch.read("node_tiers.js")).unwrap();
        for (function, tier, call) in [
            ("interpreted", "interpreted", "inBaseline();"),
            ("inBaseline", "baseline", "steps.shift()() + 4"),
            ("inMaglev", middle_tier, "sum += steps.shift()()"),
            ("inTurbofan", "optimized", "sum += steps.shift()()"),
            ("deoptimised", "optimized", "sum += steps.shift()()"),
        ] {
            let in_callees = |value: &&Value| number(&value["call_ticks"]);
            let versions = node.scratch.versions(function);
            let version = versions.iter().max_by_key(in_callees).unwrap();
            let line = source.lines().position(|line| line.contains(call)).unwrap() + 1;
            let mut lines = version["lines"].as_array().unwrap().iter();
            let has_call =
                lines.any(|found| found["line"] == line && found["call_share"].as_f64().unwrap() > 0.9);
            assert!(version["tier"] == tier && has_call, "{version}");
        }
    }
}

#[test]
fn code_that_is_longer_than_a_page_of_the_heap_is_found_from_its_far_end() {
    in_parallel();
    for node in nodes("--always-sparkplug") {
        node.record_case("", "huge").succeeds();
        let folded = node.scratch.folded("");
        assert!(10 * folded.through(&["intoHuge", "huge"]) > 9 * folded.through(&["intoHuge"]), "{folded}");
        let version = node.scratch.versions("huge").remove(0);
        let lines = version["lines"].as_array().unwrap().iter();
        let last = lines
            .filter(|line| line["ticks"] != 0 || line["call_ticks"] != 0)
            .map(|line| number(&line["line"]));
        assert!(version["tier"] == "baseline" && last.max().unwrap() > 7500, "{}", version["lines"]);
    }
}

#[test]
fn freed_code_keeps_its_name_and_its_instructions() {
    // The heaviest functions would otherwise be those for which the compiler's thread came too late.
    for node in nodes("--expose-gc --no-concurrent-recompilation") {
        node.check_freed_code();
        let rows = node.scratch.rows("-n 1000");
        let names = rows.iter().filter_map(|row| row["name"].as_str()?.strip_prefix("made_"));
        let mut optimised = 0;
        for made in names.take(4) {
            for version in node.scratch.versions(&format!("made_{made}")) {
                // Bytes give way to samples while the collector is behind.
                let has_bytes = version["not_disassembled"].is_null();
                if has_bytes && ["optimized", "maglev"].contains(&version["tier"].as_str().unwrap()) {
                    // Each function multiplies by its own number.
                    let constant = format!("{:#x}", made.parse::<u32>().unwrap());
                    assert!(version["instructions"].to_string().contains(&constant), "{version}");
                    optimised += 1;
                }
            }
        }
        assert!(optimised > 0);
    }
}

#[test]
fn one_stack_goes_through_scripts_and_zlib_and_allocations_have_it_too() {
    in_parallel();
    for node in nodes("") {
        node.record_case("--heap", "compressing allocating").succeeds();
        let time = node.scratch.folded("");
        let deflating = time.through(&["__libc_start_main", "repeatFor", "compress", "deflate"]);
        assert!(deflating > 100_000_000 && deflating == time.through(&["deflate"]), "{time}");
        let allocated = node.scratch.folded("--metric alloc-bytes");
        assert!(
            allocated.through(&["__libc_start_main", "cases.allocating", "allocate"]) > 180 << 20,
            "{allocated}"
        );
    }
}

/// The number in a name like `callee_1000`, `inner_1000` or `RegExp /[a-z ]+_1000/`.
fn number_in(frame: &str) -> Option<u32> {
    let (stem, number) = frame.trim_end_matches('/').rsplit_once('_')?;
    let is_ours = ["caller", "callee", "outer", "middle", "inner", "RegExp /[a-z ]+"].contains(&stem);
    number.parse().ok().filter(|_| is_ours)
}

#[track_caller]
fn assert_numbers_agree(folded: &Folded) {
    let mut seen = BTreeSet::new();
    for (stack, _) in &folded.0 {
        let numbered = Vec::from_iter(stack.iter().filter(|frame| number_in(frame).is_some()));
        let Some(first) = numbered.first() else { continue };
        // A stack that breaks in the deoptimiser lacks its caller, and says so.
        let is_true = (first.starts_with("caller_") || stack[0] == "[incomplete]")
            && numbered.iter().all(|frame| number_in(frame) == number_in(first))
            && numbered.iter().collect::<BTreeSet<_>>().len() == numbered.len();
        assert!(is_true || stack.iter().any(|frame| frame.starts_with("[unreadable")), "{stack:?}");
        seen.insert(number_in(first));
    }
    assert!(seen.len() >= 10, "{folded}");
}

#[test]
fn no_name_is_wrong_through_compiling_deoptimising_moving_collections_and_a_worker_s_end() {
    const COLLECTING: &str = "--expose-gc --compact-on-every-full-gc";
    let jitless = nodes("--jitless --expose-gc --compact-on-every-full-gc");
    for node in nodes(COLLECTING).chain(jitless) {
        node.check_stress(&[("churn", "cases.churning")]);
        assert_numbers_agree(&node.scratch.folded(""));
    }
}

#[test]
fn the_program_has_its_own_options_environment_and_output_and_leaves_no_file() {
    in_parallel();
    for node in nodes("--no-warnings") {
        let surroundings = |command: &mut std::process::Command| {
            let ran = command.env("NODE_OPTIONS", "--stack-trace-limit=7").succeeds();
            let mut seen: Value = serde_json::from_str(&ran.stdout).unwrap();
            // These load the agent, as for any program.
            let is_the_agent_s = |name: &str| name == "LD_PRELOAD" || name.starts_with("TICKSCOPE_");
            seen["variables"].as_object_mut().unwrap().retain(|name, _| !is_the_agent_s(name));
            seen
        };
        let files = || {
            BTreeSet::from_iter(node.scratch.path("").read_dir().unwrap().map(|file| file.unwrap().path()))
        };
        let alone = surroundings(
            node.scratch.command(&node.interpreter).args(&node.options).args(["cases.js", "surroundings"]),
        );
        let before = files();
        assert_eq!(surroundings(&mut node.record_case("", "surroundings")), alone);
        assert!(node.scratch.folded("").through(&["byMethod", "work"]) > 0);

        let mut added = Vec::from_iter(files().difference(&before).cloned());
        // This is Tickscope's cache of symbols.
        added.retain(|path| !path.ends_with("cache"));
        assert!(matches!(&added[..], [only] if only.extension().unwrap() == "tks"), "{added:?}");
        let pid = node.scratch.rows("--by process")[0]["pid"].to_string();
        for file in std::fs::read_dir("/tmp").unwrap() {
            let name = file.unwrap().file_name().into_string().unwrap_or_default();
            assert!(!name.split(['-', '.']).any(|part| part == pid), "{name}");
        }
    }
}

#[test]
fn each_worker_has_its_own_frames() {
    in_parallel();
    for node in nodes("") {
        node.record_case("", "workers").succeeds();
        let all = node.scratch.folded("");
        for path in [["inFirstWorker", "work"], ["inSecondWorker", "litter"]] {
            assert!(all.through(&path) > 50_000_000, "{all}");
        }
        assert_eq!(all.through(&["inFirstWorker", "litter"]) + all.through(&["inSecondWorker", "work"]), 0);
        assert_eq!(all.through(&["__libc_start_main", "work"]), 0);
        assert_few_gaps(&all);
    }
}

#[test]
fn functions_from_a_start_up_snapshot_have_their_names() {
    in_parallel();
    for node in nodes("--snapshot-blob saved.blob") {
        node.scratch.write(
            "entry.js",
            "function woken() { for (let x = 0; process.cpuUsage().user < 2e5;) for (let i = 0; i < 1e6; i++) x ^= i; }
            require('v8').startupSnapshot.setDeserializeMainFunction(() => { woken(); console.log('woken'); });",
        );
        node.record("", "--build-snapshot entry.js").succeeds();
        assert_eq!(node.record("", "--").succeeds().stdout, "woken\n");
        let folded = node.scratch.folded("");
        assert!(folded.through(&["woken"]) > 50_000_000, "{folded}");
    }
}

#[test]
fn node_is_read_behind_a_wrapper_in_a_folder_that_it_cannot_write_and_beside_its_own_profiler() {
    in_parallel();
    let (Some(node), Some(system_s)) = (nodes("").next(), unprivileged_tool("node")) else { return };
    let folder = node.scratch.path("").display().to_string();
    let options = format!("--cpu-prof --cpu-prof-dir={folder} --cpu-prof-name=own.json");
    let script = format!("cd /; exec env -i {} {options} {folder}/chain.js 0.5", system_s.display());
    let ran = node.scratch.tickscope("record -- sh -c").arg(script).unprivileged().succeeds();
    assert_eq!(ran.stdout, "done\n");
    let folded = node.scratch.folded("");
    assert!(
        10 * folded.through(&["run", "outer", "middle", "inner"]) > 9 * folded.through(&["run"]),
        "{folded}"
    );
    folded.assert_share(folded.through(&["run"]), 0.5);
    let own: Value = serde_json::from_slice(&node.scratch.read("own.json")).unwrap();
    assert!(own["samples"].as_array().unwrap().len() > 100 && own.to_string().contains("\"outer\""));
}
