//! Stacks are whole, or marked.

use tickscope_export::Format;
use tickscope_testkit::{Run, Sandbox, in_parallel, needs_perf, tool};

use crate::{built, number};

#[test]
fn awkward_frames_are_walked_to_the_root() {
    let scratch = built("frames.c");
    for refused in [&[][..], &[libc::SYS_process_vm_readv]] {
        scratch.tickscope("record --rate 10000 -- ./frames awkward").refusing(refused).succeeds();
        let folded = scratch.folded("");
        folded.assert_share(folded.through(&["_start", "main"]), 0.98);
        assert_eq!(folded.through(&["[incomplete]"]), 0, "{folded}");
        folded.assert_share(folded.directly(&["main", "realigned", "leaf"]), 0.1);
        folded.assert_share(folded.through(&["main", "signalled", "raise", "in_handler", "leaf"]), 0.2);
        folded.assert_share(folded.through(&["on_other_stack", "signalled", "in_handler", "leaf"]), 0.1);
        folded.assert_share(folded.through(&["main", "in_vdso", "clock_gettime"]), 0.08);
        folded.assert_share(folded.directly(&["main", "ends_with_call", "never_returns"]), 0.1);
        folded.assert_share(folded.directly(&["main", "through_plt", "pthread_testcancel@plt"]), 0.1);
        assert!(scratch.rows("--by module").iter().any(|row| row["name"] == "linux-vdso.so.1"));
    }
}

#[test]
fn rubbish_in_the_frame_pointer_harms_nothing_and_is_marked() {
    in_parallel();
    let scratch = built("frames.c");
    scratch.record("--rate 10000 -- ./frames garbage");
    let folded = scratch.folded("");
    folded.assert_share(folded.through(&["[incomplete]", "with_frame_pointer"]), 0.95);
    assert!(scratch.tickscope("report").succeeds().stdout.contains("most often in with_frame_pointer"));
}

#[test]
fn a_stack_is_cut_only_when_it_is_deeper_than_the_limit() {
    let scratch = built("frames.c");
    let cut_share = |depth: usize| {
        scratch.record(&format!("--depth {depth} -- ./frames deep 100"));
        let stacks = &scratch.quality()["stacks"];
        number(&stacks["depth_limit"]) as f64
            / (number(&stacks["depth_limit"]) + number(&stacks["whole"])) as f64
    };
    assert_eq!(cut_share(1024), 0.0);
    let folded = scratch.folded("");
    let (stack, _) = folded.0.iter().max_by_key(|(_, weight)| weight).unwrap();
    assert_eq!(stack.iter().filter(|frame| *frame == "recurse").count(), 100);
    let frames = stack.iter().position(|frame| frame == "leaf").unwrap() + 1;

    assert!(cut_share(frames) < 0.2 && cut_share(frames - 1) > 0.9);
    let folded = scratch.folded("");
    folded.assert_share(folded.through(&["[truncated]", "main", "recurse", "leaf"]), 0.9);
    assert!(scratch.tickscope("report").succeeds().stdout.contains("Raise --depth"));
}

#[test]
fn every_view_copes_with_the_deepest_stacks() {
    let scratch = built("frames.c");
    scratch.record("--depth 65536 -- ./frames deep 60000");
    scratch.share();
    let folded = scratch.folded("");
    folded.assert_share(folded.weight_where(|stack| stack.len() > 60_000 && stack[0] == "_start"), 0.7);
    let exports = Format::ALL.map(|format| format!("export -f {}", format.name()));
    let others = [
        "report --tree",
        "report --callers --json",
        "diff tickscope.tks tickscope.tks",
        "report tickscope.tks tickscope.tks",
    ];
    for words in exports.iter().map(String::as_str).chain(others) {
        assert!(scratch.tickscope(words).limited(libc::RLIMIT_STACK, 1 << 20).succeeds().stdout.len() > 100);
    }
    scratch.tickscope("export -f html -o page.html").succeeds();
    scratch.browse("deep", "page.html", ().into());
}

#[test]
fn a_stack_that_reaches_the_root_of_a_fiber_is_whole() {
    in_parallel();
    let scratch = built("fibers.c");
    scratch.record("--heap=1 -- ./fibers");
    let folded = scratch.folded("--metric alloc-bytes");
    for root in [
        &["by_null"][..],
        &["by_dead_word"],
        &["bare_exit", "by_bare_exit"],
        &["exit_after_return", "by_exit_after_return"],
        &["exit_after_call", "by_exit_after_call"],
        &["call_to", "by_trampoline"],
        &["[incomplete]", "by_nothing_known"],
    ] {
        let begins_there = |stack: &[String]| stack.iter().take(root.len()).eq(root);
        assert_eq!(folded.weight_where(begins_there), 200, "{root:?}\n{folded}");
    }
    assert_eq!(folded.through(&["_start", "main", "link_to", "by_link"]), 200, "{folded}");
    assert_eq!(folded.weight_where(|stack| stack.get(1).is_some_and(|name| name == "by_makecontext")), 200);
    assert_eq!(folded.through(&["[incomplete]", "allocate"]), 200, "{folded}");
}

#[test]
fn code_with_no_table_has_its_true_callers() {
    in_parallel();
    for flags in ["", "-fno-omit-frame-pointer", "-g0 -fno-asynchronous-unwind-tables -fno-unwind-tables"] {
        let scratch = crate::scratch();
        scratch.build("tableless.c", flags);
        scratch.record("--rate 10000 --heap=1 -- ./tableless");
        let [time, bytes] =
            ["cpu", "alloc-bytes"].map(|metric| scratch.folded(&format!("--metric {metric}")));
        for name in ["plain", "pushes", "clobbers", "realigns"] {
            let caller = format!("call_{name}");
            assert_eq!(bytes.directly(&["main", &caller, name, "allocate"]), 100, "{flags}\n{bytes}");
            assert!(time.through(&[name]) > 0, "{flags}\n{time}");
            assert_eq!(time.through(&[name]), time.directly(&["main", &caller, name]), "{flags}\n{time}");
        }
        assert_eq!(bytes.through(&["_start", "allocate"]), 400, "{flags}\n{bytes}");
    }
}

#[test]
fn debug_frame_is_read_from_inside_from_outside_and_by_import() {
    let (Some(_), scratch) = (needs_perf().and(tool("perf")), crate::scratch()) else { return };
    let flags = "-fomit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables";
    scratch.build("endless.c", flags);
    scratch.build("endless.c", &format!("{flags} -static -o static"));
    scratch.shell_words("perf record -q -N -o perf.data -e cpu-clock:u -F 500 --call-graph dwarf ./endless");
    // A probe is given the rules only after its first sample in the file.
    for words in ["record -- ./endless", "record -- ./static", "import perf.data"] {
        scratch.tickscope(words).succeeds();
        let folded = scratch.folded(if words.ends_with("endless") { "--from 0.1" } else { "" });
        let in_finish = folded.through(&["finish"]);
        assert!(
            in_finish > 0 && folded.through(&["_start", "main", "serve", "finish"]) == in_finish,
            "{words}\n{folded}"
        );
    }
}
