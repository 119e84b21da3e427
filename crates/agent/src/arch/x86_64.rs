//! These are the constants and the assembly for x86-64. `mod.rs` describes the macros.

/// The kinds of relocation that store a function's address: `R_X86_64_64`, `GLOB_DAT` and `JUMP_SLOT`.
pub const BINDING_RELOCATIONS: [u32; 3] = [1, 6, 7];
/// How seccomp names the architecture.
pub const AUDIT_ARCH: u32 = 0xc000_003e;
/// The offset in a `sigjmp_buf` of the flag that a mask was saved.
pub const JUMP_BUFFER_HAS_MASK_AT: usize = 64;
/// The offset of the last word of that mask, which has room for far more signals than there are.
pub const JUMP_BUFFER_SPARE_AT: usize = 192;

macro_rules! tail_call_interposer {
    ($name:ident, $before:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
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

macro_rules! thread_start {
    ($name:ident, $begin:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name(record: *mut core::ffi::c_void) -> *mut core::ffi::c_void {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "push rax",
                ".cfi_adjust_cfa_offset 8",
                "call {begin}",
                "pop rcx",
                ".cfi_adjust_cfa_offset -8",
                "mov rdi, rdx",
                "jmp rax",
                ".cfi_endproc",
                begin = sym $begin,
            )
        }
    };
}

macro_rules! start_main_interposer {
    ($before:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn __libc_start_main() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "sub rsp, 56",
                ".cfi_adjust_cfa_offset 56",
                "mov [rsp], rsi", "mov [rsp + 8], rdx", "mov [rsp + 16], rdi", "mov [rsp + 24], rcx", "mov [rsp + 32], r8", "mov [rsp + 40], r9",
                "mov rdi, rsp",
                "call {before}",
                "mov rsi, [rsp]", "mov rdx, [rsp + 8]", "mov rdi, [rsp + 16]", "mov rcx, [rsp + 24]", "mov r8, [rsp + 32]", "mov r9, [rsp + 40]",
                "add rsp, 56",
                ".cfi_adjust_cfa_offset -56",
                "jmp rax",
                ".cfi_endproc",
                before = sym $before,
            )
        }
    };
}

macro_rules! variadic_interposer {
    ($name:ident, $array_form:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            // The five arguments in registers go where the return address was, next to those on the stack.
            core::arch::naked_asm!(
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

#[cfg(feature = "heap")]
macro_rules! caller_interposer {
    ($name:ident, $hook:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "push qword ptr [rsp]",
                ".cfi_adjust_cfa_offset 8",
                "call {hook}",
                "pop rcx",
                ".cfi_adjust_cfa_offset -8",
                "ret",
                ".cfi_endproc",
                hook = sym $hook,
            )
        }
    };
}

#[cfg(feature = "heap")]
pub(crate) use caller_interposer;
pub(crate) use {start_main_interposer, tail_call_interposer, thread_start, variadic_interposer};
