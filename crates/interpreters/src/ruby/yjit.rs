//! Stepping over the native frame of YJIT's code, which has no unwind tables.
//!
//! All the methods that one entry into that code runs share one native frame. On x86-64 it holds three saved registers,
//! with a frame pointer only under `--yjit-perf`, and a few more words around some calls. None of those words is a return
//! address, so the first that is one is the frame's own. On aarch64 the frame always has a frame pointer.

use tickscope_reader::{Architecture, Fields, NativeFrame, NativeStack, Notes};
use tickscope_unwind::Caller;

use super::context::Context;
use super::control::ControlFrame;
use super::vm::{NOTE_JIT_CODE, Vm};

const SAVED_REGISTER_BYTES: u64 = 24;
const MAX_FRAME_BYTES: u64 = 192;
/// The largest region that any version reserves for code by default.
const REGION_BYTES: u64 = 256 << 20;
const MAX_FRAMES_SEARCHED: usize = 128;

pub fn step(vm: &Vm<'_>, notes: &mut Notes, frame: NativeFrame, is_leaf: bool) -> Option<Caller> {
    let caller = match vm.thread.architecture() {
        Architecture::X86_64 => caller_by_search(vm, frame, is_leaf)?,
        Architecture::Aarch64 => {
            let [fp, return_address] = vm.words(frame.fp)?;
            if frame.fp.checked_sub(frame.sp)? > MAX_FRAME_BYTES || !vm.code.contains(&return_address) {
                return None;
            }
            Caller { return_address, sp: frame.fp.checked_add(16)?, fp }
        }
    };
    if is_in_region(vm, notes, frame)? { Some(caller) } else { None }
}

/// Whether the thread is in generated code that has moved on from the control frame at `address`, or has not got to it.
/// That code keeps its frame in a register. The YJIT of 3.1 publishes a C method's frame while it is still an old one.
pub fn runs_another_frame(vm: &Vm<'_>, address: u64, native: NativeStack<'_>) -> bool {
    const R13: u16 = 13;
    native.0.first().is_some_and(|leaf| leaf.is_generated)
        && vm.thread.architecture() == Architecture::X86_64
        && vm.thread.register(R13).is_some_and(|running| running != address)
        && ControlFrame::jit_return(vm, address) != Some(0)
}

fn caller_by_search(vm: &Vm<'_>, frame: NativeFrame, is_leaf: bool) -> Option<Caller> {
    // Only the leaf can be in the middle of saving or restoring its registers.
    let lowest = frame.sp.checked_add(if is_leaf { 0 } else { SAVED_REGISTER_BYTES })?;
    // A call leaves its return address 8 bytes off a multiple of 16.
    for slot in ((lowest | 8)..frame.sp.checked_add(MAX_FRAME_BYTES)?).step_by(16) {
        let return_address = vm.word(slot, 0)?;
        if vm.code.contains(&return_address) && follows_call(vm, return_address) {
            let has_frame_pointer = frame.fp.wrapping_add(8) == slot;
            let fp = if has_frame_pointer { vm.word(frame.fp, 0)? } else { frame.fp };
            return Some(Caller { return_address, sp: slot.checked_add(8)?, fp });
        }
    }
    None
}

/// The call is through a register, or else it is to a function that jumped to the generated code.
fn follows_call(vm: &Vm<'_>, address: u64) -> bool {
    matches!(
        vm.thread.bytes_at::<6>(address.wrapping_sub(6), 0),
        Some([.., 0xff, 0xd0..=0xd7] | [_, 0xe8, ..] | [0xff, 0x15, ..])
    )
}

/// Whether the frame's code is YJIT's, and not that of some other generator. A control frame that YJIT runs has an
/// address in its region.
fn is_in_region(vm: &Vm<'_>, notes: &mut Notes, frame: NativeFrame) -> Option<bool> {
    let is_near = |address: u64| address != 0 && address.abs_diff(frame.pc) < REGION_BYTES;
    if is_near(notes[NOTE_JIT_CODE]) {
        return Some(true);
    }
    let frames = Context::find(vm, notes, frame.sp)?.frames;
    // The code may be leaving a frame that it has already popped.
    let popped = frames.start.checked_sub(vm.offsets.control_frame_bytes)?;
    for address in
        (popped..frames.end).step_by(vm.offsets.control_frame_bytes as usize).take(MAX_FRAMES_SEARCHED)
    {
        let jit_return = ControlFrame::jit_return(vm, address)?;
        if is_near(jit_return) {
            notes[NOTE_JIT_CODE] = jit_return;
            return Some(true);
        }
    }
    Some(false)
}
