//! The step from a frame of generated code to its caller, by the kind of code.

use tickscope_reader::{NativeFrame, Step, StepNotes, digest};
use tickscope_unwind::Caller;

use super::code_cache::{Blob, is_in_interpreter, learn_interpreter};
use super::continuations::ContinuationStep;
use super::jvm::{Jvm, Note};
use super::{compiled, continuations, interpreted, stub_frames};

/// What a step found its frame to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// A frame of the interpreter that is half built or half gone.
    Nothing,
    Interpreted,
    Compiled {
        blob: u64,
        pc: u64,
    },
    Stub {
        blob: u64,
    },
    /// The place of a virtual thread's frozen frames, below its carrier's.
    Barrier {
        entry: u64,
    },
}

/// The bit of the first note that says that the caller was not found.
const IS_BROKEN: u64 = 1 << 8;

impl Found {
    fn to_notes(self, is_broken: bool) -> StepNotes {
        let (kind, blob, pc) = match self {
            Self::Nothing => (0, 0, 0),
            Self::Interpreted => (1, 0, 0),
            Self::Compiled { blob, pc } => (2, blob, pc),
            Self::Stub { blob } => (3, blob, 0),
            Self::Barrier { entry } => (4, entry, 0),
        };
        [if is_broken { kind | IS_BROKEN } else { kind }, blob, pc]
    }

    /// With whether the walk broke off there.
    pub fn from_notes([kind, blob, pc]: StepNotes) -> (Self, bool) {
        let found = match kind & !IS_BROKEN {
            1 => Self::Interpreted,
            2 => Self::Compiled { blob, pc },
            3 => Self::Stub { blob },
            4 => Self::Barrier { entry: blob },
            _ => Self::Nothing,
        };
        (found, kind & IS_BROKEN != 0)
    }
}

/// `None` if the frame is not in the code cache.
pub fn step(jvm: &mut Jvm<'_>, frame: &NativeFrame, is_leaf: bool) -> Option<Step> {
    jvm.heap_at(frame.pc)?;
    let (found, caller) = find(jvm, frame, is_leaf).unwrap_or((Found::Nothing, None));
    let is_java = matches!(found, Found::Interpreted | Found::Compiled { .. });
    // Only generated code calls a Java method.
    let caller = caller.filter(|caller| !is_java || jvm.is_generated(caller.return_address));
    if is_java && let Some(caller) = caller {
        jvm.note(Note::JavaCaller, digest(&[caller.return_address, caller.sp]));
    }
    Some(Step { notes: found.to_notes(caller.is_none()), ..Step::hidden(caller.unwrap_or(Caller::UNKNOWN)) })
}

fn find(jvm: &mut Jvm<'_>, frame: &NativeFrame, is_leaf: bool) -> Option<(Found, Option<Caller>)> {
    // If the note is from an earlier sample, it is of the same call all the same.
    let has_called_java =
        !frame.is_interrupted && jvm.noted(Note::JavaCaller) == digest(&[frame.pc.wrapping_add(1), frame.sp]);
    if !is_in_interpreter(jvm, frame.pc) {
        let blob = Blob::holding(jvm, frame.pc)?;
        if blob.is_nmethod(jvm)? {
            let step = compiled::step(jvm, &blob, frame, is_leaf, has_called_java)?;
            return Some((Found::Compiled { blob: blob.address, pc: step.pc }, step.caller));
        }
        if let Some(ContinuationStep { caller, is_barrier }) = continuations::step(jvm, &blob, frame) {
            let found = if is_barrier {
                Found::Barrier { entry: caller.sp }
            } else {
                Found::Stub { blob: blob.address }
            };
            return Some((found, Some(caller)));
        }
        learn_interpreter(jvm, &blob);
        if !is_in_interpreter(jvm, frame.pc) {
            return Some((Found::Stub { blob: blob.address }, stub_frames::step(jvm, &blob, frame, is_leaf)));
        }
    }
    let step = interpreted::step(jvm, frame, is_leaf, has_called_java);
    Some((if step.is_whole { Found::Interpreted } else { Found::Nothing }, step.caller))
}
