//! Running detection and the readers on a snapshot.

use tickscope_guests::{Interpreter, Thread};
use tickscope_unwind::{FollowerStep, FramePlace, Walk};
use tickscope_wire::event::{Frame, WalkEnd};

use super::sampler::{DEPTH_LIMIT, Sample, Sampler, describe_interpreter};
use super::snapshot::{SavedFrame, SavedThread, Snapshot};

impl SavedThread {
    /// Takes a sample with the saved frames for its native walk, and `thread` for all else. Also returns what the readers'
    /// `step` gave for each frame.
    pub fn replay(
        &self,
        sampler: &mut Sampler,
        interpreters: &[Interpreter],
        thread: &dyn Thread,
    ) -> (Sample, Vec<Option<FollowerStep>>) {
        sampler.set_tables(&self.tables);
        let mut steps = Vec::new();
        let sample = sampler.sample(interpreters, thread, |follower, words| {
            let mut walk = Walk { depth: 0, end: self.end, rule_misses: 0 };
            follower.restart();
            for &SavedFrame { pc, sp, fp, is_interrupted, is_in_module, .. } in &self.frames {
                let step = follower.follow(FramePlace {
                    pc,
                    sp,
                    fp,
                    is_interrupted,
                    is_in_module,
                    depth: walk.depth,
                });
                steps.push(step);
                if let Some(frame) = step.map_or(Some(Frame::new(pc, is_in_module)), |step| step.shown) {
                    let Some(word) = words.get_mut(walk.depth) else {
                        return Walk { end: WalkEnd::Depth, ..walk };
                    };
                    *word = frame.0;
                    walk.depth += 1;
                }
            }
            walk
        });
        (sample, steps)
    }
}

impl Snapshot {
    pub fn detect(&self) -> Vec<Interpreter> {
        let mut interpreters = Vec::new();
        for binary in &self.binaries {
            Interpreter::detect(binary, binary.looks_for_stripped, |found| interpreters.push(found));
        }
        interpreters
    }

    /// Replays the snapshot once, and says how the result differs from the expected one. `thread` stands in for the saved one.
    pub fn check_with(&self, sampler: &mut Sampler, thread: Option<&dyn Thread>) -> Result<(), String> {
        let interpreters = self.detect();
        let mut found: Vec<_> = interpreters.iter().map(describe_interpreter).collect();
        if let Some(saved) = &self.thread {
            let (sample, steps) = saved.replay(sampler, &interpreters, thread.unwrap_or(saved));
            for (frame, step) in saved.frames.iter().zip(steps) {
                if step != frame.step {
                    return Err(format!("the step from {frame:x?} gave {step:x?}"));
                }
            }
            found.extend(sample.describe(|address| {
                let frame = saved.frames.iter().find(|frame| frame.shown_address() == address);
                frame.map_or_else(|| format!("{address:#x}"), |frame| frame.symbol.clone())
            }));
        }
        if found != self.expected {
            return Err(format!(
                "expected:\n  {}\nfound:\n  {}",
                self.expected.join("\n  "),
                found.join("\n  ")
            ));
        }
        Ok(())
    }

    /// Checks the snapshot with a new workspace, and again with what that sample left in it.
    pub fn check(&self) -> Result<(), String> {
        let mut sampler = Sampler::new(DEPTH_LIMIT);
        for state in ["cold", "warm"] {
            self.check_with(&mut sampler, None)
                .map_err(|error| format!("with a {state} workspace, {error}"))?;
        }
        Ok(())
    }
}
