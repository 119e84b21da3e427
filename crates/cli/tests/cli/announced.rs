//! Generated code that is announced only by `__register_frame` and by gdb's JIT interface.
//!
//! With `--heap=1` every allocation is a sample, so those stacks and their weights are exact.

use tickscope_testkit::{Folded, Scratch, in_parallel, program, tool};

use crate::{number, scratch};

const NO_TABLE: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";
const FIRST: [&str; 3] = ["run_first", "first_outer", "first_inner"];
const SECOND: [&str; 3] = ["run_second", "second_outer", "second_inner"];

/// `-rdynamic` exports the descriptor, so that the agent has it from the start.
fn prepared(host_flags: &str, code_flags: &str) -> Option<Scratch> {
    in_parallel();
    tool("c++")?;
    let scratch = scratch();
    scratch.build("announcing.cc", host_flags);
    for (name, room) in [("first", 200), ("second", 400)] {
        let names = format!("-DOUTER={name}_outer -DINNER={name}_inner -DROOM={room}");
        let flags = format!("-c -fomit-frame-pointer -fno-stack-protector {code_flags} {names} -o {name}.o");
        scratch.build("announced.c", &flags);
    }
    Some(scratch)
}

/// The bytes that `allocate` took in whole stacks, called by exactly these functions. `?` is one with no name.
fn allocated_under(scratch: &Scratch, callers: &[&str]) -> u64 {
    scratch.folded("--metric alloc-bytes").weight_where(|stack| {
        let shown = stack.iter().map(|name| if name.starts_with("[unknown") { "?" } else { name });
        stack[0] == "_start" && Vec::from_iter(shown).ends_with(&[callers, &["allocate"]].concat())
    })
}

/// Every sample that has one of the generated functions is whole and has the true callers.
#[track_caller]
fn assert_true_callers(folded: &Folded, chain: [&str; 3]) {
    assert!(folded.directly(&chain) > 0, "{folded}");
    assert_eq!(folded.through(&chain[2..]), folded.directly(&chain), "{folded}");
    assert_eq!(folded.through(&chain[1..2]), folded.directly(&chain[..2]), "{folded}");
    assert_eq!(folded.through(&["[incomplete]", chain[1]]), 0, "{folded}");
}

#[test]
fn either_interface_gives_whole_stacks_and_gdb_s_gives_names() {
    let nameless = ["run_first", "?", "?"];
    for (how, flags, chain) in
        [("both", "", FIRST), ("gdb", "", FIRST), ("gdb", NO_TABLE, FIRST), ("frames", "", nameless)]
    {
        let Some(scratch) = prepared("-rdynamic", flags) else { return };
        let ran = scratch.record(&format!("--rate 10000 --heap=1 -- ./announcing once {how}"));
        assert_eq!(ran.stdout, if how == "gdb" { "" } else { "caught 42\n" });
        assert_eq!(allocated_under(&scratch, &chain), 1000, "{how} {flags}");
        let folded = scratch.folded("--metric cpu");
        if chain == FIRST {
            assert_true_callers(&folded, chain);
        }
        folded.assert_share(folded.through(&["_start", "run_first"]), 0.8);
    }
}

#[test]
fn an_image_gives_lines_inlined_calls_and_instructions() {
    let Some(scratch) = prepared("-rdynamic", "") else { return };
    scratch.record("--rate 10000 -- ./announcing once both");
    let folded = scratch.folded("");
    folded.assert_share(folded.directly(&["first_inner", "count_down"]), 0.8);
    let source = std::fs::read_to_string(program("announced.c")).unwrap();
    let hot_line = source.lines().position(|line| line.ends_with("// hot")).unwrap() + 1;
    let hottest = &scratch.rows("--by line")[0];
    assert!(hottest["file"].as_str().unwrap().ends_with("announced.c"), "{hottest}");
    assert_eq!(number(&hottest["line"]), hot_line as u64);
    let [version] = &scratch.versions("first_inner")[..] else { panic!("not one version") };
    assert!(
        version["instructions"].as_array().unwrap().iter().any(|each| each["text"] == "ret"),
        "{version}"
    );
}

#[test]
fn code_that_takes_the_place_of_other_code_has_its_own_names_and_table() {
    for (how, flags) in [("both", ""), ("gdb", ""), ("gdb", NO_TABLE)] {
        let Some(scratch) = prepared("-rdynamic", flags) else { return };
        scratch.record(&format!("--heap=1 -- ./announcing reuse {how}"));
        assert_eq!([FIRST, SECOND].map(|chain| allocated_under(&scratch, &chain)), [200, 20_000], "{how}");
        // The last code is not announced, so it gets no name of its predecessor's.
        let folded = scratch.folded("--metric alloc-bytes");
        let is_nameless = |stack: &[String]| matches!(stack, [.., caller, leaf] if caller.starts_with("[unknown") && leaf == "allocate");
        assert_eq!(folded.weight_where(is_nameless), 7, "{folded}");
    }
}

#[test]
fn a_forked_child_has_its_parent_s_code_and_its_own() {
    let Some(scratch) = prepared("-rdynamic", "") else { return };
    scratch.record("--heap=1 -- ./announcing fork both");
    assert_eq!([FIRST, SECOND].map(|chain| allocated_under(&scratch, &chain)), [321, 4000]);
}

#[test]
fn a_compiler_in_a_library_is_seen_each_time_that_it_is_loaded() {
    let Some(scratch) = prepared("", "") else { return };
    for binding in ["lazy", "now"] {
        scratch.build("announcing.cc", &format!("-shared -fPIC -Wl,-z,{binding} -o plugin.so"));
        assert_eq!(scratch.record("--heap=1 -- ./announcing plugin both").stdout, "caught 42\n".repeat(2));
        assert_eq!(allocated_under(&scratch, &FIRST), 2000, "{binding}");
    }
}

#[test]
fn a_descriptor_that_is_not_exported_and_the_end_of_a_long_list_are_found() {
    let Some(scratch) = prepared("", "") else { return };
    scratch.record("--rate 10000 -- ./announcing crowd gdb");
    assert_true_callers(&scratch.folded(""), FIRST);
}

#[test]
fn code_that_comes_and_goes_on_two_threads_never_has_a_wrong_name() {
    let Some(scratch) = prepared("-rdynamic", "") else { return };
    for how in ["both", "gdb"] {
        scratch.record(&format!("--rate 10000 -- ./announcing churn {how}"));
        let folded = scratch.folded("");
        assert_true_callers(&folded, FIRST);
        assert_true_callers(&folded, SECOND);
    }
}

#[test]
fn damaged_images_and_lists_harm_nothing() {
    let Some(scratch) = prepared("-rdynamic", "") else { return };
    scratch.record("--heap=1 -- ./announcing damage gdb");
    assert_eq!(scratch.folded("--metric alloc-bytes").at_leaf("allocate"), 3000);
    assert_eq!(scratch.quality()["complete"], true);
}

#[test]
fn a_debugger_still_learns_of_the_code() {
    let Some((scratch, gdb)) = prepared("-rdynamic", "").zip(tool("gdb")) else { return };
    scratch.write("commands", "set breakpoint pending on\ntbreak first_inner\nrun\nbacktrace\ncontinue\n");
    let ran =
        scratch.record(&format!("-- {} -nx -batch -x commands --args ./announcing once both", gdb.display()));
    let frames = Vec::from_iter(ran.stdout.lines().filter(|line| line.starts_with('#')));
    assert!(frames.iter().any(|frame| frame.contains(" first_outer ")), "{ran:?}");
    assert!(ran.stdout.contains("caught 42") && ran.stdout.contains("exited normally"), "{ran:?}");
    assert_true_callers(&scratch.folded(""), FIRST);
}
