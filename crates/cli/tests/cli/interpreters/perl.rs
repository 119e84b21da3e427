//! Perl.

use tickscope_testkit::{Folded, Run, in_parallel, library, program, tool};

use super::checks::{Subject, assert_few_gaps, subjects};
use crate::number;

const CHAIN: [&str; 3] = ["main::outer", "main::middle", "main::inner"];
const RUN_LOOP: &str = "Perl_runops_standard";

fn perls() -> impl Iterator<Item = Subject> {
    subjects("perl", "pl")
}

/// The last function of the path has samples, and all of them came along the path.
#[track_caller]
fn assert_only_path(folded: &Folded, path: &[&str]) {
    let all = folded.through(&path[path.len() - 1..]);
    assert!(all > 0 && folded.through(path) == all, "{path:?} in\n{folded}");
}

#[test]
fn the_chain_shows_with_its_source() {
    in_parallel();
    for perl in perls() {
        perl.check_chain("(main)", CHAIN);
        let annotated = perl.scratch.tickscope("annotate main::inner").succeeds().stdout;
        assert!(annotated.contains("$x = (($x * 33 + 12345)"), "{annotated}");
    }
}

#[test]
fn callers_have_their_true_times_and_the_hottest_line_is_the_true_one() {
    for perl in perls() {
        perl.check_split(
            "main::work",
            &[
                ("by_method", &["main::by_method", "Shape::area"]),
                ("by_exception", &["main::by_exception", "main::failing"]),
                ("by_callback", &["main::by_callback", RUN_LOOP, "main::matching"]),
                ("by_goto", &["main::by_goto", "main::landing"]),
            ],
        );
    }
}

#[test]
fn a_call_has_its_own_line_where_perl_notes_another() {
    in_parallel();
    for perl in perls() {
        perl.record_case("", "lines").succeeds();
        let version = perl.scratch.versions("main::branches").remove(0);
        let mut lines = version["lines"].as_array().unwrap().clone();
        lines.sort_by_key(|line| std::cmp::Reverse(number(&line["call_ticks"])));
        let mut busiest = Vec::from_iter(lines.iter().take(3).map(|line| number(&line["line"])));
        busiest.sort_unstable();
        assert_eq!(
            busiest,
            ["nested", "alternative", "condition"].map(|word| perl.line_marked(word)),
            "{version}"
        );
    }
}

#[test]
fn freed_code_keeps_its_name_file_and_line_though_the_process_is_killed() {
    for perl in perls() {
        assert_eq!(perl.check_freed_code().status, 128 + libc::SIGKILL);
        perl.check_freed_calls(2, |serial| format!("made_{serial}.pl"));
    }
}

#[test]
fn a_sub_that_differs_from_the_last_at_its_address_only_in_name_has_its_own() {
    in_parallel();
    for perl in perls() {
        let threads = perl.scratch.command(&perl.interpreter).arg("-V:useithreads").succeeds().stdout;
        for (case, prefix) in [("renamed", "renamed"), ("compiled_in_threads", "threaded")] {
            if case == "compiled_in_threads" && !threads.contains("define") {
                continue;
            }
            perl.record_case("", case).succeeds();
            let folded = perl.scratch.folded("");
            for side in ["east", "west"] {
                assert_only_path(&folded, &[&format!("main::{prefix}_{side}"), &format!("main::{side}")]);
            }
        }
    }
}

#[test]
fn allocations_have_perl_s_frames() {
    in_parallel();
    for perl in perls() {
        perl.check_allocations(&["(main)", "main::allocating", "main::allocate"]);
    }
}

#[test]
fn stacks_stay_sound_through_loading_forks_thread_exits_and_shutdown() {
    for perl in perls() {
        perl.check_stress(&[
            ("main::matching", "main::by_callback"),
            ("main::failing", "main::by_exception"),
            ("main::by_exception", "main::in_thread"),
            ("(require Man.pm)", "main::stress"),
            ("Guard::DESTROY", "perl_destruct"),
        ]);
    }
}

#[test]
fn frames_are_in_their_true_order_wherever_c_enters_perl() {
    in_parallel();
    for perl in perls() {
        perl.record_case("--rate 5000", "through_c").succeeds();
        let folded = perl.scratch.folded("");
        assert_few_gaps(&folded);
        for path in [
            &["Perl_sortsv_flags", RUN_LOOP, "main::comparing"][..],
            &["Perl_mg_get", "Perl_call_sv", RUN_LOOP, "Shape::FETCH"],
            &["Perl_amagic_call", RUN_LOOP, "Shape::add"],
            &["Perl_regexec_flags", RUN_LOOP, "main::in_pattern"],
            &["Perl_despatch_signals", "Perl_call_sv", RUN_LOOP, "main::handler"],
            &["(eval)", "Perl_call_list", "Perl_call_sv", RUN_LOOP, "main::BEGIN@1", "main::in_begin"],
            &[RUN_LOOP, "Perl_croak_sv", "Perl_call_sv", RUN_LOOP, "Guard::DESTROY"],
            &["Shape::größe"],
            &["lexical"],
        ] {
            assert_only_path(&folded, &[&["perl_run", RUN_LOOP, "(main)", "main::entering"], path].concat());
        }
    }
}

#[test]
fn a_perl_that_a_host_embeds_is_read() {
    in_parallel();
    let Some(mut perl) = perls().next() else { return };
    let (Some(own), Some(_)) = (tool("perl"), library("libperl.so", "libperl-dev")) else { return };
    let flags =
        perl.scratch.command(own).args(["-MExtUtils::Embed", "-e", "ccopts; ldopts"]).succeeds().stdout;
    let source = program("interpreters/perl_host.c");
    perl.scratch
        .command("cc")
        .args(["-Wall", "-Werror", "-ohost"])
        .arg(source)
        .args(flags.split_whitespace())
        .succeeds();
    perl.interpreter = perl.scratch.path("host");
    perl.record("", "chain.pl").succeeds();
    let folded = perl.scratch.folded("");
    assert_few_gaps(&folded);
    assert_only_path(&folded, &[&["serve", "Perl_call_sv", RUN_LOOP], &CHAIN[..]].concat());
    folded.assert_share(folded.through(&CHAIN), 0.7);
    assert_eq!(folded.through(&["(main)", CHAIN[0]]), 0, "{folded}");
}

#[test]
fn a_script_that_changes_folder_at_once_keeps_its_own_source() {
    in_parallel();
    let Some(perl) = subjects("perl", "pl").next() else { return };
    std::fs::create_dir(perl.scratch.path("other")).unwrap();
    perl.scratch.write("other/moving.pl", "");
    perl.scratch.write("moving.pl", "chdir 'other'; sub spin { my $x = 0; $x += $_ for 1 .. 1e7 } spin()");
    perl.record("", "moving.pl").succeeds();
    assert_eq!(
        perl.scratch.versions("main::spin")[0]["file"],
        perl.scratch.path("moving.pl").to_str().unwrap()
    );
}
