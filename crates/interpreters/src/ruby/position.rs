//! Which instruction a control frame is running. A position is the address of any word of it, or zero if it is not known.
//!
//! A frame's `pc` lies between two instructions, and mostly the first of them is running. But `pc` is advanced only once
//! an instruction has begun, and after a jump the one before it has not run at all. Bytecode names an instruction by the
//! address of its native code, so for the innermost frame the native pc tells which of the two is running.

use tickscope_reader::{Architecture, Fields, NativeFrame, NativeStack};

use super::control::ControlFrame;
use super::vm::Vm;

/// About the length of an instruction's native code, without the parts that the compiler moved elsewhere.
const MAX_INSTRUCTION_BYTES: u64 = 192;
const MAX_INSTRUCTION_WORDS: u64 = 5;

pub fn of_caller(frame: &ControlFrame) -> u64 {
    frame.pc.wrapping_sub(8)
}

/// `runner` is the index of the frame's `vm_exec`, or the end of the stack if that was not found.
pub fn of_innermost(vm: &Vm<'_>, frame: &ControlFrame, native: NativeStack<'_>, runner: usize) -> u64 {
    let callees = native.0.get(..runner).unwrap_or_default();
    let is_runner_known = runner < native.end();
    let may_be_compiled = !is_runner_known || callees.iter().any(|callee| callee.is_generated);
    if may_be_compiled && ControlFrame::jit_return(vm, frame.address) != Some(0) {
        return 0;
    }
    if !is_runner_known {
        return of_caller(frame);
    }
    if runs_zjit(vm, callees) {
        return 0;
    }
    if let Some((eval_loop, helpers)) = callees.split_last()
        && (helpers.is_empty() || vm.offsets.advances_late)
        && has_begun_next(vm, frame.pc, eval_loop.pc) == Some(true)
    {
        frame.pc
    } else {
        of_caller(frame)
    }
}

/// ZJIT leaves no mark in the control frame. But its code is entered through a trampoline, straight from `vm_exec` or its
/// eval loop, and those call little else outside the interpreter.
fn runs_zjit(vm: &Vm<'_>, callees: &[NativeFrame]) -> bool {
    let is_outside = |frame: &NativeFrame| !vm.code.contains(&frame.pc);
    callees.windows(2).rev().take(2).any(|pair| pair.iter().all(is_outside))
}

fn has_begun_next(vm: &Vm<'_>, pc: u64, native_pc: u64) -> Option<bool> {
    let distance = |code: u64| native_pc.wrapping_sub(code).min(MAX_INSTRUCTION_BYTES);
    let next = vm.word(pc, 0).filter(|word| vm.code.contains(word))?;
    let mut earlier = (1..=MAX_INSTRUCTION_WORDS).filter_map(|words| vm.word(pc.wrapping_sub(words << 3), 0));
    let into_previous = earlier.find(|word| vm.code.contains(word)).map_or(MAX_INSTRUCTION_BYTES, distance);
    if distance(next).min(into_previous) < MAX_INSTRUCTION_BYTES {
        Some(distance(next) <= into_previous)
    } else {
        is_dispatching(vm, native_pc)
    }
}

/// Whether the indirect jump to the next instruction is at `native_pc`, or just after it.
fn is_dispatching(vm: &Vm<'_>, native_pc: u64) -> Option<bool> {
    const BRANCH_TO_REGISTER: u32 = 0xd61f_0000;
    Some(match vm.thread.architecture() {
        Architecture::X86_64 => {
            let code = vm.thread.bytes_at::<6>(native_pc, 0)?;
            code.windows(2).any(|pair| matches!(pair, [0xff, operand] if operand & 0x38 == 0x20))
        }
        Architecture::Aarch64 => vm.thread.u32_at(native_pc, 0)? & !0x3e0 == BRANCH_TO_REGISTER,
    })
}
