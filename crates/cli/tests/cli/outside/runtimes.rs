//! The runtimes' readers, over another process's memory.

use serde_json::Value;
use tickscope_testkit::{Run, needs_perf, tool, wait_until};

use super::running::{Attached, Running};
use crate::interpreters::checks::subjects;

const CHAIN: [&str; 3] = ["outer", "middle", "inner"];

/// Attaches to `chain.*` with and without perf, and dumps it.
#[track_caller]
fn check_attached(name: &'static str, ending: &'static str, chain: [&str; 3]) {
    let Some(()) = needs_perf() else { return };
    let Some(subject) = subjects(name, ending).last() else { return };
    let scratch = &subject.scratch;
    let (mut script, mut command) = (format!("chain.{ending}"), scratch.command(&subject.interpreter));
    // Java 8 cannot run a source file.
    if ending == "java" {
        let Some(javac) = tool("javac") else { return };
        scratch.command(javac).args(["-source", "8", "-target", "8", "-nowarn", &script]).succeeds();
        script = "Chain".into();
        // Without this, code that was compiled before we attach has no inlined leaves.
        command.args(["-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints"]);
    }
    let running = Running::start(command.args([&script, "100"]));
    wait_until("a dump has the chain", || {
        let ran = scratch.tickscope(&format!("dump --json --pid {}", running.pid())).succeeds();
        let dump: Value = serde_json::from_str(&ran.stdout).unwrap();
        dump["processes"][0]["groups"].as_array().unwrap().iter().any(|group| {
            let names = group["frames"].as_array().unwrap().iter().rev().map(|frame| &frame["name"]);
            names.filter(|name| chain.iter().any(|link| name == link)).eq(chain.iter())
        })
    });
    for allowed in super::running::Allowed::for_stops() {
        let mut command = scratch.tickscope(&format!("record --duration 0.3 --pid {}", running.pid()));
        Attached::start(allowed.restrict(&mut command)).wait();
        // Samples are counted, because one that follows a stall can weigh a third of so brief a recording.
        let counted = scratch.folded("--metric samples");
        counted.assert_share(counted.through(&chain), 0.8);
        let folded = scratch.folded("");
        // Root also samples interrupts, by a copy, in which LuaJIT's traces cannot be walked.
        let is_excused =
            |stack: &[String]| name == "luajit" && stack.iter().any(|frame| frame.starts_with("asm_"));
        let whole = folded.weight_where(|stack| stack[0] != "[incomplete]" || is_excused(stack));
        folded.assert_share(whole, 0.99);
    }
}

#[test]
fn python() {
    check_attached("python3", "py", CHAIN);
}

#[test]
fn kernel_time_that_lacks_a_script_s_frames_is_owned_up_to() {
    let Some(()) = crate::needs_kernel_frames() else { return };
    let Some(subject) = subjects("python3", "py").last() else { return };
    let scratch = &subject.scratch;
    let script = "import os\ndef draw():\n while True: os.urandom(1 << 20)\ndraw()";
    let running = Running::start(scratch.command(&subject.interpreter).args(["-c", script]));
    wait_until("the script runs", || {
        scratch.tickscope(&format!("dump --pid {}", running.pid())).succeeds().stdout.contains("draw")
    });
    let ran = scratch.tickscope(&format!("record --duration 0.5 --pid {}", running.pid())).succeeds();
    assert!(ran.stderr.contains("of the CPU time has only native callers"), "{}", ran.stderr);
    let folded = scratch.folded("");
    let unseen_ns = crate::number(&scratch.report("")["quality"]["counters"]["guests_unseen_ns"]);
    assert_eq!(unseen_ns, folded.total() - folded.through(&["draw"]));
}

#[test]
fn ruby() {
    check_attached("ruby", "rb", ["Object#outer", "Object#middle", "Object#inner"]);
}

#[test]
fn php() {
    check_attached("php", "php", CHAIN);
}

#[test]
fn perl() {
    check_attached("perl", "pl", ["main::outer", "main::middle", "main::inner"]);
}

#[test]
fn lua() {
    check_attached("lua", "lua", CHAIN);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn luajit() {
    check_attached("luajit", "lua", CHAIN);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn node() {
    check_attached("node", "js", CHAIN);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn java() {
    check_attached("java", "java", ["Chain.outer", "Chain.middle", "Chain.inner"]);
}
