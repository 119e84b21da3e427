//! Go 1.19 to 1.26, on x86-64.
//!
//! Go's frames stay native addresses, which the collector names. This reader unwinds them, since Go has no `.eh_frame`,
//! and its frame pointers skip a caller whenever the leaf has no frame of its own.
//!
//! `rule.rs` works out from the pclntab how to leave the frame at an address, and `step.rs` does it. Most frames just
//! have a size. The exceptions are the few functions in assembly that move between a goroutine's stack and its thread's
//! *system stack*, on which the scheduler and C run. For those the path of pointers is:
//!
//! ```text
//! thread-local storage ► g ► m ┬► g0   ► sched.sp     where the system stack begins
//!                              └► curg ► sched.sp     where the goroutine stopped
//! ```
//!
//! A `g` is a goroutine or a system stack, and an `m` is a thread. The sources are `asm_amd64.s`, `sys_linux_amd64.s`,
//! `runtime2.go` and `traceback.go` in Go's `src/runtime/`. A plugin has tables of its own, and is read as another copy of Go.

mod assembly;
mod detect;
mod labels;
mod machine;
mod rule;
mod step;

use tickscope_reader::{
    Binary, Detection, Function, Labels, NativeFrame, NativeStack, RawFrame, RawFrames, Reader, State, Step,
    Target,
};

use rule::Activity;
use step::Notes;

/// The root of a stack that belongs to no goroutine.
const SCHEDULER: u8 = 0;
/// Stands for however many frames of C could not be walked.
const SKIPPED_C: u8 = 1;

pub struct Go;

impl Reader for Go {
    /// Only a program that uses cgo can host the agent, and it exports this function.
    fn detect(&self, binary: &dyn Binary) -> Option<Detection> {
        binary.symbol(c"_cgo_topofstack")?;
        detect::detect(binary)
    }

    fn detect_stripped(&self, binary: &dyn Binary) -> Option<Detection> {
        detect::detect(binary)
    }

    fn step_in_module(&self, target: &mut Target<'_>, frame: NativeFrame) -> Option<Step> {
        step::step(target, frame)
    }

    /// The only guest frames are two marks.
    fn walk(
        &self,
        target: &mut Target<'_>,
        native: NativeStack<'_>,
        frames: &mut RawFrames<'_>,
    ) -> Option<()> {
        let mut activity = Activity::default();
        for (index, frame) in native.0.iter().enumerate() {
            let Some(notes) = target.step_notes(frame).map(Notes::from_words) else { continue };
            activity.0 |= notes.activity.0;
            if notes.has_skipped_c {
                frames.push(RawFrame { kind: SKIPPED_C, ..RawFrame::default() })?;
                frames.place(index.wrapping_add(1));
            }
        }
        if activity.has(Activity::COLLECTING) {
            frames.set_state(State::CollectingGarbage);
        }
        if activity.has(Activity::SCHEDULING) {
            frames.push(RawFrame { kind: SCHEDULER, ..RawFrame::default() })?;
        }
        Some(())
    }

    fn describe(&self, _: &mut Target<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
        function.name.push(if frame.kind == SCHEDULER {
            b"[Go scheduler]"
        } else {
            b"[C without unwind tables]"
        });
        Some(())
    }

    fn line(&self, _: &mut Target<'_>, _: &RawFrame) -> Option<u32> {
        Some(0)
    }

    fn labels(&self, target: &mut Target<'_>, labels: &mut Labels) -> Option<()> {
        labels::read(target, labels)
    }
}
