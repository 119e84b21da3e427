//! The interposers that cannot be written in Rust.
//!
//! Each begins with `bti c`, as `hint #34`, and jumps on through x16, which such a landing pad accepts.

use core::arch::naked_asm;
use core::ffi::c_void;

use crate::{exec, jumps, sandbox, threads};

/// The kinds of relocation that store a function's address: `R_AARCH64_ABS64`, `GLOB_DAT` and `JUMP_SLOT`.
pub const BINDING_RELOCATIONS: [u32; 3] = [257, 1025, 1026];

/// How seccomp names the architecture.
pub const AUDIT_ARCH: u32 = 0xc000_00b7;

pub const JUMP_BUFFER_HAS_MASK_AT: usize = 176;
/// The last word of the mask, which has room for far more signals than there are.
pub const JUMP_BUFFER_SPARE_AT: usize = 304;

/// The body of a function that runs these lines in a frame with room for eight words at `sp + 16`, and then leaves by `$exit`.
macro_rules! framed {
    ($($line:literal),*; $exit:literal; $callee:path) => {
        naked_asm!(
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

/// Defines a function that shows its arguments to `$before`, and jumps with them to the function that that returns.
/// `$adapt` can change what is shown.
macro_rules! passing_by {
    ($name:ident, $before:path $(, $adapt:literal)?) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            framed!(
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

passing_by!(__sigsetjmp, jumps::before_saving);
passing_by!(prctl, sandbox::before_prctl);
passing_by!(syscall, sandbox::before_syscall);
// It is shown the count and the list where they are saved, so that it can change them.
passing_by!(__libc_start_main, crate::before_main, "add x0, sp, #24");

/// A new thread's first function. It jumps to the program's, so that no frame of ours stays on the stack.
#[unsafe(naked)]
pub unsafe extern "C" fn tickscope_thread_start(record: *mut c_void) -> *mut c_void {
    framed!("bl {callee}", "mov x16, x0", "mov x0, x1"; "br x16"; threads::begin)
}

/// Defines a variadic function that hands all its arguments after the first to `$array_form`, as one array.
macro_rules! list_form {
    ($name:ident, $array_form:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            // The seven arguments in registers go at the top of the frame, next to those on the stack.
            framed!(
                "str x1, [sp, #24]", "stp x2, x3, [sp, #32]", "stp x4, x5, [sp, #48]", "stp x6, x7, [sp, #64]",
                "add x1, sp, #24",
                "bl {callee}";
                "ret";
                $array_form
            )
        }
    };
}

list_form!(execl, exec::by_path);
list_form!(execlp, exec::by_search);
list_form!(execle, exec::with_trailing_variables);
