//! A process cannot tell that it is sampled from outside, and is left as it was however we end.

use std::time::Duration;

use tickscope_testkit::{Run, needs_cc_flags, needs_perf, signal, wait_until};

use super::running::{Allowed, Attached, Running};
use crate::built;

const UNHARMED: &str = "0 failures, 0 signals lost\n";

fn sampler_of(attached: &Attached) -> u32 {
    let pid = attached.child.id();
    std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().parse().unwrap()
}

#[test]
fn no_call_fails_or_is_cut_short_and_no_signal_is_lost() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c");
    for &allowed in Allowed::for_stops() {
        let mut running = Running::attached(&scratch);
        running.tell("sensitive");
        Attached::to(&running, &scratch, allowed, "--rate 10000 --duration 1.5").wait();
        wait_until("it is let go", || !running.is_traced());
        assert_eq!(running.finish(), UNHARMED, "{allowed:?}");
        let folded = scratch.folded("");
        for work in ["taking_signals", "polling", "writing", "checking"] {
            assert!(folded.through(&["deeply", work]) > 0, "{allowed:?} {work}: {folded}");
        }
    }
}

#[test]
fn a_broken_pipe_a_wait_for_any_signal_and_an_exec_go_as_they_would() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c");
    for &allowed in Allowed::for_stops() {
        let mut running = Running::attached(&scratch);
        let attached = Attached::to(&running, &scratch, allowed, "");
        running.tell("odd");
        running.tell("exec");
        assert_eq!(running.finish(), UNHARMED, "{allowed:?}");
        attached.wait();
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_program_that_traces_itself_at_exit_is_never_traced() {
    let Some(()) = needs_perf().and_then(|()| needs_cc_flags("-fsanitize=leak")) else { return };
    let scratch = crate::scratch();
    scratch.build("attached.c", "-fsanitize=leak");
    let mut running = Running::attached(&scratch);
    let words = format!("record --pid {}", running.pid());
    Allowed::OnlyPtrace.tickscope(&scratch, &words).run().refused(1, "LeakSanitizer");
    let attached = Attached::to(&running, &scratch, Allowed::Both, "");
    running.tell("deep");
    assert_eq!(running.finish(), UNHARMED);
    attached.wait();
}

#[test]
fn killing_the_command_at_any_moment_does_no_harm() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c");
    let mut running = Running::attached(&scratch);
    running.tell("sensitive");
    for (turn, &allowed) in (0..16).zip(Allowed::for_stops().iter().cycle()) {
        let mut command =
            allowed.tickscope(&scratch, &format!("record -q --rate 10000 --pid {}", running.pid()));
        let mut child = command.spawn().unwrap();
        std::thread::sleep(Duration::from_micros(turn * turn * 613));
        child.kill().unwrap();
        child.wait().unwrap();
        wait_until("it is let go", || !running.is_traced());
    }
    assert_eq!(running.finish(), UNHARMED);
}

#[test]
fn killing_the_sampler_too_leaves_no_thread_stopped() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c");
    let mut running = Running::attached(&scratch);
    for (turn, &allowed) in (0..4).zip(Allowed::for_stops().iter().cycle()) {
        let attached = Attached::to(&running, &scratch, allowed, "--rate 10000");
        let sampler = sampler_of(&attached);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_micros(50_000 + turn * 7919));
                signal(sampler, libc::SIGKILL);
            });
            running.tell("deep");
        });
        assert!(attached.wait().contains("has ended early"));
        assert!(!running.is_traced());
    }
    assert_eq!(running.finish(), UNHARMED);
}

#[test]
fn a_process_can_be_stopped_and_continued_meanwhile() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c");
    for &allowed in Allowed::for_stops() {
        let mut running = Running::attached(&scratch);
        let attached = Attached::to(&running, &scratch, allowed, "");
        running.tell("deep");
        assert!(running.is_traced());
        let is_stopped =
            |running: &Running| running.statuses("State:").iter().all(|state| state.contains("stop"));
        signal(running.pid(), libc::SIGSTOP);
        wait_until("it has stopped", || is_stopped(&running));
        signal(running.pid(), libc::SIGCONT);
        running.tell("");
        // A stop that outlasts the recording is the user's, and stays.
        signal(running.pid(), libc::SIGSTOP);
        wait_until("it has stopped", || is_stopped(&running));
        attached.stop();
        wait_until("it is let go", || running.statuses("State:") == ["T (stopped)"]);
        signal(running.pid(), libc::SIGCONT);
        assert_eq!(running.finish(), UNHARMED);
    }
}
