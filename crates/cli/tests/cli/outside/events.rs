//! `record --event`, and the kernel's frames, against counts that the program knows.

use tickscope_testkit::{Pprof, Run, Sandbox, assert_near, in_parallel, needs_perf};

use super::running::{Allowed, Attached, Running};
use crate::{built, needs_kernel_frames, number};

#[test]
fn every_page_fault_is_counted_from_the_first_instruction_and_in_children() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("events.c");
    let ran =
        Allowed::Both.tickscope(&scratch, "record --event faults --period 1 -- ./events brief").succeeds();
    let folded = scratch.folded("--metric page-faults");
    for name in ["touch_at_once", "touch_in_child"] {
        // The function's own code and stack can fault too.
        let extra = folded.through(&[name]).checked_sub(ran.truth(name));
        assert!(extra.is_some_and(|extra| extra <= 3), "{name}: {ran:?}\n{folded}");
    }
    assert!(folded.total() - folded.through(&["main"]) >= 20, "the loader's faults are missing:\n{folded}");
}

#[test]
fn the_loader_s_stacks_are_whole_in_a_program_that_ends_before_they_are_read() {
    let Some(()) = needs_perf() else { return };
    let scratch = crate::scratch();
    let said = scratch.tickscope("record --event page-faults:u --period 1 -- true").succeeds().stderr;
    assert!(
        scratch.folded("--metric page-faults").total() >= 20 && !said.contains("no unwind table"),
        "{said}"
    );
}

#[test]
fn page_faults_are_the_metric_of_every_report_and_export() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("events.c");
    let mut running =
        Running::start(scratch.command("./events").args(["wait", "faults", "wait"]).unprivileged());
    assert_eq!(running.listen().stdout, "done\n");
    let attached = Attached::to(&running, &scratch, Allowed::Both, "--event page-faults:u --period 101");
    let ran = running.tell("");
    let said = attached.stop();
    assert!(said.contains("one sample for 101 page-faults:u") && !said.contains("unsampled"), "{said}");
    let folded = scratch.folded("");
    for name in ["touch_many", "touch_few"] {
        assert_near(name, folded.directly(&["main", name]), ran.truth(name), 0.05);
    }

    let (total, report) = (folded.total(), scratch.report(""));
    assert!(
        report["event"] == "page-faults:u" && report["unit"] == "count" && report["total"] == total,
        "{report:#}"
    );
    let ticks = scratch.versions("touch_few")[0]["instructions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|at| number(&at["ticks"]))
        .max();
    assert_eq!(ticks, Some(folded.through(&["touch_few"]) / 101), "one store causes them all");
    scratch.tickscope("export --format pprof -o faults.pb.gz").succeeds();
    assert_eq!(Pprof::parse(&scratch.read("faults.pb.gz")).sum("page_faults_u", ""), total as i64);
    for words in
        ["diff tickscope.tks tickscope.tks", "export --format flamegraph -o -", "export --format chrome -o -"]
    {
        assert!(scratch.tickscope(words).succeeds().stdout.contains("page-faults:u"), "{words}");
    }
    scratch.tickscope("report --metric cpu").run().refused(1, "counts events and not time");
    scratch.tickscope("report --metric cycles").run().refused(2, "choose one of samples, page-faults:u");
}

#[test]
fn at_a_rate_each_sample_has_its_own_weight() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("events.c").alone();
    // The total can be off by one sample's weight, which at the default rate can be a tenth of so brief a run.
    let words = "record --event page-faults --rate 5000 -- ./events faults";
    let ran = Allowed::Both.tickscope(&scratch, words).succeeds();
    let folded = scratch.folded("");
    assert_near(&ran.stderr, folded.through(&["touch_many"]) + folded.through(&["touch_few"]), 20_000, 0.05);
    let report = scratch.report("");
    assert!(number(&report["samples"]) < 10_000);
    assert!(report["quality"]["cpu_ns"] == 0 && report["quality"]["rate"].is_null(), "{report:#}");
}

#[test]
fn a_stack_that_outgrows_its_copy_is_truncated() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("events.c");
    let ran =
        Allowed::Both.tickscope(&scratch, "record --event faults --period 1 -- ./events deeper").succeeds();
    let folded = scratch.folded("");
    // Copies of this size come faster than they can be read, so some may be lost.
    let truncated = folded.through(&["[truncated]", "descend", "touch_at_once"]);
    assert!(truncated > 0 && truncated == folded.through(&["touch_at_once"]), "{folded}");
    assert!(ran.stderr.contains("32 KiB"), "{ran:?}");
}

#[test]
fn context_switches_have_the_kernel_s_stack_on_the_user_s() {
    let Some(()) = needs_kernel_frames() else { return };
    let scratch = built("events.c");
    let ran = scratch.tickscope("record --event context-switches --period 1 -- ./events nap").succeeds();
    let folded = scratch.folded("");
    assert_near("switches", folded.through(&["main", "nap"]), ran.truth("nap"), 0.02);
    assert_near("sleeps", folded.through(&["main", "nap", "usleep", "do_nanosleep", "schedule"]), 100, 0.02);
    let rows = scratch.rows("--limit 0");
    assert_eq!(crate::named(&rows, "do_nanosleep")["module"], "[kernel]");
}

#[test]
fn time_in_the_kernel_has_its_frames() {
    let Some(()) = needs_kernel_frames() else { return };
    let scratch = built("events.c");
    let ran = scratch.tickscope("record --event cpu-clock -- ./events kernel").favoured().succeeds();
    let folded = scratch.folded("--metric cpu");
    let found = folded.through(&["main", "read_zeros"]);
    assert_near(&ran.stderr, found, ran.truth("read_zeros"), 0.1);
    // The program's clock also counts entering and leaving the kernel, and being switched out, whose cost is the machine's.
    assert!(folded.through(&["main", "read_zeros", "vfs_read"]) > found / 2, "{folded}");
}

#[test]
fn an_event_that_cannot_be_sampled_is_refused_with_the_reason() {
    in_parallel();
    let Some(()) = needs_perf() else { return };
    let scratch = built("events.c");
    for (options, status, message) in [
        ("--event page-fault", 2, "no event has this name"),
        ("--event sched:sched_switch", 2, "tickscope import"),
        ("--event cs:u", 1, "only in the kernel"),
        ("--event cpu-clock:u", 2, "both modes"),
        ("--event cpu-clock --period 5", 2, "give --rate"),
        ("--event iTLB-stores", 1, "no such counter"),
    ] {
        scratch.tickscope(&format!("record {options} -- ./events")).run().refused(status, message);
    }
    let record = |allowed: Allowed, event: &str| {
        allowed.tickscope(&scratch, &format!("record --event {event} -- ./events")).run()
    };
    record(Allowed::OnlyPtrace, "page-faults").refused(1, "seccomp");
    if std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim() == "2" {
        record(Allowed::Both, "context-switches").refused(1, "perf_event_paranoid=1");
    }
}
