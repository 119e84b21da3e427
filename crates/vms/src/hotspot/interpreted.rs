//! The step from a frame of the interpreter, and what such a frame holds (`frame_x86.hpp`,
//! `templateInterpreterGenerator_x86.cpp`).
//!
//! `rbp` points at the frame, except in a method's entry before the frame is built, and after it is removed. There `rbp`
//! is the caller's, which may well be some older frame of the interpreter. So we look ahead: the frame is there if the code
//! uses it, or goes on to the next bytecode, before it builds one or leaves.

use tickscope_reader::{NativeFrame, RawFrame};
use tickscope_unwind::Caller;

use super::code_cache::is_in_interpreter;
use super::exits::{
    caller_of_frame, caller_of_future_frame, caller_on_top, caller_with_exception, with_sender_sp,
};
use super::jvm::{Jvm, Known};
use super::lookahead::{Exit, Lookahead, R13, register_of};
use super::methods::Method;
use crate::instructions::{Action, Operand, RBP, RSP};

/// How far below `rbp` the frame holds its caller's stack pointer, and its `Method`.
const SENDER_SP: u64 = 8;
const METHOD: u64 = 24;
const BUDGET: usize = 96;

pub struct InterpretedStep {
    pub caller: Option<Caller>,
    /// The frame is all there, so it has a method to show.
    pub is_whole: bool,
}

/// How far below `rbp` the frame holds the address of its bytecode. Java 9 added a word for the class.
fn bytecode_slot(jvm: &Jvm<'_>) -> u64 {
    if jvm.release == 8 { 56 } else { 64 }
}

/// `has_called_java` says that the frame is known to be at a call of a Java method.
pub fn step(jvm: &Jvm<'_>, frame: &NativeFrame, is_leaf: bool, has_called_java: bool) -> InterpretedStep {
    if !has_called_java && let Some(caller) = caller_without_frame(jvm, frame, is_leaf) {
        return InterpretedStep { caller: Some(caller), is_whole: false };
    }
    let Some(built_bytes) = frame.fp.checked_sub(frame.sp) else {
        return InterpretedStep { caller: None, is_whole: false };
    };
    // The first word that an entry pushes is `r13`.
    let sender_sp = if built_bytes == 0 && is_leaf {
        register_of(jvm.thread, R13)
    } else {
        jvm.thread.read_u64(frame.fp.wrapping_sub(SENDER_SP))
    };
    let caller = caller_of_frame(jvm, frame.fp.wrapping_add(16)).zip(sender_sp);
    InterpretedStep {
        caller: caller.map(|(caller, sp)| Caller { sp, ..caller }),
        is_whole: built_bytes >= bytecode_slot(jvm),
    }
}

/// The caller, if the code has no frame of its own here. After a subroutine of the interpreter's, or a call that is about
/// to be made, the caller is the interpreter again, with the same `rbp`.
fn caller_without_frame(jvm: &Jvm<'_>, frame: &NativeFrame, is_leaf: bool) -> Option<Caller> {
    let code = jvm.known(Known::InterpreterStart)..jvm.known(Known::InterpreterEnd);
    let mut ahead = Lookahead::new(jvm.thread, frame, is_leaf, code);
    for _ in 0..BUDGET {
        let instruction = ahead.fetch()?;
        let uses_frame = matches!(instruction.operand, Operand::Memory(RBP, _) | Operand::Indexed(Some(RBP)));
        if uses_frame || instruction.action == Action::Leave {
            return None;
        }
        if instruction.action == (Action::Move { to: Operand::Register(RBP), from: Operand::Register(RSP) }) {
            let caller = caller_of_future_frame(&ahead, ahead.register(RSP)?.checked_add(16)?)?;
            return Some(with_sender_sp(&ahead, caller));
        }
        if let Some(exit) = ahead.exit(instruction) {
            let caller = caller_at_exit(jvm, &ahead, exit, frame.sp)?;
            return jvm.is_generated(caller.return_address).then_some(caller);
        }
        ahead.run(instruction)?;
    }
    None
}

fn caller_at_exit(jvm: &Jvm<'_>, ahead: &Lookahead<'_>, exit: Exit, first_sp: u64) -> Option<Caller> {
    match exit {
        Exit::JumpThroughTable => None,
        Exit::Return | Exit::Jump | Exit::JumpThroughMemory => caller_on_top(ahead),
        Exit::JumpToRegister(register) => caller_with_exception(jvm, ahead).or_else(|| {
            let return_address = ahead.register(register)?;
            // The interpreter can do without its stack pointer, which is lost if it was kept in a register during a call.
            let sp = ahead.register(RSP).or(is_in_interpreter(jvm, return_address).then_some(first_sp))?;
            Some(Caller { return_address, sp, fp: ahead.register(RBP)? })
        }),
    }
}

/// The method and line of a whole frame. The interpreter keeps its place in `r13`, and saves it only when it calls.
pub fn frame(jvm: &Jvm<'_>, fp: u64, is_leaf: bool) -> Option<RawFrame> {
    let method = Method::at(jvm, jvm.thread.read_u64(fp.checked_sub(METHOD)?)?)?;
    let live = if is_leaf { register_of(jvm.thread, R13) } else { None };
    let index = match live.and_then(|address| method.bytecode_index(address)) {
        Some(index) => Some(index),
        None => method.bytecode_index(jvm.thread.read_u64(fp.checked_sub(bytecode_slot(jvm))?)?),
    };
    method.frame(jvm, index)
}
