//! Rules for x86-64 code that no table covers. Each function recognises the eight bytes at an instruction.

use super::instruction::{Effect, decode};
use super::packing::above_sp;
use crate::rule::Rule;

/// The return address is at the top of the stack.
pub const NO_FRAME: Rule = above_sp(1);

/// In a function's first and last instructions, the frame pointer is the caller's.
pub fn at_function_edge(code: u64) -> Rule {
    match code.to_le_bytes() {
        // ret; ret n; rep ret
        [0xc3 | 0xc2, ..] | [0xf3, 0xc3, ..] => NO_FRAME,
        // push rbp, then mov rbp, rsp in either encoding
        [0x55, 0x48, 0x89, 0xe5, ..] | [0x55, 0x48, 0x8b, 0xec, ..] => NO_FRAME,
        // HotSpot's probe of the stack, then push rbp
        [0x89, 0x84, 0x24, _, _, _, 0xff, 0x55] => NO_FRAME,
        // HotSpot's safepoint poll after pop rbp: cmp rsp, [r15 + n], then ja, then ret
        [0x49, 0x3b, 0xa7, _, _, 0, 0, 0x0f]
        | [0x49, 0x3b, 0x67, _, 0x0f, 0x87, ..]
        | [0x0f, 0x87, _, _, _, _, 0xc3, _] => NO_FRAME,
        // endbr64, then push rbp
        [0xf3, 0x0f, 0x1e, 0xfa, 0x55, ..] => NO_FRAME,
        // mov rbp, rsp
        [0x48, 0x89, 0xe5, ..] | [0x48, 0x8b, 0xec, ..] => above_sp(2),
        _ => Rule::GUESS,
    }
}

/// Some linkers write no tables for PLT stubs.
pub fn in_stub(code: u64) -> Rule {
    match code.to_le_bytes() {
        // endbr64
        [0xf3, 0x0f, 0x1e, 0xfa, ..] => NO_FRAME,
        // jmp [rip + n], alone or after bnd
        [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..] => NO_FRAME,
        // mov r11d, n, then jmp [rip + n]
        [0x41, 0xbb, _, _, _, _, 0xff, 0x25] => NO_FRAME,
        // test rax, rax; jl; jz; ret: glibc's clone, whose table ends before the system call
        [0x48, 0x85, 0xc0, 0x7c, _, 0x74, 0x01, 0xc3] => NO_FRAME,
        _ => at_function_edge(code),
    }
}

/// These eight bytes are those before an address.
pub fn ends_with_call(code: u64) -> bool {
    let bytes = code.to_le_bytes();
    let mut endings = (1..7).filter_map(|start| bytes.get(start..));
    endings.any(|ending| decode(ending) == Some((ending.len(), Effect::Calls)))
}

pub fn returns_from_signal(code: u64) -> bool {
    // mov rax, 15 or mov eax, 15, then syscall
    matches!(code.to_le_bytes(), [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f] | [0xb8, 15, 0, 0, 0, 0x0f, 0x05, _])
}
