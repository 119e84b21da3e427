//! Who waits for each kind of lock, and who holds it meanwhile.

use serde_json::{Value, json};
use tickscope_testkit::{
    Client, Pprof, Ran, Run, Sandbox, Scratch, assert_near, needs_perf, program, skip, tool,
};

use super::{command_for, dump_of, with_goroutines, with_script};
use crate::built;
use crate::interpreters::checks::versions;
use crate::outside::running::{Allowed, Attached, Running};

/// Checks the time at `waiter`, that at `holder` if the lock has one, and the kind of the lock that `waiter` leads.
#[track_caller]
fn assert_contention(scratch: &Scratch, kind: &str, waiter: &str, holder: Option<&str>, truth_ns: u64) {
    let report = scratch.tickscope("report --locks").succeeds().stdout;
    assert_near(&report, scratch.folded("--metric lock-wait").through(&[waiter]), truth_ns, 0.1);
    if let Some(holder) = holder {
        assert_near(&report, scratch.folded("--metric lock-blame").through(&[holder]), truth_ns, 0.1);
    }
    let locks = scratch.rows("--locks");
    let lock = locks.iter().find(|lock| lock["waiters"][0]["frames"].to_string().contains(waiter));
    assert_eq!(lock.map(|lock| &lock["kind"]), Some(&json!(kind)), "{report}");
}

#[track_caller]
fn assert_both_holders(scratch: &Scratch, kind: &str, ran: &Ran) {
    assert_contention(scratch, kind, "waiter", Some("contend"), ran.truth("waiter"));
    let blame = scratch.folded("--metric lock-blame");
    for holder in ["holds_running", "holds_asleep"] {
        assert_near(&format!("{holder} in\n{blame}"), blame.through(&[holder]), ran.truth(holder), 0.1);
    }
}

#[test]
fn pthreads_locks_blame_the_stack_that_held_them_running_or_asleep() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("waits.c").alone();
    for (case, kind, allowed) in [
        ("mutex", "mutex", Allowed::OnlyPtrace),
        ("robust", "mutex", Allowed::Both),
        ("rwlock", "read-write lock", Allowed::Both),
    ] {
        let ran = allowed.tickscope(&scratch, &format!("record --locks -- ./waits {case}")).succeeds();
        assert_both_holders(&scratch, kind, &ran);
    }
}

/// The holder spends as long without the lock, where a sample that came a moment late would find it.
#[test]
fn a_lock_that_is_held_for_less_than_a_period_blames_nothing_that_follows() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("waits.c").alone();
    Allowed::Both.tickscope(&scratch, "record --locks -- ./waits brief").succeeds();
    let blame = scratch.folded("--metric lock-blame");
    assert!(blame.through(&["holds_running"]) > 10 * blame.through(&["holds_nothing"]), "{blame}");
}

#[test]
fn the_gil_blames_the_thread_that_computes_and_pythons_locks_are_told_from_its_idle_waits() {
    for python in versions("python3") {
        let scratch = with_script("waits.py");
        let has_gil =
            scratch.command(&python).args(["-c", "import sys; assert 't' not in sys.abiflags"]).run().status
                == 0;
        if has_gil {
            let ran = command_for(&scratch, "--locks", &python, "waits.py gil").succeeds();
            assert_contention(&scratch, "GIL", "polite", None, ran.truth("polite"));
            let blame = scratch.folded("--metric lock-blame");
            assert_near(
                &blame.to_string(),
                blame.through(&["hog"]),
                scratch.folded("--metric lock-wait").total(),
                0.1,
            );
        }
        let ran = command_for(&scratch, "--locks", &python, "waits.py locks").succeeds();
        assert_contention(&scratch, "lock", "wants_lock", None, ran.truth("wants_lock"));
        let waits = scratch.folded("--metric lock-wait");
        waits.assert_share(waits.through(&["wants_lock"]), 0.9);
    }
}

#[test]
fn the_gvl_blames_the_thread_that_computes() {
    for ruby in versions("ruby") {
        let scratch = with_script("waits.rb");
        let ran = command_for(&scratch, "--locks", &ruby, "waits.rb").succeeds();
        assert_contention(&scratch, "GVL", "Object#polite", Some("Object#hog"), ran.truth("polite"));
    }
}

#[test]
fn javas_monitors_and_locks_have_their_holders_and_their_deadlock_is_named() {
    let javac = if cfg!(target_arch = "x86_64") {
        tool("javac")
    } else {
        skip("HotSpot is not read here", "use x86-64")
    };
    let Some(javac) = javac else { return };
    let scratch = with_script("Waits.java");
    scratch
        .command(javac)
        .args(["-J-XX:TieredStopAtLevel=1", "-source", "8", "-target", "8", "Waits.java"])
        .succeeds();
    for java in versions("java") {
        let ran = command_for(&scratch, "--locks", &java, "Waits").succeeds();
        for (kind, name) in [("Java monitor", "Monitor"), ("Java lock", "Lock")] {
            let [waiter, holder] = ["wants", "holds"].map(|verb| format!("Waits.{verb}{name}"));
            assert_contention(&scratch, kind, &waiter, Some(&holder), ran.truth(name));
        }
        // The pool's idle thread and the JVM's own wait for no lock.
        let waits = scratch.folded("--metric lock-wait");
        waits.assert_share(waits.through(&["Waits.wantsMonitor"]) + waits.through(&["Waits.wantsLock"]), 0.9);
        assert!(scratch.folded("--wait timer").through(&["Waits.holdsLock"]) > 0);

        let (dump, text) = dump_of(&scratch, scratch.command(&java).args(["Waits", "deadlock"]));
        assert_eq!(dump["deadlocks"][0].as_array().map(Vec::len), Some(2), "{text}");
    }
}

#[test]
fn rusts_and_gos_locks_have_their_waiters() {
    let scratch = crate::scratch();
    let rustc = std::env::var_os("RUSTC").unwrap_or("rustc".into());
    scratch.command(rustc).args(["-O", "--edition", "2021"]).arg(program("contended.rs")).succeeds();
    let scratch = scratch.alone();
    let ran = scratch.record("--locks -- ./contended");
    assert_contention(&scratch, "lock", "contended::wants_lock", None, ran.truth("wants_lock"));
    assert_eq!(scratch.rows("--locks").len(), 1);
    drop(scratch);
    for go in versions("go") {
        let scratch = with_goroutines(&go);
        let ran = scratch.record("--locks -- ./waits");
        assert_contention(&scratch, "Go lock", "main.onLock", None, ran.truth("main.onLock"));
        assert_eq!(scratch.folded("").through(&["main.onChannel"]), 0);
    }
}

#[test]
fn a_dump_names_each_holder_and_only_the_cycle_as_a_deadlock() {
    let scratch = built("waits.c");
    let (dump, text) = dump_of(&scratch, scratch.command("./waits").arg("deadlock"));
    let threads =
        dump["groups"].as_array().unwrap().iter().flat_map(|group| group["threads"].as_array().unwrap());
    let thread = |name: &str| threads.clone().find(|thread| thread["name"] == name).unwrap();
    let [left, right, bystander] = ["left", "right", "bystander"].map(thread);
    let holders = [left, right, bystander].map(|thread| &thread["lock"]["holder"]);
    assert_eq!(holders, [&right["tid"], &left["tid"], &left["tid"]], "{text}");
    assert_eq!(dump["deadlocks"], json!([[left["tid"], right["tid"]]]));
    assert!(
        text.contains(&format!("Deadlock:\n    thread {} (left) waits for mutex 0x", left["tid"])),
        "{text}"
    );
    assert_eq!(thread("waits")["lock"], Value::Null);
}

#[test]
fn gos_routes_serve_the_waiters_and_the_holders_of_a_running_process() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("waits.c").alone();
    let mut running = Running::start(scratch.command("./waits").arg("deadlock").unprivileged());
    running.listen();
    let attached = Attached::to(&running, &scratch, Allowed::Both, "--locks --listen 0");
    let client = Client::at(attached.said.lines().next().unwrap());
    for (route, kind, function, threads) in
        [("block", "lock_wait", "bystander", 1), ("mutex", "lock_blame", "take_both", 3)]
    {
        let pprof = Pprof::parse(&client.get(&format!("/debug/pprof/{route}?seconds=1")).body);
        // A sleeper's time is gathered for up to 60 ms before it is written.
        assert_near(route, pprof.sum(kind, function) as u64, threads * 1_000_000_000, 0.1);
        assert!(Pprof::parse(&client.get(&format!("/debug/pprof/{route}")).body).sum(kind, function) > 0);
    }
    attached.stop();
}
