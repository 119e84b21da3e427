//! Turning the frames that steps have found into guest frames, and going on where the native walk broke off.

use tickscope_reader::{NativeFrame, NativeStack, RawFrames, StepNotes, Target};

use super::code_cache::Blob;
use super::java_thread::{Deoptimized, frame_before_entry, last_java_frame};
use super::jvm::Jvm;
use super::step::{Found, step};
use super::stub_frames::is_entry_frame;
use super::{continuations, interpreted, nmethods, stubs, threads};

/// Frames that are left out never fill the buffer, so this ends a cycle of them.
const MAX_STEPS: usize = 1 << 12;

pub fn walk(target: &mut Target<'_>, native: NativeStack<'_>, frames: &mut RawFrames<'_>) -> Option<()> {
    if Jvm::new(target).is_none() {
        return if Jvm::is_refused(target) { None } else { Some(()) };
    }
    let Some(&leaf) = native.0.first() else { return Some(()) };
    let mut walker = Walker { leaf, ..Walker::default() };
    for (index, frame) in native.0.iter().enumerate() {
        if let Some(notes) = target.step_notes(frame) {
            let result = walker.push(&mut Jvm::new(target)?, frame, index == 0, notes, frames);
            frames.place(index);
            result?;
        }
    }
    let Some(outermost) = native.0.last() else { return Some(()) };
    let jvm = &mut Jvm::new(target)?;
    // The JVM's own threads run a stub now and then, but nothing more.
    if frames.len() <= 1
        && let Some(state) = threads::state(jvm, leaf.sp)
    {
        frames.set_state(state);
        return Some(());
    }
    let resumption = match walker.last {
        None => last_java_frame(jvm, outermost.sp),
        Some((frame, _)) if is_entry_frame(jvm, &frame) => frame_before_entry(jvm, &frame),
        Some(_) => None,
    };
    match resumption {
        Some(frame) if frame.sp > outermost.sp => walker.resume(jvm, frame, frames),
        _ => Some(()),
    }
}

#[derive(Default)]
struct Walker {
    leaf: NativeFrame,
    last: Option<(NativeFrame, Found)>,
    deoptimized: Option<Deoptimized>,
}

impl Walker {
    /// Returns `None` if the chain breaks at this frame.
    fn push(
        &mut self,
        jvm: &mut Jvm<'_>,
        frame: &NativeFrame,
        is_leaf: bool,
        notes: StepNotes,
        frames: &mut RawFrames<'_>,
    ) -> Option<()> {
        let (found, is_broken) = Found::from_notes(notes);
        let callee = self.last.replace((*frame, found));
        match found {
            Found::Nothing => {}
            Found::Barrier { entry } => continuations::push_frozen(jvm, entry, &self.leaf, frames)?,
            Found::Compiled { blob, pc } => frames.push(nmethods::frame(jvm, blob, pc)?)?,
            Found::Stub { blob } => frames.push(stubs::frame(jvm, blob, frame.pc)?)?,
            Found::Interpreted => {
                if let Some((_, Found::Stub { blob })) = callee
                    && is_deoptimizing(jvm, blob)?
                {
                    self.deoptimized = Deoptimized::of_thread(jvm, frame.sp);
                }
                frames.push(match &mut self.deoptimized {
                    Some(deoptimized) if !deoptimized.is_empty() => deoptimized.take(jvm)?,
                    _ => interpreted::frame(jvm, frame.fp, is_leaf)?,
                })?;
            }
        }
        if is_broken { None } else { Some(()) }
    }

    /// Walks the Java frames from an anchor on, for when native code with no unwind tables has ended the native walk.
    fn resume(
        &mut self,
        jvm: &mut Jvm<'_>,
        mut frame: NativeFrame,
        frames: &mut RawFrames<'_>,
    ) -> Option<()> {
        for _ in 0..MAX_STEPS {
            let step = step(jvm, &frame, false)?;
            self.push(jvm, &frame, false, step.notes, frames)?;
            if is_entry_frame(jvm, &frame) {
                let Some(earlier) = frame_before_entry(jvm, &frame) else { return Some(()) };
                frame = earlier;
            } else {
                let caller = step.caller;
                frame = NativeFrame {
                    pc: caller.return_address.wrapping_sub(1),
                    sp: caller.sp,
                    fp: caller.fp,
                    ..frame
                };
            }
        }
        None
    }
}

fn is_deoptimizing(jvm: &Jvm<'_>, blob: u64) -> Option<bool> {
    let name = Blob::at(jvm, blob)?.name(jvm)?;
    Some(matches!(name.as_bytes(), b"DeoptimizationBlob" | b"UncommonTrapBlob"))
}
