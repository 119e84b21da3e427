//! What is said of a process that cannot be sampled from outside.

use tickscope_testkit::{Run, Sandbox, in_parallel, needs_perf};

use super::running::{Allowed, Attached, Running};
use crate::built;

#[test]
fn a_wrong_id_is_named_and_costs_no_earlier_recording() {
    in_parallel();
    let scratch = built("attached.c");
    scratch.write("tickscope.tks", "earlier");
    let mut running = Running::attached(&scratch);
    running.tell("stuck");
    let pid = running.pid().to_string();
    let thread = running.statuses("Pid:").into_iter().find(|tid| *tid != pid).unwrap();
    let mut zombie = scratch.command("true").spawn().unwrap();
    tickscope_testkit::wait_until("it has ended", || {
        std::fs::read_to_string(format!("/proc/{}/stat", zombie.id())).unwrap().contains(") Z ")
    });
    for command in ["record", "dump"] {
        let run = |id: &str| scratch.tickscope(command).args(["--pid", id]).run();
        run("4194305").refused(1, "there is no process 4194305");
        run(&thread).refused(1, &format!("is a thread of process {pid}; give --pid {pid}"));
        run(&zombie.id().to_string()).refused(1, "has ended");
        run("12 34").refused(2, "give one id");
        run("").refused(2, "the id is empty");
        run("nginx").refused(2, "give a process's id");
    }
    zombie.wait().unwrap();
    assert_eq!(scratch.read("tickscope.tks"), b"earlier");
}

#[test]
fn where_both_ways_are_refused_one_line_says_why() {
    in_parallel();
    let scratch = built("attached.c");
    let running = Running::attached(&scratch);
    let calls = [libc::SYS_perf_event_open, libc::SYS_ptrace, libc::SYS_process_vm_readv];
    for command in ["record", "dump"] {
        let ran = scratch
            .tickscope(&format!("{command} --pid {}", running.pid()))
            .unprivileged()
            .refusing(&calls)
            .run();
        ran.refused(1, "a seccomp filter refuses perf_event_open");
        ran.refused(1, "`--cap-add SYS_PTRACE`");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn another_tracer_is_named() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c");
    let running = Running::attached(&scratch);
    let first = Attached::to(&running, &scratch, Allowed::OnlyPtrace, "-o first.tks");
    let second = Allowed::OnlyPtrace.tickscope(&scratch, &format!("record --pid {}", running.pid())).run();
    second.refused(1, "a debugger perhaps, is tracing it; detach that first");
    first.stop();
}

#[test]
fn another_users_process_is_named() {
    in_parallel();
    // SAFETY: it takes no argument.
    if unsafe { libc::geteuid() } != 0 {
        return tickscope_testkit::skip("only root can start a process as another user", "run it as root")
            .unwrap_or(());
    }
    let scratch = built("attached.c");
    let running = Running::start(&mut scratch.command("./attached"));
    let ran = Allowed::Both.tickscope(&scratch, &format!("record --pid {}", running.pid())).run();
    ran.refused(1, "it belongs to user 0; run tickscope as that user, or with sudo");
}
