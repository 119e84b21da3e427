//! The states, the locks and the idle threads of injected samples, in every view.

use serde_json::json;
use tickscope_testkit::{Pprof, Run, Scratch, in_parallel};
use tickscope_wire::{LockKind, Wait, WaitState};

use crate::synthetic::{MS, Synthetic};

/// `turns` multiplies the contention.
pub fn contended(turns: u64) -> Synthetic {
    let mut recording = Synthetic::with(|start| {
        (start.wall_clock, start.thread_states, start.locks, start.tasks) = (true, true, true, true);
    });
    let add = |recording: &mut Synthetic, count: u64, wait: Wait, stack: &[&str]| {
        let weight_ns = if wait.state == WaitState::Running { MS } else { 0 };
        (recording.tick.weight_ns, recording.tick.wall_ns, recording.tick.wait) = (weight_ns, MS, wait);
        recording.add(count, stack);
    };
    let (mutex, futex) =
        (Wait::for_lock(LockKind::Mutex, 0x1000), Wait { address: 0x2000, ..Wait::of(WaitState::Futex) });
    add(&mut recording, 40, Wait::default(), &["main", "update"]);
    add(&mut recording, 10, Wait::of(WaitState::RunQueue), &["main", "update"]);
    add(&mut recording, 20 * turns, Wait { state: WaitState::Holding, ..mutex }, &["main", "update"]);
    add(&mut recording, 50, Wait::of(WaitState::Socket), &["main", "query"]);
    recording.thread(11, "worker");
    add(&mut recording, 30 * turns, mutex, &["serve", "lookup", "pthread_mutex_lock"]);
    add(&mut recording, 5, futex, &["serve", "log", "std::sys::sync::mutex::futex::Mutex::lock_contended"]);
    add(&mut recording, 65, futex, &["serve", "std::sync::Condvar::wait"]);
    recording.thread(12, "spare");
    add(&mut recording, 100, futex, &["serve", "pthread_cond_wait"]);
    recording
}

fn totals(scratch: &Scratch, words: &str) -> Vec<(String, u64)> {
    let rows = scratch.rows(words).into_iter();
    rows.map(|row| (row["name"].as_str().unwrap().into(), crate::number(&row["total"]) / MS)).collect()
}

#[test]
fn every_state_is_counted_once_and_idle_threads_are_left_out_and_said() {
    in_parallel();
    let scratch = contended(1).save();
    let expected = [("condition", 65), ("socket", 50), ("running", 40), ("lock", 35), ("run-queue", 10)];
    assert_eq!(totals(&scratch, "--by wait"), expected.map(|(name, ms)| (name.into(), ms)));
    assert_eq!(scratch.report("")["idle"], json!({"threads": 1, "total": 100 * MS}));
    assert!(
        scratch
            .tickscope("report")
            .succeeds()
            .stdout
            .contains("Left out 1 thread that only waited for work (100 ms)")
    );
    for (words, ms) in [
        ("--idle", 300),
        ("--thread spare", 100),
        ("--metric off-cpu", 160),
        ("--wait lock", 35),
        ("--metric cpu", 40),
    ] {
        assert_eq!(scratch.report(words)["total"], ms * MS, "{words}");
    }
    assert_eq!(scratch.report("--metric samples")["total"], 300);
    assert_eq!(scratch.folded("").total(), 300 * MS);
}

#[test]
fn threads_of_slow_requests_and_stuck_workers_are_not_idle() {
    in_parallel();
    let mut recording = Synthetic::with(|start| (start.wall_clock, start.thread_states) = (true, true));
    (recording.tick.weight_ns, recording.tick.wall_ns) = (100 * MS, 100 * MS);
    recording.add(10, &["main"]);
    recording.tick.weight_ns = 0;
    let pools = [
        ("brief", 2, WaitState::Poll, "poll"),
        ("stuck", 10, WaitState::Socket, "recv"),
        ("on-disk", 10, WaitState::File, "read"),
        ("listening", 10, WaitState::Socket, "accept4"),
    ];
    for (index, (name, count, state, call)) in pools.into_iter().enumerate() {
        for member in 0..4 {
            recording.thread(20 + 4 * index as u32 + member, name);
            recording.tick.wait = Wait::of(state);
            recording.add(count, &[name, call]);
        }
    }
    assert_eq!(recording.save().report("")["idle"], json!({"threads": 4, "total": 4000 * MS}));
}

#[test]
fn suspended_tasks_stay_off_a_shared_axis_of_time() {
    in_parallel();
    let mut recording = contended(1);
    recording.thread(0, "[suspended tasks]");
    recording.tick.wait = Wait::of(WaitState::Await);
    recording.add(5, &["fetch"]);
    let scratch = recording.save();
    let export = |format: &str| scratch.tickscope(&format!("export --format {format} -o -")).succeeds();
    let (chrome, speedscope) = (export("chrome"), export("speedscope"));
    assert!(!chrome.stdout.contains("fetch") && chrome.stderr.contains("suspended tasks are left out"));
    assert!(speedscope.stdout.contains("[suspended tasks]") && !speedscope.stderr.contains("left out"));
}

#[test]
fn locks_are_ranked_with_their_waiters_and_holders() {
    in_parallel();
    let scratch = contended(1).save();
    let text = scratch.tickscope("report --locks").succeeds().stdout;
    let lines = Vec::from_iter(text.lines().skip_while(|line| !line.contains(" lost ")).take(6));
    let cut = |line: &&str| line.split(" (demo").next().unwrap().trim_end().to_owned();
    let expected = [
        "30.0 ms lost (85.7%) to mutex 0x1000 in demo, pid 10",
        "  Waiters 100.0%  30.0 ms  lookup",
        "  Holders  66.7%  20.0 ms  update",
        "           33.3%  10.0 ms  unknown: the lock showed no owner",
        "",
        "5.00 ms lost (14.3%) to lock 0x2000 in demo, pid 10",
    ];
    assert_eq!(Vec::from_iter(lines.iter().map(cut)), expected);
}

#[test]
fn each_new_metric_is_in_diff_pprof_the_timed_exports_and_a_merge() {
    in_parallel();
    let scratch = contended(1).save();
    scratch.write("worse.tks", contended(10).bytes());
    for (metric, function, ms) in
        [("run-queue", "update", 10), ("lock-wait", "lookup", 30), ("lock-blame", "update", 20)]
    {
        scratch.tickscope(&format!("export --format pprof --metric {metric} -o out")).succeeds();
        assert_eq!(
            Pprof::parse(&scratch.read("out")).sum(&metric.replace('-', "_"), function),
            (ms * MS) as i64
        );
        let speedscope = scratch
            .tickscope(&format!("export --format speedscope --metric {metric} -o -"))
            .succeeds()
            .stdout;
        assert!(speedscope.contains(function) && !speedscope.contains("query"), "{speedscope}");
        let diff = scratch
            .tickscope(&format!("diff tickscope.tks worse.tks --metric {metric} --threshold 50"))
            .run();
        assert_eq!(diff.status == 0, metric == "run-queue", "{diff:?}");
    }
    assert_eq!(scratch.report("tickscope.tks worse.tks --metric lock-blame")["total"], 220 * MS);
}

#[test]
fn a_recording_without_them_says_how_to_get_them() {
    in_parallel();
    let scratch = crate::synthetic::example();
    for (words, advice) in [
        ("--locks", "record --locks"),
        ("--metric run-queue", "--clock wall"),
        ("--by wait", "--clock wall"),
        ("--wait lock", "--clock wall"),
    ] {
        scratch.tickscope(&format!("report {words}")).run().refused(1, advice);
    }
}

#[test]
fn the_rate_is_that_of_threads_and_not_of_suspended_tasks() {
    let mut recording = contended(1);
    recording.thread(0, "[suspended tasks]");
    recording.tick.wall_ns = 500 * MS;
    recording.add(4, &["serve"]);
    assert_eq!(recording.save().quality()["rate"], contended(1).save().quality()["rate"]);
}

#[test]
fn a_process_that_only_waited_for_a_processor_is_not_idle() {
    let mut recording = contended(1);
    recording.process(20, "brief");
    recording.tick.wait = Wait::of(WaitState::RunQueue);
    recording.add(20, &["main"]);
    assert_eq!(recording.save().report("")["idle"]["threads"], 1);
}

#[test]
fn rubys_sleeps_and_waits_for_children_are_told_from_conditions() {
    let mut recording = Synthetic::with(|start| (start.wall_clock, start.thread_states) = (true, true));
    (recording.tick.weight_ns, recording.tick.wall_ns, recording.tick.wait) =
        (0, MS, Wait::of(WaitState::Condition));
    for (count, name) in [(3, "Kernel#sleep"), (2, "Process.waitpid"), (1, "Thread::Queue#pop")] {
        let frames = [recording.guest_frame(name, 1), recording.frame("ppoll")];
        recording.add_frames(count, &frames);
    }
    let expected = [("timer", 3), ("child", 2), ("condition", 1)];
    assert_eq!(totals(&recording.save(), "--by wait"), expected.map(|(name, ms)| (name.into(), ms)));
}

#[test]
fn diff_refuses_to_compare_time_with_tasks_and_without() {
    let scratch = contended(1).save();
    let mut without = Synthetic::with(|start| (start.wall_clock, start.thread_states) = (true, true));
    without.tick.wall_ns = MS;
    without.add(10, &["main"]);
    scratch.write("without.tks", without.bytes());
    scratch.tickscope("diff without.tks tickscope.tks").run().refused(1, "--tasks");
}

#[test]
fn the_waiters_for_rubys_mutexes_share_a_row_whatever_they_sleep_on() {
    let mut recording =
        Synthetic::with(|start| (start.wall_clock, start.thread_states, start.locks) = (true, true, true));
    let futex = |address| Wait { address, ..Wait::of(WaitState::Futex) };
    let waits =
        [futex(0x1000), futex(0x2000), Wait::of(WaitState::Condition), Wait::for_lock(LockKind::Gvl, 0x3000)];
    for wait in waits {
        (recording.tick.weight_ns, recording.tick.wall_ns, recording.tick.wait) = (0, MS, wait);
        let frames = [recording.guest_frame("Thread::Mutex#synchronize", 1), recording.frame("syscall")];
        recording.add_frames(2, &frames);
    }
    let locks = recording.save().rows("--locks");
    let ranked =
        Vec::from_iter(locks.iter().map(|lock| json!([lock["kind"], lock["address"], lock["total"]])));
    assert_eq!(ranked, [json!(["Ruby mutex", null, 6 * MS]), json!(["GVL", "0x3000", 2 * MS])]);
}
