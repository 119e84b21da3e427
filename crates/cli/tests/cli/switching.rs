//! Threads that switch often leave their perf events, and brief processes are not charged to the agent.

use tickscope_testkit::{assert_near, needs_perf};

use crate::{built, scratch};

#[test]
fn a_thread_leaves_perf_while_it_switches_and_its_weights_stay_true() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("switching.c").alone();
    let ran = scratch.record("--rate 4000 -- ./switching phases 300000");
    assert!(ran.stderr.contains("2 threads switched too often"), "{ran:?}");
    let times = scratch.folded("");
    for phase in ["calm_before", "ask", "calm_after"] {
        assert_near(phase, times.through(&[phase]), ran.truth(phase), 0.05);
    }
    // No kernel ticks faster than 1,000 times a second, so only perf gives more samples than that.
    let counts = scratch.folded("--metric samples");
    let rate = |phase: &str| counts.through(&[phase]) * 1_000_000_000 / ran.truth(phase);
    let rates = ["calm_before", "ask", "calm_after"].map(rate);
    assert!(rates[0] > 2000 && rates[1] < 1200 && rates[2] > 2000, "{rates:?}");
}

#[test]
fn the_start_of_a_brief_process_is_not_charged_to_arming_its_timer() {
    let scratch = scratch().alone();
    scratch.write("many.sh", "i=0; while [ $((i += 1)) -le 1500 ]; do echo $i | cat; done >/dev/null");
    scratch.record("-q -- sh many.sh");
    // A timer that starts late fires at once. That tick stands for the time before `arm`, and would give it a quarter.
    let folded = scratch.folded("");
    let arming = folded.weight_where(|stack| stack.iter().any(|frame| frame.ends_with("Thread::arm")));
    let in_agent = folded.weight_where(|stack| stack.iter().any(|frame| frame.starts_with("tickscope_")));
    assert!(folded.total() > 0 && arming * 25 < folded.total() && in_agent * 8 < folded.total(), "{folded}");
}
