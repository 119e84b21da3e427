//! Every thread and descendant is sampled, and sees what it would have seen anyway.

use std::process::Command;

use tickscope_testkit::{Run, Sandbox, assert_near, in_parallel, needs_cc_flags, tool};

use crate::{built, named, number};

#[test]
fn every_kind_of_descendant_is_sampled() {
    let scratch = built("family.c");
    let ran = scratch.tickscope("record -- ./family").unprivileged().succeeds();
    let folded = scratch.folded("");
    let functions = [
        "in_parent",
        "in_fork",
        "in_exec",
        "in_spawn",
        "in_vfork",
        "after_failed_exec",
        "in_c11_thread",
        "in_blocking_thread",
    ];
    for function in functions {
        assert_near(function, folded.through(&[function]), ran.truth(function), 0.10);
    }
    let processes = scratch.rows("--by process");
    assert_eq!(processes.iter().filter(|process| number(&process["total"]) > 200_000_000).count(), 5);
    assert_near(
        "the named thread",
        number(&named(&scratch.rows("--by thread"), "blocker")["total"]),
        300_000_000,
        0.10,
    );
    assert_eq!(scratch.folded("--thread blocker").through(&["in_parent"]), 0);
}

#[test]
fn workers_go_by_their_titles_and_count_toward_their_program() {
    let (Some(perl), scratch) = (tool("perl"), crate::scratch()) else { return };
    let script = r#"$0 = fork ? "shop: master --key=secret" : "shop: worker for orders"; 1 until (times)[0] > 0.4; wait"#;
    scratch.tickscope("record --").arg(perl).args(["-e", script]).succeeds();
    let names = |words: &str| {
        std::collections::BTreeSet::from_iter(
            scratch.rows(words).iter().map(|row| row["name"].as_str().unwrap().to_owned()),
        )
    };
    assert_eq!(names("--by process"), ["shop: master".into(), "shop: worker for orders".into()].into());
    assert_eq!(names("--by process --process orders"), ["shop: worker for orders".into()].into());
    assert_eq!(names("--by program"), ["perl".into()].into());
}

#[test]
fn a_daemon_is_waited_for_on_request_and_otherwise_runs_on() {
    let scratch = built("family.c");
    let ran = scratch.record("--wait-all -- ./family daemon");
    assert_near("the daemon", scratch.folded("").through(&["in_daemon"]), ran.truth("in_daemon"), 0.10);
    assert!(scratch.record("-- ./family daemon").truth("in_daemon") > 0);
}

#[test]
fn the_program_sees_the_same_surroundings() {
    in_parallel();
    let scratch = built("surroundings.c");
    scratch.write("input", "some input\n");
    for preparation in ["", "trap '' PIPE CHLD INT URG; ulimit -S -n 300;", "exec 2>&-;"] {
        let run = |prefix: &str| {
            let line = format!("{preparation} exec {prefix} ./surroundings -o '' 'two words' < input");
            scratch.command("sh").args(["-c", &line]).succeeds().stdout
        };
        assert_eq!(run("./tickscope record --rate 10000 --"), run(""), "after {preparation}");
    }
}

#[test]
fn a_program_that_waits_for_our_signal_sees_the_same_under_the_interrupter() {
    let scratch = built("signals.c");
    for case in ["wait", "pending", "no-merging"] {
        let plain = scratch.command("./signals").arg(case).succeeds().stdout;
        assert_eq!(
            scratch.record(&format!("--engine interrupter -- ./signals {case}")).stdout,
            plain,
            "{case}"
        );
        assert_near(case, scratch.folded("--metric cpu").through(&["work"]), 200_000_000, 0.15);
    }
    // In the last case, the signals that came while its handler had them blocked were never let in.
    assert!(scratch.quality()["counters"]["blocked_ns"].as_u64() > Some(15_000_000));
}

#[test]
fn the_stacks_of_fibers_are_whole() {
    let Some(_) = tool("c++") else { return };
    let scratch = built("awkward.cc");
    scratch.record("--rate 10000 -- ./awkward fibers");
    let folded = scratch.folded("");
    assert!(
        folded.through(&["hot"]) > 250_000_000 && folded.through(&["[incomplete]", "hot"]) == 0,
        "{folded}"
    );
}

#[test]
fn a_program_built_with_address_sanitizer_runs() {
    let Some(()) = needs_cc_flags("-fsanitize=address") else { return };
    let scratch = crate::scratch();
    scratch.build("endings.c", "-fsanitize=address");
    let ran = scratch.tickscope("record -- ./endings wait").env("ASAN_OPTIONS", "detect_leaks=0").succeeds();
    assert_near("work", scratch.folded("").through(&["main", "work"]), ran.truth("work"), 0.1);
}

#[test]
fn the_users_own_preload_is_kept() {
    in_parallel();
    let scratch = crate::scratch();
    let ran = scratch.tickscope("record -q -- cat /proc/self/maps").env("LD_PRELOAD", "libm.so.6").succeeds();
    assert!(
        ran.stdout.contains("libm.so")
            && ran.stdout.contains("libtickscope-agent")
            && ran.messages().is_empty(),
        "{ran:?}"
    );
}

#[test]
fn it_records_without_a_usable_cache_folder_and_with_another_signal() {
    let scratch = built("endings.c");
    let check = |command: &mut Command| {
        let ran = command.succeeds();
        assert_near("work", scratch.folded("").through(&["work"]), ran.truth("work"), 0.10);
    };
    check(scratch.tickscope("record -- ./endings wait").env_remove("XDG_CACHE_HOME").env_remove("HOME"));
    check(scratch.tickscope("record -- ./endings wait").env("XDG_CACHE_HOME", scratch.path("with space")));
    check(&mut scratch.tickscope("record --signal winch -- ./endings wait"));
}

#[test]
fn a_sandbox_that_allows_no_sampling_is_named() {
    in_parallel();
    let scratch = built("endings.c");
    for (call, words) in [(libc::SYS_timer_create, "timer_create"), (libc::SYS_memfd_create, "memfd_create")]
    {
        let ran = scratch.tickscope("record -q -- ./endings wait").refusing(&[call]).succeeds();
        assert!(ran.stderr.contains(words) && ran.truth("afterwards") > 0, "{ran:?}");
    }
}

/// Perl that waits up to half a minute for something to be so.
fn until(condition: &str) -> String {
    format!("for (1..600) {{ exit 0 if {condition}; select undef, undef, undef, 0.05 }} exit 1")
}

#[test]
fn the_memory_of_children_that_nobody_waits_for_is_let_go() {
    in_parallel();
    let Some(_) = tool("perl") else { return };
    let arenas = r#"sub arenas { open my $maps, "/proc/" . getppid . "/maps" or die; scalar grep /memfd:tickscope/, <$maps> }"#;
    let script = format!(
        "{arenas} alarm 60; sleep 1 until $own = arenas; pipe IN, OUT; for (1..5) {{ fork or close(OUT), <IN>, exit }} \
         sleep 1 until arenas == 6 * $own; close OUT; {}",
        until("arenas == $own")
    );
    crate::scratch().tickscope("record -- perl -e").arg(script).succeeds();
}

#[test]
fn a_child_that_record_inherits_does_not_stay_a_zombie() {
    in_parallel();
    let Some(_) = tool("perl") else { return };
    let line = r#"sleep 600 & exec ./tickscope record -- perl -e "$0" $!"#;
    let script = format!("kill 9, $ARGV[0] or die; {}", until("!kill 0, $ARGV[0]"));
    crate::scratch().command("sh").args(["-c", line, &script]).succeeds();
}
