//! Taking the native walk through traces, and through the parts of the interpreter where its unwind tables are wrong.
//!
//! A trace is jumped to, and only lowers the stack pointer under the interpreter's C frame. So a step out of one goes
//! to that C frame, as if it had made a call, and the tables take the walk on from there.

use tickscope_reader::{Fields, NativeFrame, Target, Thread};
use tickscope_unwind::Caller;

use super::objects::{c_frame, is_object, kind, state};
use super::sites::Site;
use super::trace::Trace;
use super::vm::Vm;

/// The note that has the number of the last trace that took a search.
const TRACE_NOTE: usize = 0;

const PUSH_BYTE: u8 = 0x6a;
const JUMP_SHORT: u8 = 0xeb;
const JUMP: u8 = 0xe9;

pub fn step_assembly(target: &Target<'_>, frame: NativeFrame) -> Option<Caller> {
    let vm: Vm = target.layout();
    // The C frame begins with rbp, rbx, r15 and r14, whose pushes and pops take 1, 1, 2 and 2 bytes of code.
    let pushed_words = match vm.site(frame.pc) {
        (Site::Helper, _) => 0,
        (Site::Prologue(before), offset) => {
            *[0, 1, 2, 2, 3, 3, 4].get(before.wrapping_add(offset) as usize)?
        }
        (Site::Epilogue, offset) => *[4, 4, 3, 3, 2, 1, 0].get(offset as usize)?,
        (Site::EnteringTrace | Site::LeavingTrace | Site::Exiting { .. }, _) => {
            let (address, _) = c_frame_above(target.thread, frame.sp)?;
            return Some(step_to_c_frame(&vm, address));
        }
        // As the C++ runtime's unwinder delivers an error, it overwrites its own return address with the interpreter's.
        (Site::Ordinary | Site::Linked(..), _)
            if frame.pc != vm.pc_under_trace() && state_of(target.thread, frame.sp).is_none() =>
        {
            let (address, _) = c_frame_above(target.thread, frame.sp)?;
            return Some(step_to_c_frame(&vm, address));
        }
        _ => return None,
    };
    step_over(target.thread, frame, pushed_words)
}

pub fn step_generated(target: &mut Target<'_>, frame: NativeFrame, is_leaf: bool) -> Option<Caller> {
    let (thread, vm) = (target.thread, target.layout::<Vm>());
    if let Some((address, state)) = c_frame_above(thread, frame.sp)
        && let Some(globals) = thread.pointer_at(state, state::GLOBALS)
        && thread.pointer_at(globals, vm.globals.jit_base).is_some()
        && code_at(target, &vm, globals, frame.pc, is_leaf).is_some()
    {
        return Some(step_to_c_frame(&vm, address));
    }
    if is_leaf { step_callback_stub(thread, &vm, frame) } else { None }
}

/// What the JIT has generated.
pub enum Code {
    Trace(Trace),
    /// A failed guard jumps to a stub, which pushes its number and jumps to the exit handler.
    ExitStub,
}

pub fn code_at(target: &mut Target<'_>, vm: &Vm, globals: u64, pc: u64, is_leaf: bool) -> Option<Code> {
    let thread = target.thread;
    if let Some(trace) = Trace::known(thread, &vm.globals, globals, pc, target.notes[TRACE_NOTE] as u32) {
        return Some(Code::Trace(trace));
    }
    if is_leaf && matches!(thread.u8_at(pc, 0)?, PUSH_BYTE | JUMP_SHORT | JUMP) {
        return Some(Code::ExitStub);
    }
    let trace = Trace::search(thread, &vm.globals, globals, pc)?;
    target.notes[TRACE_NOTE] = trace.number.into();
    Some(Code::Trace(trace))
}

/// C calls an FFI callback through a stub, in a page that begins with the address which the stubs jump to.
fn step_callback_stub(thread: &dyn Thread, vm: &Vm, frame: NativeFrame) -> Option<Caller> {
    const LOAD_AL: u8 = 0xb0;
    const PUSH_RBP: u8 = 0x55;
    if thread.read_u64(frame.pc & !0xfff)? != vm.callback_entry() {
        return None;
    }
    let has_pushed = !matches!(thread.u8_at(frame.pc, 0)?, LOAD_AL | JUMP_SHORT | PUSH_RBP);
    step_over(thread, frame, has_pushed.into())
}

/// Leaves a function that has pushed this many registers, of which the first is rbp.
fn step_over(thread: &dyn Thread, frame: NativeFrame, pushed_words: u64) -> Option<Caller> {
    let slot = frame.sp.checked_add(pushed_words.wrapping_mul(8))?;
    let fp = if pushed_words == 0 { frame.fp } else { thread.read_u64(slot.wrapping_sub(8))? };
    Some(Caller { return_address: thread.read_u64(slot)?, sp: slot.checked_add(8)?, fp })
}

fn step_to_c_frame(vm: &Vm, address: u64) -> Caller {
    Caller { return_address: vm.pc_under_trace().wrapping_add(1), sp: address, fp: 0 }
}

/// The state that the C frame at this address runs.
pub fn state_of(thread: &dyn Thread, address: u64) -> Option<u64> {
    thread.u64_at(address, c_frame::STATE).filter(|&state| is_object(thread, state, kind::STATE))
}

/// The nearest C frame above a trace's stack pointer, and its state. A trace knows its own stack adjustment, but that is
/// not in force in its first and last instructions, or in the exit handler. A C frame is sure: its state links to it.
fn c_frame_above(thread: &dyn Thread, sp: u64) -> Option<(u64, u64)> {
    /// The most spill slots that a trace can have, with the registers that the exit handler saves.
    const MAX_DISTANCE: u64 = 1024 + 256 + 32;
    /// The exit handler makes protected calls, whose C frames come first in the state's list.
    const MAX_INNER_FRAMES: usize = 8;
    for address in (sp.checked_add(16)? & !15..sp.checked_add(MAX_DISTANCE)?).step_by(16) {
        let state = thread.u64_at(address, c_frame::STATE)?;
        if !is_object(thread, state, kind::STATE) {
            continue;
        }
        let mut listed = thread.u64_at(state, state::C_FRAME)? & !c_frame::FLAGS;
        for _ in 0..MAX_INNER_FRAMES {
            if listed == address {
                return Some((address, state));
            }
            if !(1..address).contains(&listed) {
                break;
            }
            listed = thread.u64_at(listed, c_frame::PREVIOUS).unwrap_or(0) & !c_frame::FLAGS;
        }
    }
    None
}
