//! Working out a sleeper's frame pointer, which the kernel does not show.
//!
//! It is needed when a walk comes to a function that keeps one before any callee has saved it. That function's prologue says
//! how far the frame pointer is above the stack pointer. If it has taken more stack since, as `alloca` does, the frames of
//! calls that ended long ago lie in between, so a frame record counts only if it alone is of a call to this very function.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use tickscope_unwind::{FramePlace, ProcessMemory};

use crate::memory::SampledThread;
use crate::modules::ModuleMap;

const MAX_FUNCTION_BYTES: u64 = 64 << 10;
/// How much further up than the prologue says it is looked for.
const MAX_EXTRA_BYTES: u64 = 256 << 10;

/// The bytes that a function's prologue takes of the stack after it has set the frame pointer, and whether the function
/// never takes more.
fn frame_size(code: &[u8]) -> (u64, bool) {
    let (mut taken, mut is_in_prologue, mut is_fixed) = (None, true, true);
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        let (first, second) = (instruction.op0_register(), instruction.op1_register());
        let Some(taken) = &mut taken else {
            if instruction.mnemonic() == Mnemonic::Mov && (first, second) == (Register::RBP, Register::RSP) {
                taken = Some(0);
            }
            continue;
        };
        is_in_prologue &= instruction.flow_control() == FlowControl::Next;
        let more = match instruction.code() {
            _ if instruction.mnemonic() == Mnemonic::Push => 8,
            _ if first != Register::RSP => continue,
            Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 => instruction.immediate(1) as i64,
            // Compilers add -128, because 128 does not fit in a byte.
            Code::Add_rm64_imm8 | Code::Add_rm64_imm32 => -(instruction.immediate(1) as i64),
            // An epilogue.
            _ if second == Register::RBP || instruction.memory_base() == Register::RBP => continue,
            _ => {
                is_fixed = false;
                continue;
            }
        };
        if more > 0 && is_in_prologue {
            *taken += more as u64;
        } else if more > 0 {
            is_fixed = false;
        }
    }
    (taken.unwrap_or(0), is_fixed && taken.is_some())
}

fn decode_at(memory: &dyn ProcessMemory, address: u64) -> Instruction {
    let mut bytes = [0; 15];
    let length = memory.read(address, &mut bytes);
    Decoder::with_ip(64, &bytes[..length], address, DecoderOptions::NONE).decode()
}

/// Where a call or a jump goes, if no register decides that.
fn target_of(memory: &dyn ProcessMemory, instruction: &Instruction) -> Option<u64> {
    match instruction.op0_kind() {
        OpKind::NearBranch64 => Some(instruction.near_branch64()),
        OpKind::Memory if instruction.is_ip_rel_memory_operand() => {
            memory.read_u64(instruction.ip_rel_memory_address())
        }
        _ => None,
    }
}

/// Whether the call before a return address goes to `function`, perhaps through a PLT stub.
fn is_call_of(memory: &dyn ProcessMemory, return_address: u64, function: u64) -> bool {
    let calls = [5, 6].into_iter().map(|length| decode_at(memory, return_address - length));
    let mut targets = calls
        .filter(|call| call.mnemonic() == Mnemonic::Call && call.next_ip() == return_address)
        .filter_map(|call| target_of(memory, &call));
    targets.any(|target| {
        let first = decode_at(memory, target);
        let jump =
            if first.mnemonic() == Mnemonic::Endbr64 { decode_at(memory, first.next_ip()) } else { first };
        target == function || (jump.mnemonic() == Mnemonic::Jmp && target_of(memory, &jump) == Some(function))
    })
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
