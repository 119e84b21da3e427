//! Programs behave the same when they are profiled, and leave a profile.
//!
//! Each case runs under one of the agent's setups and one of the library's, in turn. `ALL_SETUPS=1` runs them all.

use std::process::Command;

use tickscope_testkit::{Run, Sandbox, Scratch, tool};

use crate::linked;

#[derive(Clone, Copy, Debug)]
struct Setup {
    by_library: bool,
    rate: u32,
    heap: bool,
    perf: bool,
    keeps_user: bool,
}

impl Setup {
    /// Neighbours differ in several ways.
    fn numbered(number: usize, by_library: bool) -> Self {
        let bit = |index: usize| (number * 11) >> index & 1 == 0;
        Self {
            by_library,
            rate: if bit(0) { 10_000 } else { 1000 },
            perf: bit(1),
            keeps_user: bit(2),
            heap: bit(3) && !by_library,
        }
    }

    fn command(self, scratch: &Scratch, words: &[&str]) -> Command {
        let Self { rate, heap, .. } = self;
        let mut command = match self.by_library {
            true => scratch.command(words[0]),
            false => scratch.tickscope(&format!(
                "record -q --rate {rate} {} -- {}",
                if heap { "--heap=64K" } else { "" },
                words[0]
            )),
        };
        if self.by_library {
            command.env("LD_PRELOAD", scratch.path("starter.so")).env("RATE", rate.to_string());
        }
        if !self.perf {
            command.refusing(&[libc::SYS_perf_event_open]);
        }
        if !self.keeps_user {
            command.unprivileged();
        }
        command.args(&words[1..]);
        command
    }
}

fn prepared(source: &str) -> Scratch {
    let scratch = linked("starter.c", "-shared -fPIC -o starter.so -Llib -ltickscope -Wl,-rpath,$ORIGIN");
    // Another user may not be able to read the build folder.
    scratch.shell_words("cp lib/libtickscope.so .");
    scratch.build(source, "-Wl,-z,now");
    scratch
}

/// Each case spends at least so long in that function. Those before the `|` also suit the library.
#[track_caller]
fn check(scratch: &Scratch, program: &str, cases: &str, function: &str, least_ms: u64) {
    let (for_both, for_agent) = cases.split_once('|').unwrap();
    let cases = [(for_both, true), (for_agent, false)]
        .into_iter()
        .flat_map(|(list, suits)| list.split_whitespace().map(move |case| (case, suits)));
    let mut faults = Vec::new();
    for (turn, (case, suits_library)) in cases.enumerate() {
        let words = Vec::from_iter([program].into_iter().chain(case.split(',')));
        let plain = scratch.command(program).args(&words[1..]).run();
        assert!(![2, 99].contains(&plain.status), "{case}: {plain:?}");
        let counts = if std::env::var_os("ALL_SETUPS").is_some() { [16, 8] } else { [1, 1] };
        let by_agent = (0..counts[0]).map(|step| Setup::numbered(turn + step, false));
        let by_library =
            (0..counts[1]).map(|step| Setup::numbered(turn + step, true)).filter(|_| suits_library);
        for setup in by_agent.chain(by_library) {
            let _ = std::fs::remove_file(scratch.path("tickscope.tks"));
            let profiled = setup.command(scratch, &words).run();
            if profiled.behaviour() != plain.behaviour() {
                faults.push(format!("{case} under {setup:?}\n  {plain:?}\n  {profiled:?}"));
                continue;
            }
            // How true the amounts are is tested with the processors to spare.
            let found_ms = scratch.folded("--metric cpu").through(&[function]) / 1_000_000;
            if found_ms < least_ms {
                faults.push(format!("{case} under {setup:?}: {function} has {found_ms} ms"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn awkward_programs() {
    let Some(_) = tool("c++") else { return };
    let cases = "exceptions loader blocking-calls bad-frame-pointer fibers deep-recursion thread-churn \
        | fork-and-exec closed-descriptors underscore-exit killed";
    check(&prepared("awkward.cc"), "./awkward", cases, "hot", 200);
}

#[test]
fn programs_with_their_own_uses_for_our_signal() {
    let cases = "| mask-in-handler no-restart suspend wait cancel small-stacks inherit pending pending-across-exec \
        other-threads no-merging masked-waits woken-waits vfork jumps old-calls signal-file";
    check(&prepared("signals.c"), "./signals", cases, "work", 150);
}

#[test]
fn hazardous_programs() {
    let scratch = prepared("hazards.c");
    scratch.build(
        "hazards.c",
        "-DLIBRARY -shared -fPIC -o libhazards.so -Wl,--enable-new-dtags,-rpath,$ORIGIN/sub",
    );
    scratch.shell_words("mkdir sub");
    scratch.shell_words("cp libhazards.so sub/libneighbour.so");
    let cases = "thread-storage run-path fault-handler thread-endings fork-storm large-fork error-number main-exits \
        own-signal own-timer | full-stacks exec-chain alone exhausted cleared-environment dropped-privileges mild-sandbox \
        killing-sandbox sandboxed-children sandboxed-launches strict-sandbox";
    check(&scratch, "./hazards", cases, "work", 120);
    let said = scratch.tickscope("report").succeeds().stdout;
    assert!(said.contains("1 process installed a seccomp filter"), "{said}");
}
