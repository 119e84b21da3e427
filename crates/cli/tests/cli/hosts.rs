//! A process that cannot host the agent runs as it would alone. It is sampled from outside, or else named.

use serde_json::json;
use tickscope_testkit::{Run, Sandbox, Scratch, copies, in_parallel, needs_cc_flags, needs_perf, skip, tool};

use crate::faults::{as_alone, built_by_go};
use crate::{built, number};

/// How portable.c and bare_i386.c end.
const STATUS: i32 = 7;

/// portable.c works for 100 ms.
#[track_caller]
fn assert_sampled(scratch: &Scratch) {
    let folded = scratch.folded("");
    assert!(folded.through(&["work"]) > 50_000_000, "{folded}");
}

#[track_caller]
fn assert_named(scratch: &Scratch, summary: &str, name: &str, why: &str) {
    assert!(summary.contains(&format!("Not sampled: {name}. ")), "{summary}");
    assert_eq!(scratch.quality()["unsampled_programs"], json!([{"name": name, "why": why, "runs": 1}]));
}

/// Only a parent that hosts the agent has to be told from the program, and that takes some milliseconds.
#[track_caller]
fn assert_from_outside(scratch: &Scratch, function: &str) {
    let (folded, quality) = (scratch.folded(""), scratch.quality());
    assert!(folded.through(&[function]) > 20_000_000, "{folded}\n{quality}");
    assert_eq!(quality["unsampled_programs"], json!([]));
}

/// `check` is given the notes of each recording.
///
/// Starts it from `record`, from a sampled shell, and from a static program, which passes the preload on unseen.
#[track_caller]
fn assert_untouched(scratch: &Scratch, name: &str, status: i32, check: impl Fn(&str)) {
    let Some(()) = needs_perf().and_then(|()| needs_cc_flags("-static")) else { return };
    scratch.build("portable.c", "-static -o parent");
    let path = format!("./{name}");
    for options in ["", "--heap"] {
        for command in [&[&*path][..], &["sh", "-c", "$0; exit $?", &path]] {
            check(&as_alone(scratch, options, command, status).stderr);
        }
        as_alone(scratch, options, &["./parent", &path], status);
    }
}

#[test]
fn a_program_whose_sanitizer_takes_over_is_sampled_from_outside() {
    let Some(()) = needs_perf() else { return };
    let scratch = crate::scratch();
    for flags in ["-fsanitize=thread", "-fsanitize=thread -static-libtsan", "-fsanitize=leak"] {
        let Some(()) = needs_cc_flags(flags) else { continue };
        scratch.build("portable.c", flags);
        for options in ["", "--heap"] {
            let ran = as_alone(&scratch, options, &["./portable"], STATUS);
            assert_from_outside(&scratch, "work");
            assert_eq!(
                ran.stderr.contains("`malloc` and `mmap` were not seen"),
                options == "--heap",
                "{ran:?}"
            );
        }
    }
}

#[test]
fn programs_with_the_address_and_undefined_behaviour_sanitizers_are_sampled() {
    let scratch = crate::scratch();
    for flags in ["-fsanitize=address", "-fsanitize=undefined"] {
        let Some(()) = needs_cc_flags(flags) else { continue };
        scratch.build("portable.c", flags);
        for options in ["", "--heap"] {
            as_alone(&scratch, options, &["./portable"], STATUS);
            assert_sampled(&scratch);
            assert_eq!(scratch.quality()["unsampled_programs"], json!([]), "{flags} {options}");
        }
        assert!(scratch.folded("--metric alloc-bytes").through(&["work"]) > 10 << 20, "{flags}");
    }
}

#[test]
fn a_musl_program_is_sampled_from_outside() {
    let Some(compiler) = tool("musl-gcc") else { return };
    let scratch = crate::scratch();
    scratch.build_by(compiler.to_str().unwrap(), "portable.c", "");
    assert_untouched(&scratch, "portable", STATUS, |_| assert_from_outside(&scratch, "work"));
}

#[test]
fn a_static_program_is_sampled_from_outside() {
    let Some(()) = needs_cc_flags("-static-pie") else { return };
    let scratch = crate::scratch();
    scratch.build("portable.c", "-static-pie");
    // On a busy machine, a tenth of a second can pass before the sampler has started.
    let scratch = scratch.alone();
    assert_untouched(&scratch, "portable", STATUS, |_| assert_from_outside(&scratch, "work"));
}

#[test]
fn a_go_program_with_a_loader_and_no_libc_is_sampled_from_outside() {
    let Some(scratch) = built_by_go("-buildmode=pie", false) else { return };
    assert_untouched(&scratch, "preempted", 0, |_| assert_from_outside(&scratch, "main.spin"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_runs_untouched() {
    in_parallel();
    let scratch = crate::scratch();
    scratch.build("bare_i386.c", "-m32 -nostdlib -static");
    if !scratch.command("./bare_i386").output().is_ok_and(|output| output.status.code() == Some(STATUS)) {
        return skip("this kernel runs no 32-bit programs", "it needs CONFIG_IA32_EMULATION").unwrap_or(());
    }
    assert_untouched(&scratch, "bare_i386", STATUS, |notes| {
        assert_named(&scratch, notes, "bare_i386", "other-processor")
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn on_glibc_2_28_a_program_is_sampled_if_it_links_what_the_agent_needs() {
    let remedy = "link it into TEST_TOOLS from conda-forge's sysroot_linux-64=2.28";
    let loader = copies("ld-2.28.so").into_iter().next();
    let Some(loader) = loader.or_else(|| skip("ld-2.28.so is not installed", remedy)) else { return };
    let (scratch, loader) = (crate::scratch(), loader.canonicalize().unwrap());
    std::os::unix::fs::symlink(loader.ancestors().nth(2).unwrap(), scratch.path("old")).unwrap();
    let flags = "--sysroot=old -Bold/usr/lib64 -Lold/lib64 \
                 -Wl,--dynamic-linker=old/lib64/ld-2.28.so,--disable-new-dtags,-rpath=old/lib64";
    scratch.build("portable.c", flags);
    assert_untouched(&scratch, "portable", STATUS, |_| assert_from_outside(&scratch, "work"));

    scratch.build("portable.c", &format!("{flags} -Wl,--no-as-needed -ldl"));
    for options in ["", "--heap"] {
        as_alone(&scratch, options, &["./portable"], STATUS);
        assert_sampled(&scratch);
    }
}

#[test]
fn the_child_of_a_static_program_is_sampled() {
    let Some(()) = needs_perf().and_then(|()| needs_cc_flags("-static")) else { return };
    let scratch = built("portable.c");
    scratch.build("portable.c", "-static -o parent");
    for command in [&["./parent", "./portable"][..], &["env", "./parent", "./portable"]] {
        as_alone(&scratch, "", command, STATUS);
        // Neither engine counts the time of the other's program.
        let weight = scratch.folded("").through(&["work"]);
        assert!((120_000_000..240_000_000).contains(&weight), "{}", scratch.folded(""));
    }
}

#[test]
fn an_inherited_filter_that_kills_for_our_calls_kills_nothing() {
    let scratch = built("portable.c");
    let plain = scratch.command("./portable").run();
    let record = |call| {
        let ran = scratch.tickscope("record --quiet -- ./portable").killed_by(&[call]).run();
        assert_eq!(ran.behaviour(), plain.behaviour(), "system call {call}: {ran:?}");
        ran
    };
    record(libc::SYS_perf_event_open);
    assert_sampled(&scratch);
    assert_eq!(scratch.quality()["engine"], "cpu-timer");

    record(libc::SYS_process_vm_readv);
    assert_sampled(&scratch);

    record(libc::SYS_timer_create);
    assert_from_outside(&scratch, "work");
}

#[test]
fn a_static_program_is_named_where_it_cannot_be_sampled_from_outside() {
    in_parallel();
    let Some(()) = needs_cc_flags("-static") else { return };
    let scratch = crate::scratch();
    scratch.build("portable.c", "-static");
    let calls = [libc::SYS_perf_event_open, libc::SYS_ptrace];
    let ran = scratch.tickscope("record -- ./portable").refusing(&calls).run();
    assert!(ran.status == STATUS && ran.stderr.contains("a seccomp filter refuses ptrace"), "{ran:?}");
    assert_named(&scratch, &ran.stderr, "portable", "static");
    assert_eq!(number(&scratch.quality()["samples"]), 0);
}

#[test]
fn a_process_in_its_own_network_namespace_is_sampled() {
    let scratch = built("portable.c");
    if !scratch.command("unshare").args(["-rn", "true"]).output().is_ok_and(|output| output.status.success())
    {
        return skip("`unshare -rn` fails", "allow user namespaces").unwrap_or(());
    }
    as_alone(&scratch, "", &["unshare", "-rn", "./portable"], STATUS);
    assert_sampled(&scratch);
}
