//! The C library in static programs that use musl.

use tickscope_testkit::{Run, assert_near};

use crate::port::Port;

const STATIC: &str = "-static lib/libtickscope.a lib/libunwind.a -Wl,--gc-sections";

fn built(source: &str) -> Port {
    let port = Port::new("x86_64-unknown-linux-musl", "musl-", "env".into(), "");
    port.build(source, STATIC);
    port.alone()
}

#[test]
fn guest_frames_are_in_whole_stacks_on_every_thread() {
    let port = built("runtime.c");
    let (on_thread, on_main) =
        (["on_thread", "call", "script"], ["main", "dispatch", "run_call", "script", "builtin"]);
    for (case, clock, truth, path) in [
        ("threads", "cpu", "on_thread", &on_thread[..]),
        // This unoptimised collector takes longer to index the program for its sleepers than the thread lives.
        ("registered-threads", "wall", "on_thread", &on_thread),
        ("helpers", "cpu", "builtin", &on_main),
    ] {
        let variables = [("TICKSCOPE_DIR", case), ("TICKSCOPE_CLOCK", clock)];
        let ran = port.command(&format!("runtime {case}")).envs(variables).succeeds();
        let file = std::fs::read_dir(port.scratch.path(case)).unwrap().next().unwrap().unwrap().path();
        let folded = port.scratch.folded(&format!("{} --metric cpu", file.display()));
        assert_near(case, folded.directly(path), ran.truth(truth), 0.1);
        assert_eq!(folded.through(&["[incomplete]", path[0]]), 0, "{folded}");
    }
}

#[test]
fn managed_heaps_are_true() {
    built("objects.c").assert_managed_heaps_true(STATIC);
}

#[test]
fn sessions_start_and_stop_at_any_time_and_survive_forks() {
    let port = built("hosting.c");
    for case in ["manners", "churn", "forks"] {
        port.run(&format!("hosting {case}"));
    }
}
