//! System calls, thread-local storage and stack switching for Linux on aarch64.

use core::arch::{asm, naked_asm};
use core::ffi::c_void;

pub const ELF_MACHINE: u16 = libc::EM_AARCH64;

/// The largest page: kernels are built for 4, 16 or 64 KiB.
pub const GUARD_BYTES: usize = 64 << 10;

/// All of a program's thread-locals count toward a stack's size and lie above the thread pointer, so there is no bound.
pub const ABOVE_THREAD_POINTER: u64 = u64::MAX;

/// A system call that leaves `errno` alone and that no other library can interpose.
///
/// # Safety
///
/// The arguments are valid for this system call, and its effects are sound.
#[inline]
pub unsafe fn syscall(number: libc::c_long, arguments: [usize; 6]) -> isize {
    let [first, second, third, fourth, fifth, sixth] = arguments;
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller answers for the call.
    unsafe {
        asm!("svc #0", in("x8") number, inlateout("x0") first => result,
            in("x1") second, in("x2") third, in("x3") fourth, in("x4") fifth, in("x5") sixth,
            // The kernel does not keep the scalable vector registers.
            clobber_abi("C"), options(nostack));
    }
    result
}

/// The address of this thread's control block, which glibc puts at the top of the stacks that it makes.
#[inline]
pub fn thread_pointer() -> usize {
    let pointer: usize;
    // SAFETY: it only reads a register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, readonly, pure, preserves_flags)) };
    pointer
}

/// The calling thread's block, which is zeros at first.
#[inline]
pub fn thread_block() -> *const c_void {
    let offset: usize;
    // SAFETY: it only loads the block's offset, by the initial-exec model.
    unsafe {
        asm!(concat!("adrp {0}, :gottprel:", block_symbol!()),
            concat!("ldr {0}, [{0}, :gottprel_lo12:", block_symbol!(), "]"),
            out(reg) offset, options(nostack, pure, nomem, preserves_flags));
    }
    thread_pointer().wrapping_add(offset) as *const c_void
}

/// Calls `function(argument)` with the stack pointer at `top`.
///
/// # Safety
///
/// `top` is 16-byte aligned, with enough memory below it that nothing else is using.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(
    argument: *mut c_void,
    function: extern "C" fn(*mut c_void),
    top: *mut u8,
) {
    naked_asm!(
        ".cfi_startproc",
        // bti c
        "hint #34",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}
