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
mod goroutines;
mod heap;
mod labels;
mod machine;
mod rule;
mod step;

use tickscope_reader::{
    Binary, Detection, Function, Labels, NativeFrame, NativeStack, RawFrame, RawFrames, Reader, State, Step,
    SuspendedTask, Target, digest,
};

pub use heap::{GoBucket, GoCounts, GoHeap};
use rule::Activity;
use step::Notes;

/// The root of a stack that belongs to no goroutine.
const SCHEDULER: u8 = 0;
/// Stands for however many frames of C could not be walked.
const SKIPPED_C: u8 = 1;
/// The leaf of a parked goroutine, which says why it waits.
const WAIT_REASON: u8 = 2;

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

    /// The only guest frames are marks.
    fn walk(
        &self,
        target: &mut Target<'_>,
        native: NativeStack<'_>,
        frames: &mut RawFrames<'_>,
    ) -> Option<()> {
        if let Some(g) = target.thread.suspended_task() {
            let check = check_of(&goroutines::reason(target, g)?);
            frames.push(RawFrame { kind: WAIT_REASON, check, detail: g, ..RawFrame::default() })?;
            frames.place(0);
        }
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

    fn describe(&self, target: &mut Target<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
        match frame.kind {
            SCHEDULER => function.name.push(b"[Go scheduler]"),
            SKIPPED_C => function.name.push(b"[C without unwind tables]"),
            _ => {
                // The goroutine may have gone on since the walk, and the name is kept.
                let reason =
                    goroutines::reason(target, frame.detail).filter(|now| check_of(now) == frame.check)?;
                for part in [b"[", reason.as_bytes(), b"]"] {
                    function.name.push(part);
                }
            }
        }
        Some(())
    }

    fn line(&self, _: &mut Target<'_>, _: &RawFrame) -> Option<u32> {
        Some(0)
    }

    fn labels(&self, target: &mut Target<'_>, labels: &mut Labels) -> Option<()> {
        labels::read(target, labels)
    }

    fn list_tasks(&self, target: &mut Target<'_>, visit: &mut dyn FnMut(u64)) -> Option<()> {
        goroutines::list(target, visit)
    }

    fn suspended_task(&self, target: &mut Target<'_>, handle: u64) -> Option<SuspendedTask> {
        goroutines::suspended(target, handle)
    }
}

fn check_of(reason: &goroutines::Reason) -> u64 {
    reason.as_bytes().iter().fold(0, |so_far, &byte| digest(&[so_far, byte.into()]))
}
