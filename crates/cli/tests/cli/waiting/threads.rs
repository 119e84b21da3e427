//! Where threads' wall time goes, and that taking it disturbs nothing.

use std::path::Path;

use tickscope_testkit::{Ran, Run, Scratch, assert_near, needs_cc_flags, needs_perf, tool};

use super::command_for;
use crate::outside::running::Allowed;
use crate::{built, number};

const STATES: [(&str, &str); 5] = [
    ("on_socket", "socket"),
    ("on_pipe", "pipe"),
    ("on_timer", "timer"),
    ("on_poll", "poll"),
    ("on_child", "child"),
];

/// The program fails if any of its calls is interrupted.
#[track_caller]
fn record_states(scratch: &Scratch, allowed: Allowed, options: &str) -> Ran {
    allowed.tickscope(scratch, &format!("record --clock wall {options} -- ./waits states")).succeeds()
}

#[track_caller]
fn assert_states_true(scratch: &Scratch, ran: &Ran) {
    for (function, state) in STATES {
        // A wait ends with a turn in the run queue, which the program cannot tell from it.
        let folded = scratch.folded(&format!("--wait {state} --wait run-queue"));
        assert_near(
            &format!("{function} in {ran:?}"),
            folded.through(&["main", function]),
            ran.truth(function),
            0.05,
        );
    }
    assert_near(
        "working",
        scratch.folded("--wait running").through(&["main", "working"]),
        ran.truth("working"),
        0.05,
    );
    let all = scratch.folded("");
    all.assert_share(all.total() - all.through(&["[incomplete]"]), 0.99);
}

#[test]
fn each_wait_has_its_time_stack_and_state_with_and_without_perf_and_frame_pointers() {
    let Some(()) = needs_perf() else { return };
    let scratch = crate::scratch().alone();
    // The interrupter's signals would end the waits, so wall time does without it.
    for (flags, allowed, options) in
        [("-fno-omit-frame-pointer", Allowed::Both, "--engine interrupter"), ("", Allowed::OnlyPtrace, "")]
    {
        scratch.build("waits.c", flags);
        let ran = record_states(&scratch, allowed, options);
        assert_states_true(&scratch, &ran);
        assert!(ran.stderr.contains("1 thread that only waited for work"), "{ran:?}");
        assert!(scratch.folded("--wait condition").through(&["start_thread", "idle"]) > 0);
        assert_eq!(scratch.report("--by thread")["rows"].as_array().unwrap().len(), 3);
    }
    assert!(crate::exports::pprof(&scratch, "-top").is_none_or(|top| top.contains("Type: wall")));
}

#[test]
fn a_program_with_no_agent_has_the_same_states() {
    let Some(()) = needs_perf().and_then(|()| needs_cc_flags("-static")) else { return };
    let scratch = crate::scratch().alone();
    scratch.build("waits.c", "-static");
    record_states(&scratch, Allowed::Both, "");
    let rows = scratch.rows("--by wait --idle");
    for state in STATES.map(|(_, state)| state).into_iter().chain(["running", "condition"]) {
        assert!(number(&crate::named(&rows, state)["total"]) > 200_000_000, "{state} in {rows:?}");
    }
}

#[test]
fn a_wrapper_that_becomes_a_static_program_has_none_of_its_sleeps() {
    let Some(()) = needs_perf().and_then(|()| needs_cc_flags("-static")) else { return };
    let scratch = crate::scratch().alone();
    scratch.write("nap.c", "#include <unistd.h>\nint main(void) { return usleep(600000); }\n");
    scratch.shell_words("cc -static -o nap nap.c");
    for allowed in [Allowed::Both, Allowed::OnlyPtrace] {
        allowed.tickscope(&scratch, "record --clock wall -- env ./nap").succeeds();
        // It is followed from some moment after its start.
        let slept = scratch.folded("--wait timer").total();
        assert!((300_000_000..700_000_000).contains(&slept), "{}", scratch.folded(""));
    }
}

#[test]
fn waits_stay_true_once_switches_are_too_many_for_perf() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("waits.c").alone();
    let ran = scratch.record("--clock wall -- ./waits switching");
    assert_states_true(&scratch, &ran);
    // Its sleeps are too brief to be read, and still count.
    assert_near("echo", scratch.folded("--thread echo").total(), ran.truth("echo"), 0.15);
}

#[test]
fn sleeps_that_could_not_be_read_still_count_when_their_thread_ends() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("waits.c").alone();
    for allowed in [Allowed::Both, Allowed::OnlyPtrace] {
        let ran = allowed.tickscope(&scratch, "record --clock wall -- ./waits naps").succeeds();
        let off_cpu = scratch.folded("--thread napper --metric off-cpu").total();
        assert_near(&format!("{allowed:?}"), off_cpu, ran.truth("napper"), 0.15);
    }
}

#[test]
fn where_stacks_cannot_be_read_the_time_is_kept_and_the_report_says_so() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("waits.c").alone();
    let ran = record_states(&scratch, Allowed::OnlyPerf, "");
    assert!(ran.stderr.contains("could not be read"), "{ran:?}");
    assert_near("pipe", scratch.folded("--wait pipe").total(), ran.truth("on_pipe"), 0.05);
}

#[test]
fn time_in_the_run_queue_is_the_schedulers() {
    let scratch = built("waits.c").alone();
    let ran = scratch.record("--clock wall -- ./waits queue");
    assert_near(
        "queued",
        scratch.folded("--metric run-queue").through(&["crowded"]),
        ran.truth("queued"),
        0.05,
    );
    assert_near("running", scratch.folded("--metric cpu").through(&["crowded"]), 1_200_000_000, 0.05);
}

/// Both return early at a signal, and say how long they slept.
#[test]
fn the_sleeps_of_php_and_perl_last_and_have_their_callers() {
    let Some((php, perl)) = tool("php").zip(tool("perl")) else { return };
    let scratch = crate::scratch().alone();
    scratch.write(
        "nap.php",
        "<?php function nap() { exit(time_nanosleep(0, 500000000) === true ? 0 : 1); } nap();",
    );
    scratch.write(
        "nap.pl",
        "sub nap { my ($found, $left) = select undef, undef, undef, 0.5; exit($found != 0) } nap();",
    );
    for (runtime, script, function) in [(&php, "nap.php", "nap"), (&perl, "nap.pl", "main::nap")] {
        command_for(&scratch, "--clock wall", Path::new(runtime), script).succeeds();
        assert_near(
            script,
            scratch.folded("--wait timer --wait run-queue").through(&[function]),
            500_000_000,
            0.05,
        );
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn sleeps_in_compiled_code_have_their_own_functions() {
    let scratch = super::with_script("naps.js");
    for node in crate::interpreters::checks::versions("node") {
        super::command_for(&scratch, "--clock wall", &node, "naps.js").succeeds();
        let folded =
            scratch.folded("--hide-native --wait condition --wait timer --wait lock --focus naps.js");
        let own = |stack: &[String]| {
            Vec::from_iter(stack.iter().skip_while(|name| *name != "step").take(2).cloned())
        };
        assert!(folded.total() > 0, "{folded}");
        assert_eq!(folded.weight_where(|stack| stack.iter().any(|name| name == "spin")), 0, "{folded}");
        folded.assert_share(folded.weight_where(|stack| own(stack) == ["step", "nap"]), 0.95);
    }
}
