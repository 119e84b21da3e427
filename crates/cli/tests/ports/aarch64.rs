//! aarch64 Linux, under qemu.

use tickscope_testkit::{Ran, Run, assert_near};

use crate::port::{PORTS, Port};

const SHARED: &str = "-Llib -ltickscope -Wl,-rpath,$ORIGIN/lib";

fn built(source: &str, flags: &str) -> Port {
    let emulator = format!("{PORTS}/qemu/bin/qemu-execve-aarch64");
    let port = Port::new("aarch64-unknown-linux-gnu", "aarch64-linux-gnu-", emulator, "");
    port.build(source, flags);
    port
}

fn record(port: &Port, words: &str) -> Ran {
    let mut ran = port.command(&format!("lib/tickscope record -q {words}")).run();
    // The host's loader says this as it starts qemu with the agent in `LD_PRELOAD`.
    ran.stderr = ran.stderr.split_inclusive('\n').filter(|line| !line.starts_with("ERROR: ld.so")).collect();
    ran
}

#[test]
fn the_stack_is_exact_at_every_instruction() {
    for (flags, shapes) in [
        ("", ""),
        ("-O0 -mbranch-protection=standard", ""),
        ("-mbranch-protection=pac-ret+leaf", ""),
        ("-fomit-frame-pointer", "plain-shapes"),
    ] {
        let port = built("stepping.c", &format!("{SHARED} {flags}"));
        // glibc's tables are wrong for three instructions of its lazy binding.
        Port::assert_exact_at_every_instruction(
            &port.command(&format!("stepping {shapes}")).env("LD_BIND_NOW", "1").succeeds(),
        );
    }
}

#[test]
fn the_split_is_true_by_either_engine_and_annotates_on_both_architectures() {
    let port = built("split.c", "-mbranch-protection=standard");
    let port = port.alone();
    for engine in ["interrupter", "auto"] {
        port.assert_split_true(&record(&port, &format!("--engine {engine} -- ./split 1 3")), 0.07);
    }
    port.scratch.share();
    port.assert_annotated_as_objdump_has_it("");
    port.assert_read_alike("burn");
    port.assert_reads_the_hosts_recordings();
}

/// The kernel shows the emulator's registers for a sleeper, so its stack cannot be checked here.
#[test]
fn wall_time_disturbs_no_sleep() {
    let port = built("waiting.c", "").alone();
    let (ran, folded) = (record(&port, "--clock wall -- ./waiting"), port.scratch.folded("--metric cpu"));
    assert_eq!(ran.truth("interruptions"), 0);
    assert_near("working", folded.through(&["working"]), ran.truth("working"), 0.1);
}

#[test]
fn awkward_frames_are_walked_to_the_root() {
    let port = built("frames.c", "-mbranch-protection=standard").alone();
    assert_eq!(record(&port, "-- ./frames awkward").status, 0);
    let folded = port.scratch.folded("");
    for path in [
        "realigned leaf",
        "on_other_stack signalled in_handler leaf",
        "in_vdso",
        "through_plt",
        "ends_with_call never_returns",
    ] {
        folded.assert_share(
            folded.through(&Vec::from_iter(["_start", "main"].into_iter().chain(path.split(' ')))),
            0.07,
        );
    }
    assert_eq!(record(&port, "-- ./frames scalable").status, 0);
    let folded = port.scratch.folded("");
    assert!(
        folded.through(&["scalable"]) > 0
            && folded.through(&["scalable"]) == folded.directly(&["main", "scalable"]),
        "{folded}"
    );
    assert_eq!(record(&port, "-- ./frames garbage").status, 0);
    let folded = port.scratch.folded("");
    folded.assert_share(folded.through(&["[incomplete]", "with_frame_pointer"]), 0.9);
}

#[test]
fn a_runtime_is_all_there_in_its_own_session_and_under_record() {
    let port = built("embedding.c", "lib/libtickscope.a -ldl -lm").alone();
    let ran = record(&port, "-- ./embedding own-session");
    for file in ["own.tks", "tickscope.tks"] {
        port.assert_runtime_is_all_there(file, &ran, 0.15);
    }
    assert_eq!(port.scratch.versions("early")[0]["instructions"][2]["text"], "subs x0, x0, #0x1");
}

#[test]
fn allocations_are_true() {
    let port = built("heap.c", "");
    for (case, sites) in [("forms", 12), ("lifetimes", 4)] {
        assert_eq!(
            port.scratch.assert_heap_exact(&record(&port, &format!("--heap=1 -- ./heap {case}"))),
            sites
        );
    }
    port.build("operators.cc", "-std=c++17");
    assert_eq!(port.scratch.assert_heap_exact(&record(&port, "--heap=1 -- ./operators")), 12);
    port.assert_managed_heaps_true(SHARED);
}

#[test]
fn programs_behave_as_they_do_unprofiled() {
    // The cases that run other programs fail under qemu even when they are not profiled.
    let mut faults = Vec::new();
    for (source, path, cases) in [
        ("awkward.cc", "hot", "exceptions loader blocking-calls bad-frame-pointer fibers killed"),
        ("signals.c", "work", "mask-in-handler suspend cancel small-stacks jumps"),
        ("hazards.c", "work", "fault-handler thread-endings error-number own-signal"),
    ] {
        let (port, program) = (built(source, "-Wl,-rpath,$ORIGIN"), source.split('.').next().unwrap());
        // The cross compiler's libraries lack the one that `loader` loads.
        port.build("plugin.c", "-shared -fPIC -DNAME=crc32 -o libz.so.1");
        for case in cases.split(' ') {
            let plain = port.command(&format!("{program} {case}")).run();
            let profiled = record(&port, &format!("--heap=64K -- ./{program} {case}"));
            let ms = port.scratch.folded("--metric cpu").through(&[path]) / 1_000_000;
            if [2, 99, 134].contains(&plain.status) || profiled.behaviour() != plain.behaviour() || ms < 100 {
                faults.push(format!("{case} has {ms} ms:\n{plain:?}\n{profiled:?}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
