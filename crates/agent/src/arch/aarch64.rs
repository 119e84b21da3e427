//! These are the constants and the assembly for 64-bit Arm. `mod.rs` describes the macros.
//!
//! Each function begins with `bti c`, as `hint #34`, and jumps on through x16, which such a landing pad accepts.

/// The kinds of relocation that store a function's address: `R_AARCH64_ABS64`, `GLOB_DAT` and `JUMP_SLOT`.
pub const BINDING_RELOCATIONS: [u32; 3] = [257, 1025, 1026];

/// How seccomp names the architecture.
pub const AUDIT_ARCH: u32 = 0xc000_00b7;

/// The offset in a `sigjmp_buf` of the flag that a mask was saved.
pub const JUMP_BUFFER_HAS_MASK_AT: usize = 176;
/// The offset of the last word of that mask, which has room for far more signals than there are.
pub const JUMP_BUFFER_SPARE_AT: usize = 304;

/// The body of a function that runs these lines in a frame with room for eight words at `sp + 16`, and then leaves by
/// `$exit`.
macro_rules! framed {
    ($($line:literal),*; $exit:literal; $callee:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "hint #34",
            "stp x29, x30, [sp, #-80]!",
            ".cfi_def_cfa_offset 80",
            ".cfi_offset x29, -80",
            ".cfi_offset x30, -72",
            "mov x29, sp",
            $($line,)*
            "ldp x29, x30, [sp], #80",
            ".cfi_def_cfa_offset 0",
            ".cfi_restore x29",
            ".cfi_restore x30",
            $exit,
            ".cfi_endproc",
            callee = sym $callee,
        )
    };
}

/// `$adapt` is an instruction that changes the arguments of `$before`.
macro_rules! tail_call_interposer {
    ($name:ident, $before:path $(, $adapt:literal)?) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            $crate::arch::framed!(
                "stp x0, x1, [sp, #16]", "stp x2, x3, [sp, #32]", "stp x4, x5, [sp, #48]", "stp x6, x7, [sp, #64]",
                $($adapt,)?
                "bl {callee}",
                "mov x16, x0",
                "ldp x0, x1, [sp, #16]", "ldp x2, x3, [sp, #32]", "ldp x4, x5, [sp, #48]", "ldp x6, x7, [sp, #64]";
                "br x16";
                $before
            )
        }
    };
}

macro_rules! start_main_interposer {
    ($before:path) => {
        // `argc` and `argv` are the second and third of the saved words.
        $crate::arch::tail_call_interposer!(__libc_start_main, $before, "add x0, sp, #24");
    };
}

macro_rules! thread_start {
    ($name:ident, $begin:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name(record: *mut core::ffi::c_void) -> *mut core::ffi::c_void {
            $crate::arch::framed!("bl {callee}", "mov x16, x0", "mov x0, x1"; "br x16"; $begin)
        }
    };
}

macro_rules! variadic_interposer {
    ($name:ident, $array_form:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            // The seven arguments in registers go at the top of the frame, next to those on the stack.
            $crate::arch::framed!(
                "str x1, [sp, #24]", "stp x2, x3, [sp, #32]", "stp x4, x5, [sp, #48]", "stp x6, x7, [sp, #64]",
                "add x1, sp, #24",
                "bl {callee}";
                "ret";
                $array_form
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
            $crate::arch::framed!("mov x6, x30", "bl {callee}"; "ret"; $hook)
        }
    };
}

#[cfg(feature = "heap")]
pub(crate) use caller_interposer;
pub(crate) use {framed, start_main_interposer, tail_call_interposer, thread_start, variadic_interposer};
