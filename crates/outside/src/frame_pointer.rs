//! Working out a sleeper's frame pointer, which the kernel does not show.
//!
//! It is needed when a walk comes to a function that keeps one before any callee has saved it. That function's prologue says
//! how far the frame pointer is above the stack pointer. If it has taken more stack since, as `alloca` does, the frames of
//! calls that ended long ago lie in between, so a frame record counts only if it alone is of a call to this very function.

use tickscope_guests::Fields;
use tickscope_guests::instructions::{Action, Operand, RBP, RSP, decode};
use tickscope_unwind::{FramePlace, ProcessMemory};

use crate::memory::SampledThread;
use crate::modules::ModuleMap;

const MAX_FUNCTION_BYTES: u64 = 64 << 10;
/// How much further up than the prologue says it is looked for.
const MAX_EXTRA_BYTES: u64 = 256 << 10;

/// The bytes that a function's prologue takes of the stack after it has set the frame pointer, and whether the function
/// never takes more.
fn frame_size(mut code: &[u8]) -> (u64, bool) {
    const SETS_FRAME_POINTER: Action =
        Action::Move { to: Operand::Register(RBP), from: Operand::Register(RSP) };
    let (mut taken, mut is_in_prologue, mut is_fixed) = (None, true, true);
    while let Some(instruction) = decode(code) {
        code = &code[instruction.length as usize..];
        let Some(taken) = &mut taken else {
            taken = (instruction.action == SETS_FRAME_POINTER).then_some(0);
            continue;
        };
        match instruction.action {
            Action::Push(_) if is_in_prologue => *taken += 8,
            Action::Offset(RSP, RSP, change @ ..0) if is_in_prologue => {
                *taken += u64::from(change.unsigned_abs())
            }
            // An epilogue.
            Action::Offset(RSP, RSP, 0..)
            | Action::Offset(RSP, RBP, _)
            | Action::Move { to: Operand::Register(RSP), from: Operand::Register(RBP) } => {}
            Action::Push(_)
            | Action::Offset(RSP, ..)
            | Action::Move { to: Operand::Register(RSP), .. }
            | Action::AddRegister(RSP)
            | Action::Mask(RSP, _)
            | Action::Change(RSP) => is_fixed = false,
            Action::Call(_)
            | Action::Return
            | Action::Jump(_)
            | Action::Branch(_)
            | Action::JumpTo(_)
            | Action::Switch => {
                is_in_prologue = false;
            }
            _ => {}
        }
    }
    // What could not be decoded may take more.
    (taken.unwrap_or(0), is_fixed && taken.is_some() && code.is_empty())
}

/// Where the call or the jump that ends at `end` goes, if no register decides that. `opcodes` are those of its direct form
/// and of the one through memory.
fn target_of(memory: &dyn ProcessMemory, end: u64, opcodes: [u8; 2]) -> Option<u64> {
    let [prefix, opcode, distance @ ..] = memory.bytes_at::<6>(end.checked_sub(6)?, 0)?;
    let target = end.wrapping_add_signed(i32::from_le_bytes(distance).into());
    match (prefix, opcode) {
        _ if opcode == opcodes[0] => Some(target),
        (0xff, _) if opcode == opcodes[1] => memory.read_u64(target),
        _ => None,
    }
}

/// Whether the call before a return address goes to `function`, perhaps through a PLT stub.
fn is_call_of(memory: &dyn ProcessMemory, return_address: u64, function: u64) -> bool {
    const CALLS: [u8; 2] = [0xe8, 0x15];
    const JUMPS: [u8; 2] = [0xe9, 0x25];
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    let through_stub = |stub: u64| {
        let start = if memory.bytes_at(stub, 0)? == ENDBR64 { stub + 4 } else { stub };
        target_of(memory, start + decode(&memory.bytes_at::<8>(start, 0)?)?.length, JUMPS)
    };
    target_of(memory, return_address, CALLS)
        .is_some_and(|target| target == function || through_stub(target) == Some(function))
}

/// The address of this frame's record.
pub fn find(thread: &SampledThread<'_>, modules: &ModuleMap, frame: FramePlace) -> Option<u64> {
    let function =
        modules.holding(frame.pc).filter(|_| cfg!(target_arch = "x86_64"))?.function_at(frame.pc)?;
    let mut code = vec![0; (function.end - function.start).min(MAX_FUNCTION_BYTES) as usize];
    let length = thread.rest.read(function.start, &mut code);
    let (size, is_fixed) = frame_size(&code[..length]);
    let lowest = frame.sp + size;
    if is_fixed {
        return Some(lowest);
    }
    let records = (lowest..lowest + MAX_EXTRA_BYTES)
        .step_by(8)
        .map_while(|place| Some((place, thread.read_u64(place + 8)?)));
    let mut matching = records.filter(|&(_, return_address)| {
        modules.holding(return_address).is_some() && is_call_of(thread.rest, return_address, function.start)
    });
    let (place, _) = matching.next()?;
    matching.next().is_none().then_some(place)
}
