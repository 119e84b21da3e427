//! The interposers that cannot be written in Rust.

use core::arch::naked_asm;
use core::ffi::c_void;

use crate::{exec, jumps, sandbox, threads};

/// The kinds of relocation that store a function's address: `R_X86_64_64`, `GLOB_DAT` and `JUMP_SLOT`.
pub const BINDING_RELOCATIONS: [u32; 3] = [1, 6, 7];
/// How seccomp names the architecture.
pub const AUDIT_ARCH: u32 = 0xc000_003e;
pub const JUMP_BUFFER_HAS_MASK_AT: usize = 64;
/// The last word of the mask, which has room for far more signals than there are.
pub const JUMP_BUFFER_SPARE_AT: usize = 192;

/// Defines a function that shows its arguments to `$before`, and jumps with them to the function that that returns.
macro_rules! passing_by {
    ($name:ident, $before:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                "sub rsp, 56",
                ".cfi_adjust_cfa_offset 56",
                "mov [rsp], rdi", "mov [rsp + 8], rsi", "mov [rsp + 16], rdx", "mov [rsp + 24], rcx", "mov [rsp + 32], r8", "mov [rsp + 40], r9",
                "call {before}",
                "mov r11, rax",
                "mov rdi, [rsp]", "mov rsi, [rsp + 8]", "mov rdx, [rsp + 16]", "mov rcx, [rsp + 24]", "mov r8, [rsp + 32]", "mov r9, [rsp + 40]",
                "add rsp, 56",
                ".cfi_adjust_cfa_offset -56",
                // A variadic function is told that no argument is in a vector register.
                "xor eax, eax",
                "jmp r11",
                ".cfi_endproc",
                before = sym $before,
            )
        }
    };
}

passing_by!(__sigsetjmp, jumps::before_saving);
passing_by!(prctl, sandbox::before_prctl);
passing_by!(syscall, sandbox::before_syscall);

/// A new thread's first function. It jumps to the program's, so that no frame of ours stays on the stack.
#[unsafe(naked)]
pub unsafe extern "C" fn tickscope_thread_start(record: *mut c_void) -> *mut c_void {
    naked_asm!(
        ".cfi_startproc",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call {begin}",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "mov rdi, rdx",
        "jmp rax",
        ".cfi_endproc",
        begin = sym threads::begin,
    )
}

/// It lets `before_main` change the program's arguments, and then jumps to the function that that returns.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __libc_start_main() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 56",
        ".cfi_adjust_cfa_offset 56",
        "mov [rsp], rsi", "mov [rsp + 8], rdx", "mov [rsp + 16], rdi", "mov [rsp + 24], rcx", "mov [rsp + 32], r8", "mov [rsp + 40], r9",
        "mov rdi, rsp",
        "call {before_main}",
        "mov rsi, [rsp]", "mov rdx, [rsp + 8]", "mov rdi, [rsp + 16]", "mov rcx, [rsp + 24]", "mov r8, [rsp + 32]", "mov r9, [rsp + 40]",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "jmp rax",
        ".cfi_endproc",
        before_main = sym crate::before_main,
    )
}

/// Defines a variadic function that hands all its arguments after the first to `$array_form`, as one array.
macro_rules! list_form {
    ($name:ident, $array_form:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            // The five arguments in registers go where the return address was, next to those on the stack.
            naked_asm!(
                ".cfi_startproc",
                "pop rax",
                ".cfi_def_cfa_offset 0",
                ".cfi_register rip, rax",
                "sub rsp, 48",
                ".cfi_def_cfa_offset 48",
                "mov [rsp], rax",
                ".cfi_offset rip, -48",
                "mov [rsp + 8], rsi",
                "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx",
                "mov [rsp + 32], r8",
                "mov [rsp + 40], r9",
                "lea rsi, [rsp + 8]",
                "call {array_form}",
                "mov rcx, [rsp]",
                "mov [rsp + 40], rcx",
                "add rsp, 40",
                ".cfi_def_cfa_offset 8",
                ".cfi_offset rip, -8",
                "ret",
                ".cfi_endproc",
                array_form = sym $array_form,
            )
        }
    };
}

list_form!(execl, exec::by_path);
list_form!(execlp, exec::by_search);
list_form!(execle, exec::with_trailing_variables);
