//! The step from a frame of a compiled method or a native wrapper (`frame_x86.cpp`).
//!
//! The frame has a fixed size, and `rbp` is a register like any other. That is all there is to a frame that has called
//! a Java method. One that was interrupted, or that has called a stub or C, may be in its prologue or epilogue, or may have
//! pushed something for a while.

use tickscope_reader::NativeFrame;
use tickscope_unwind::Caller;

use super::code_cache::Blob;
use super::exits::{caller_of_frame, caller_of_future_frame, caller_on_top};
use super::jvm::Jvm;
use super::lookahead::{Exit, Lookahead};
use super::tables::Row;
use crate::instructions::{Action, RSP};

/// How many instructions to follow in a method's body. The second try is for long stretches that keep something pushed.
const BODY_BUDGETS: [usize; 2] = [32, 1024];
const PROLOGUE_BUDGET: usize = 64;
/// The most bytes that a prologue for on-stack replacement has, with the probes of a large frame.
const OSR_PROLOGUE_BYTES: u64 = 128;

pub struct CompiledStep {
    pub caller: Option<Caller>,
    /// The address that stands for the frame. It is not the frame's own if that has been deoptimised.
    pub pc: u64,
}

/// `has_called_java` says that the frame is known to be at a call of a Java method.
pub fn step(
    jvm: &Jvm<'_>,
    blob: &Blob,
    frame: &NativeFrame,
    is_leaf: bool,
    has_called_java: bool,
) -> Option<CompiledStep> {
    let frame_bytes = blob.frame_bytes(jvm)?;
    let end = frame.sp.checked_add(frame_bytes)?;
    // Deoptimisation points the return address at a handler, and keeps the true one in the frame.
    if !frame.is_interrupted && blob.deopt_handlers(jvm).contains(&frame.pc.checked_add(1)) {
        let slot = jvm.offset_from(frame.sp, blob.address, Row::NmethodOriginalPcOffset)?;
        let original = jvm.thread.read_u64(slot)?.wrapping_sub(1);
        let pc = if blob.code.contains(&original) { original } else { frame.pc };
        return Some(CompiledStep { caller: caller_of_frame(jvm, end), pc });
    }
    let caller = if has_called_java {
        caller_of_frame(jvm, end)
    } else {
        look_for_caller(jvm, blob, frame, is_leaf, frame_bytes)
    };
    Some(CompiledStep { caller, pc: frame.pc })
}

fn look_for_caller(
    jvm: &Jvm<'_>,
    blob: &Blob,
    frame: &NativeFrame,
    is_leaf: bool,
    frame_bytes: u64,
) -> Option<Caller> {
    let start = || Lookahead::new(jvm.thread, frame, is_leaf, blob.code.clone());
    if frame_bytes == 0 || frame.pc < blob.frame_complete(jvm)? {
        return finish_prologue(start(), blob.frame_complete(jvm)?, frame_bytes);
    }
    if frame.is_interrupted
        && let Some(end) = end_of_osr_prologue(jvm, blob, frame)
    {
        return finish_prologue(start(), end, frame_bytes);
    }
    BODY_BUDGETS.into_iter().find_map(|budget| {
        let caller = follow_body(jvm, blob, start(), !frame.is_interrupted, frame_bytes, budget)?;
        jvm.is_generated(caller.return_address).then_some(caller)
    })
}

/// The intrinsics that link method handles have no frame, and end in a tail call.
fn finish_prologue(mut ahead: Lookahead<'_>, end: u64, frame_bytes: u64) -> Option<Caller> {
    for _ in 0..PROLOGUE_BUDGET {
        if frame_bytes != 0 && ahead.pc() >= end {
            return caller_of_future_frame(&ahead, ahead.register(RSP)?.checked_add(frame_bytes)?);
        }
        let instruction = ahead.fetch()?;
        if ahead.exit(instruction).is_some() {
            return caller_on_top(&ahead);
        }
        ahead.run(instruction)?;
    }
    None
}

/// C1 puts the entry for on-stack replacement in the middle of a method, with a prologue of its own. This gives the end of
/// that prologue, if the frame is in it.
fn end_of_osr_prologue(jvm: &Jvm<'_>, blob: &Blob, frame: &NativeFrame) -> Option<u64> {
    let entry = jvm.u64(blob.address, Row::NmethodOsrEntry)?;
    if entry < blob.frame_complete(jvm)? || frame.pc.checked_sub(entry)? > OSR_PROLOGUE_BYTES {
        return None;
    }
    let mut ahead =
        Lookahead::new(jvm.thread, &NativeFrame { pc: entry, ..*frame }, false, blob.code.clone());
    for _ in 0..PROLOGUE_BUDGET {
        let instruction = ahead.fetch()?;
        ahead.run(instruction)?;
        if matches!(instruction.action, Action::Offset(RSP, RSP, ..0)) {
            return Some(ahead.pc()).filter(|&end| frame.pc < end);
        }
    }
    None
}

/// Outside an epilogue the stack pointer never rises above the start of the frame, and it soon comes back there.
fn follow_body(
    jvm: &Jvm<'_>,
    blob: &Blob,
    mut ahead: Lookahead<'_>,
    is_at_call: bool,
    frame_bytes: u64,
    budget: usize,
) -> Option<Caller> {
    // An epilogue has fewer instructions than this after the stack pointer begins to rise.
    const EPILOGUE_BUDGET: usize = 8;
    let first_sp = ahead.register(RSP)?;
    let mut highest_sp = first_sp;
    // A call may never return, and what follows it can then be code that runs with no frame.
    let mut sp_at_call = is_at_call.then_some(highest_sp);
    let mut doubtful_caller = None;
    let mut left = budget;
    for _ in 0..budget.saturating_mul(2) {
        let Some(instruction) = ahead.fetch() else { break };
        match ahead.exit(instruction) {
            Some(Exit::Return | Exit::Jump) if !is_in_handler(jvm, blob, ahead.pc()) => {
                let caller = caller_on_top(&ahead)?;
                if sp_at_call.is_none_or(|sp| caller.sp.saturating_sub(sp) >= frame_bytes) {
                    return Some(caller);
                }
                doubtful_caller = Some(caller);
                break;
            }
            // The handler for deoptimisation pushes its own address, as if it made a call.
            Some(_) if sp_at_call.is_none() && is_in_deopt_handler(jvm, blob, ahead.pc()) => {
                highest_sp = ahead.register(RSP)?.checked_add(8)?;
                break;
            }
            Some(_) => break,
            None => {}
        }
        // A method that may use the stack's reserved pages, as those of locks do, has a call after its epilogue.
        let has_frame = highest_sp.wrapping_sub(first_sp).saturating_add(8) < frame_bytes;
        if has_frame && matches!(instruction.action, Action::Call(distance) if distance != Some(0)) {
            sp_at_call = ahead.register(RSP);
        }
        if left == 0 || ahead.run(instruction).is_none() {
            break;
        }
        left = left.wrapping_sub(1);
        if let Some(sp) = ahead.register(RSP)
            && sp > highest_sp
        {
            highest_sp = sp;
            left = left.max(EPILOGUE_BUDGET);
        }
    }
    let caller = caller_of_frame(jvm, highest_sp.checked_add(frame_bytes)?);
    caller.filter(|caller| jvm.is_generated(caller.return_address)).or(doubtful_caller)
}

/// The handlers for exceptions and deoptimisation end the code. They leave it with the frame still there.
fn is_in_handler(jvm: &Jvm<'_>, blob: &Blob, pc: u64) -> bool {
    // Native wrappers have neither, and then the offsets mean nothing.
    let [Some(deopt), _] = blob.deopt_handlers(jvm) else { return false };
    let exception = jvm.offset_from(blob.address, blob.address, Row::NmethodExceptionOffset);
    pc >= exception.filter(|start| blob.code.contains(start)).map_or(deopt, |start| start.min(deopt))
}

fn is_in_deopt_handler(jvm: &Jvm<'_>, blob: &Blob, pc: u64) -> bool {
    blob.deopt_handlers(jvm).into_iter().flatten().any(|start| pc >= start)
}
