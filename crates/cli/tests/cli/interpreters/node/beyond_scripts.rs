//! What Node runs besides JavaScript: WebAssembly, regular expressions, and its own collectors and compilers.

use tickscope_testkit::{Folded, Run, in_parallel};

use super::scripts::nodes;
use crate::interpreters::checks::assert_few_gaps;

/// Every stack with the last function of `path` has the whole path, and together they have at least this many milliseconds.
#[track_caller]
fn assert_only_through(folded: &Folded, path: &[&str], milliseconds: u64) {
    let all = folded.through(&path[path.len() - 1..]);
    assert!(all > milliseconds * 1_000_000 && folded.through(path) == all, "{path:?} in\n{folded}");
}

#[test]
fn webassembly_has_its_names_between_the_scripts_that_it_is_called_by_and_calls() {
    for node in nodes("") {
        node.record_case("--rate 10000", "wasm inlinedWasm").succeeds();
        let folded = node.scratch.folded("");
        assert_only_through(&folded, &["intoChain", "outer", "middle", "inner"], 80);
        assert_only_through(&folded, &["intoCallback", "calling_back", "calledBack", "work"], 30);
        assert_only_through(&folded, &["intoTiny", "calling_tiny"], 50);
        assert_eq!(folded.through(&["tiny"]), folded.directly(&["calling_tiny", "tiny"]));
        assert_only_through(&folded, &["intoNameless", "wasm-function[7]"], 20);
        assert_only_through(&folded, &["outer_inlined", "middle_inlined", "inner_inlined"], 100);
        assert!(node.scratch.quality()["whole_share"].as_f64().unwrap() > 0.995, "{folded}");
        assert_few_gaps(&folded);

        let hottest = node.scratch.versions("wasm-function[7]").remove(0);
        let divides = hottest["instructions"].to_string().contains("div ");
        assert!(divides && hottest["tier"] == "turbofan" && hottest["file"] == "wasm:chain", "{hottest}");
    }
}

#[test]
fn liftoff_s_code_has_the_same_stacks() {
    in_parallel();
    for node in nodes("--liftoff-only") {
        node.record_case("", "inlinedWasm").succeeds();
        assert_only_through(
            &node.scratch.folded(""),
            &["repeatFor", "outer_inlined", "middle_inlined", "inner_inlined"],
            100,
        );
        assert_eq!(node.scratch.versions("inner_inlined")[0]["tier"], "liftoff");
    }
}

#[test]
fn a_regular_expression_shows_its_pattern_under_the_function_that_runs_it() {
    in_parallel();
    for node in nodes("").chain(nodes("--jitless")) {
        node.record_case("", "matching").succeeds();
        let folded = node.scratch.folded("");
        for path in [["search", r"RegExp /(\w+\s)+\d/i"], ["replace", "RegExp /[a-z ]+!/g"]] {
            assert_only_through(&folded, &path, 80);
            assert!(10 * folded.through(&path) > 9 * folded.through(&path[..1]), "{folded}");
        }
        assert!(node.scratch.quality()["whole_share"].as_f64().unwrap() > 0.99, "{folded}");
        if node.options.is_empty() {
            let compiled = node.scratch.versions("[a-z").remove(0);
            assert!(compiled["instructions"].as_array().unwrap().len() > 20, "{compiled}");
        }
    }
}

/// Symbols tell the truth here. The reader uses none of them.
#[test]
fn collecting_and_compiling_are_states_on_every_kind_of_thread() {
    const COLLECTING: &str = "Heap::PerformGarbageCollection";
    for node in nodes("") {
        node.record_case("--rate 5000", "busy workers").succeeds();
        let all = node.scratch.folded("");
        let [collecting, compiling] = ["collecting garbage", "compiling"].map(|state| {
            Folded::parse(
                &node.scratch.tickscope("export --format folded --state").arg(state).succeeds().stdout,
            )
        });
        for (in_state, thread, function) in [
            (&collecting, "__libc_start_main", COLLECTING),
            (&collecting, "Worker::Run", COLLECTING),
            (&collecting, "PlatformWorkerThread", "Scavenger::"),
            (&compiling, "__libc_start_main", "Parser::ParseProgram"),
            (&compiling, "PlatformWorkerThread", "OptimizedCompilationJob::ExecuteJob"),
        ] {
            let has_both = |stack: &[String]| {
                [thread, function].iter().all(|part| stack.iter().any(|frame| frame.contains(part)))
            };
            let truth = all.weight_where(has_both);
            // A parser that allocates can set off a collection.
            let nested =
                if function == "Parser::ParseProgram" { collecting.weight_where(has_both) } else { 0 };
            assert_eq!(in_state.weight_where(has_both) + nested, truth, "{function} under {thread}");
            // With no processor to spare, no other thread may get to help with a collection.
            assert!(truth > 0 || function == "Scavenger::", "no {function} under {thread} in\n{all}");
        }
        assert_eq!(collecting.at_leaf("work") + compiling.at_leaf("work"), 0);
        assert!(collecting.through(&["litter"]) > 0 && compiling.through(&["compile"]) > 0);
    }
}
