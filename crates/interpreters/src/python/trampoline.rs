//! Stepping over the trampolines through which CPython calls each function when the user has asked for `-X perf`. They have
//! no unwind tables, and their names would only repeat the frames that we read.

use tickscope_reader::{Architecture, Fields, NativeFrame, Thread};
use tickscope_unwind::Caller;

/// What lies at the top of the stack.
enum Top {
    ReturnAddress,
    /// A word of padding, and then the return address.
    Padding,
    /// The caller's frame pointer, and then the return address.
    FrameRecord,
}

pub fn caller(
    thread: &dyn Thread,
    NativeFrame { pc, sp, fp, .. }: NativeFrame,
    is_leaf: bool,
) -> Option<Caller> {
    let top = match thread.architecture() {
        // The call is two bytes long, and a caller's `pc` is its last.
        Architecture::X86_64 => on_x86_64(thread, if is_leaf { pc } else { pc.wrapping_sub(1) })?,
        Architecture::Aarch64 => on_aarch64(thread, pc & !3)?,
    };
    let (offset, fp) = match top {
        Top::ReturnAddress => (0, fp),
        Top::Padding => (8, fp),
        Top::FrameRecord => (8, thread.u64_at(sp, 0)?),
    };
    Some(Caller {
        return_address: thread.u64_at(sp, offset)?,
        sp: sp.checked_add(offset)?.checked_add(8)?,
        fp,
    })
}

/// The older form is `sub rsp, 8; call rcx; add rsp, 8; ret`, and the newer `push rbp; mov rbp, rsp; call rcx; pop rbp;
/// ret`. Either may begin with `endbr64`.
fn on_x86_64(thread: &dyn Thread, instruction: u64) -> Option<Top> {
    match thread.bytes_at::<10>(instruction, 0)? {
        [0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x83, 0xec, 8, 0xff, 0xd1]
        | [0xf3, 0x0f, 0x1e, 0xfa, 0x55, 0x48, 0x89, 0xe5, 0xff, 0xd1]
        | [0x48, 0x83, 0xec, 8, 0xff, 0xd1, ..]
        | [0x55, 0x48, 0x89, 0xe5, 0xff, 0xd1, ..] => return Some(Top::ReturnAddress),
        [0xff, 0xd1, 0x48, 0x83, 0xc4, 8, 0xc3, ..] => return Some(Top::Padding),
        [0x48, 0x89, 0xe5, 0xff, 0xd1, 0x5d, 0xc3, ..] | [0xff, 0xd1, 0x5d, 0xc3, ..] => {
            return Some(Top::FrameRecord);
        }
        _ => {}
    }
    // The instructions after the call are too common to know by themselves.
    match thread.bytes_at::<10>(instruction.checked_sub(6)?, 0)? {
        [.., 0xff, 0xd1, 0x48, 0x83, 0xc4, 8] => Some(Top::Padding),
        [.., 0xff, 0xd1, 0x5d, 0xc3, _, _] => Some(Top::FrameRecord),
        [0xff, 0xd1, 0x48, 0x83, 0xc4, 8, 0xc3, ..] | [_, _, _, 0xff, 0xd1, 0x5d, 0xc3, ..] => {
            Some(Top::ReturnAddress)
        }
        _ => None,
    }
}

/// Only the call is known here: `mov x29, sp; blr x3; ldp x29, x30, [sp], 16`. The walk leaves the other instructions by
/// their frame record.
fn on_aarch64(thread: &dyn Thread, instruction: u64) -> Option<Top> {
    let start = instruction.checked_sub(4)?;
    let words = [thread.u32_at(start, 0)?, thread.u32_at(start, 4)?, thread.u32_at(start, 8)?];
    (words == [0x9100_03fd, 0xd63f_0060, 0xa8c1_7bfd]).then_some(Top::FrameRecord)
}
