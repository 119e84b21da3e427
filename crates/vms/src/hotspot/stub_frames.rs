//! The step from a frame of a stub: an adapter, a vtable or itable stub, an intrinsic, or a way into or out of the JVM.

use tickscope_reader::{Fields, NativeFrame};
use tickscope_unwind::Caller;

use super::code_cache::Blob;
use super::exits::{
    caller_of_frame, caller_of_future_frame, caller_on_top, caller_with_exception, with_sender_sp,
};
use super::jvm::{Jvm, Known};
use super::lookahead::{Exit, Lookahead};
use crate::instructions::{Action, RBP, RSP};

/// The unrolled loops of some hash functions are nearly this long, and use `rbp` for data.
const BUDGET: usize = 8192;
const MAX_FRAME_BYTES: u64 = 1 << 16;

/// Whether the frame is that through which native code has called Java.
pub fn is_entry_frame(jvm: &Jvm<'_>, frame: &NativeFrame) -> bool {
    !frame.is_interrupted && frame.pc.wrapping_add(1) == jvm.known(Known::CallStubReturn)
}

pub fn step(jvm: &Jvm<'_>, blob: &Blob, frame: &NativeFrame, is_leaf: bool) -> Option<Caller> {
    if is_entry_frame(jvm, frame) {
        return caller_of_frame(jvm, frame.fp.checked_add(16)?);
    }
    let start = || Lookahead::new(jvm.thread, frame, is_leaf, blob.code.clone());
    caller_of_declared_frame(jvm, blob, frame)
        .or_else(|| caller_of_intrinsic(jvm, blob, frame))
        .or_else(|| caller_at_way_out(jvm, blob, start()))
        .or_else(|| caller_by_frame_size(jvm, blob, start(), frame.is_interrupted))
}

/// A stub that declares the size of its frame has built it if `rbp` points at the end of that.
fn caller_of_declared_frame(jvm: &Jvm<'_>, blob: &Blob, frame: &NativeFrame) -> Option<Caller> {
    if !is_frame_built(jvm, blob, frame.sp, frame.fp)? {
        return None;
    }
    caller_of_frame(jvm, frame.fp.checked_add(16)?).filter(|caller| jvm.is_generated(caller.return_address))
}

fn is_frame_built(jvm: &Jvm<'_>, blob: &Blob, sp: u64, fp: u64) -> Option<bool> {
    let frame_bytes = blob.frame_bytes(jvm)?;
    Some(frame_bytes != 0 && sp.checked_add(frame_bytes) == fp.checked_add(16))
}

/// Most intrinsics keep a frame pointer. It is the stub's own if its return address follows a call of the stub. That would
/// not hold for a stub that ends in a tail call, as a vtable's does: `rbp` may be that of a method which it has led to.
fn caller_of_intrinsic(jvm: &Jvm<'_>, blob: &Blob, frame: &NativeFrame) -> Option<Caller> {
    if frame.fp.checked_sub(frame.sp)? > MAX_FRAME_BYTES
        || !blob.name(jvm)?.as_bytes().starts_with(b"StubRoutines")
    {
        return None;
    }
    let caller = caller_of_frame(jvm, frame.fp.checked_add(16)?)?;
    if !jvm.is_generated(caller.return_address) {
        return None;
    }
    let callee = match jvm.thread.bytes_at::<13>(caller.return_address.checked_sub(13)?, 0)? {
        // mov r10, address; call r10
        [0x49, 0xba, address @ .., 0x41, 0xff, 0xd2] => u64::from_le_bytes(address),
        [.., 0xe8, a, b, c, d] => {
            caller.return_address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())
        }
        _ => return None,
    };
    blob.code.contains(&callee).then_some(caller)
}

fn caller_at_way_out(jvm: &Jvm<'_>, blob: &Blob, mut ahead: Lookahead<'_>) -> Option<Caller> {
    for _ in 0..BUDGET {
        let instruction = ahead.fetch()?;
        match ahead.exit(instruction) {
            Some(exit) => match caller_at_exit(jvm, blob, &ahead, exit) {
                Some(caller) => return Some(caller),
                None => ahead.turn_back()?,
            },
            None => ahead.run(instruction)?,
        }
        // Deoptimisation moves the stack pointer by amounts that we do not follow.
        ahead.register(RSP).or(ahead.register(RBP))?;
    }
    None
}

fn caller_at_exit(jvm: &Jvm<'_>, blob: &Blob, ahead: &Lookahead<'_>, exit: Exit) -> Option<Caller> {
    match exit {
        Exit::Return => return caller_on_top(ahead),
        // C1's stubs pass an exception on to another stub with their frame still there.
        Exit::Jump if is_frame_built(jvm, blob, ahead.register(RSP)?, ahead.register(RBP)?)? => {
            return caller_of_future_frame(ahead, ahead.register(RBP)?.checked_add(16)?)
                .filter(|caller| jvm.is_generated(caller.return_address));
        }
        Exit::JumpThroughTable => return None,
        Exit::Jump | Exit::JumpThroughMemory => {}
        Exit::JumpToRegister(register) => {
            if let Some(caller) = caller_with_exception(jvm, ahead) {
                return Some(caller);
            }
            if let Some(return_address) = ahead.register(register)
                && ahead.stack_word(-8) == Some(return_address)
            {
                return Some(Caller { return_address, sp: ahead.register(RSP)?, fp: ahead.register(RBP)? });
            }
        }
    }
    // What is left is a tail call, of a Java method or of another stub.
    let caller = caller_on_top(ahead).filter(|caller| jvm.is_generated(caller.return_address))?;
    let name = blob.name(jvm)?;
    let is_adapter = name.as_bytes().windows(8).any(|word| word == b"adapters");
    // An adapter jumps to a fixed address only if the call has to be resolved anew, and has not set `r13` by then.
    Some(if is_adapter && exit != Exit::Jump { with_sender_sp(ahead, caller) } else { caller })
}

/// A stub that declares the size of its frame has built it by its first call.
fn caller_by_frame_size(
    jvm: &Jvm<'_>,
    blob: &Blob,
    mut ahead: Lookahead<'_>,
    is_interrupted: bool,
) -> Option<Caller> {
    let frame_bytes = blob.frame_bytes(jvm).filter(|&bytes| bytes != 0)?;
    for _ in 0..BUDGET {
        if is_interrupted {
            let instruction = ahead.fetch()?;
            if !matches!(instruction.action, Action::Call(_)) {
                ahead.run(instruction)?;
                continue;
            }
        }
        let caller = caller_of_future_frame(&ahead, ahead.register(RSP)?.checked_add(frame_bytes)?)?;
        return jvm.is_generated(caller.return_address).then_some(caller);
    }
    None
}
