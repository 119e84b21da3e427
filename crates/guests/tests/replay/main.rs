//! Replaying every file in `../snapshots/`, as it was saved and with damage. It needs no interpreter, and runs on any host.
//!
//! `examples/inspect` saves a snapshot. A failure names the file, and on damaged memory also the case.

mod damage;
mod memories;
#[path = "../support/random.rs"]
mod random;
mod reuse;
#[allow(dead_code, reason = "`examples/inspect` uses the rest")]
#[path = "../support/mod.rs"]
mod support;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use tickscope_guests::{BlockCache, Prefetching};
use tickscope_wire::event::{Frame, WalkEnd};

use damage::Damage;
use memories::{Padded, WithMemory};
use support::sampler::{DEPTH_LIMIT, Sampler, StackFrame};
use support::snapshot::Snapshot;

const DAMAGED_CASES: u64 = 400;

/// Runs a check on every snapshot, and then fails with all that went wrong.
fn for_each_snapshot(check: impl Fn(&Snapshot) -> Result<(), String>) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots");
    let mut paths: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty(), "there is no snapshot");
    paths.sort();
    let mut failures = Vec::new();
    for path in paths {
        let text = std::fs::read_to_string(&path).unwrap();
        let result = catch_unwind(AssertUnwindSafe(|| check(&Snapshot::parse(&text)?)));
        if let Err(error) = result.unwrap_or_else(|_| Err("it panicked".into())) {
            failures.push(format!("{}: {error}", path.file_name().unwrap().display()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn each_snapshot_gives_its_expected_result_cold_and_warm() {
    for_each_snapshot(|snapshot| {
        assert!(!snapshot.expected.is_empty());
        snapshot.check()
    });
}

#[test]
fn each_snapshot_gives_its_expected_result_through_prefetching() {
    for_each_snapshot(|snapshot| {
        let Some(saved) = &snapshot.thread else { return Ok(()) };
        let mut blocks = Box::<BlockCache>::default();
        // The second sampler finds the blocks that the first has used.
        for _ in 0..2 {
            let mut sampler = Sampler::new(DEPTH_LIMIT);
            for _ in 0..2 {
                let memory =
                    Padded { runs: &saved.memory, filler: 0xa5a5_a5a5_a5a5_a5a5, has_all_pages: false };
                let thread = WithMemory { thread: saved, memory: Prefetching::new(memory, &mut blocks) };
                snapshot.check_with(&mut sampler, Some(&thread))?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_depth_limit_takes_guest_frames_only_from_the_root_end_and_says_so() {
    for_each_snapshot(|snapshot| {
        let Some(saved) = &snapshot.thread else { return Ok(()) };
        let interpreters = snapshot.detect();
        let sample = |limit| saved.replay(&mut Sampler::new(limit), &interpreters, saved).0;
        // A reader that lacks some of the native frames may mark a gap.
        let guests = |frames: Vec<StackFrame>| -> Vec<_> {
            frames.into_iter().filter(|frame| frame.is_guest() && !frame.is_gap()).collect()
        };
        let whole = sample(DEPTH_LIMIT);
        let (depth, all_guests) = (whole.words, guests(whole.frames));
        for limit in 1..depth {
            let cut = sample(limit);
            let (end, kept) = (cut.end, guests(cut.frames));
            if end != WalkEnd::Depth || !all_guests.starts_with(&kept) {
                return Err(format!("a limit of {limit} gave {end:?} and {kept:#?}"));
            }
        }
        Ok(())
    });
}

#[test]
fn each_snapshot_is_written_as_it_is_read() {
    for_each_snapshot(|snapshot| {
        assert!(Snapshot::parse(&snapshot.to_string())? == *snapshot);
        Ok(())
    });
}

#[test]
fn damage_causes_no_panic_no_endless_reading_and_no_change_to_the_native_frames() {
    for_each_snapshot(|snapshot| {
        for case in 0..DAMAGED_CASES {
            catch_unwind(|| sample_with_damage(snapshot, case)).map_err(|_| format!("case {case} failed"))?;
        }
        Ok(())
    });
}

/// The sampler itself panics at a sample that reads too often, or that has a function which was never defined.
fn sample_with_damage(snapshot: &Snapshot, case: u64) {
    let mut damage = Damage::new(snapshot, case);
    let depth_limit = if damage.random.below(4) == 0 { 1 + damage.random.below(32) } else { DEPTH_LIMIT };
    let mut sampler = Sampler::new(depth_limit);
    // The second sample meets whatever the first has left in the workspace.
    for _ in 0..2 {
        let (interpreters, Some(saved)) = damage.apply(&mut sampler.workspace) else { continue };
        let (filler, has_all_pages) = (damage.word(), damage.random.below(2) == 0);
        let padded =
            WithMemory { thread: &saved, memory: Padded { runs: &saved.memory, filler, has_all_pages } };
        let (sample, steps) = match damage.random.below(2) {
            0 => saved.replay(&mut sampler, &interpreters, &saved),
            _ => saved.replay(&mut sampler, &interpreters, &padded),
        };

        let mut walked = Vec::new();
        for (frame, step) in saved.frames.iter().zip(steps) {
            let shown = step.map_or(Some(Frame(frame.pc)), |step| step.shown);
            walked.extend(shown.map(|frame| StackFrame::Native(frame.address())));
        }
        let depth = sample.words;
        let kept: Vec<_> = sample.frames.into_iter().filter(|frame| !frame.is_guest()).collect();
        assert!(depth <= depth_limit);
        assert!(walked.starts_with(&kept), "the walk had {walked:x?}, and the sample {kept:x?}");
        if kept.len() < walked.len() {
            assert_eq!((depth, sample.end), (depth_limit, WalkEnd::Depth));
        }
    }
}
