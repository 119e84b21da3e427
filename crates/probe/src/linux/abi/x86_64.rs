//! System calls, thread-local storage and stack switching for Linux on x86-64.

use core::arch::{asm, naked_asm};
use core::ffi::c_void;

pub const ELF_MACHINE: u16 = libc::EM_X86_64;

/// The largest page.
pub const GUARD_BYTES: usize = 4096;

/// More than glibc's thread descriptor, which counts toward a stack's size and lies above the thread pointer.
pub const ABOVE_THREAD_POINTER: u64 = 8192;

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
        asm!("syscall", inlateout("rax") number as isize => result,
            in("rdi") first, in("rsi") second, in("rdx") third, in("r10") fourth, in("r8") fifth, in("r9") sixth,
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

/// The address of this thread's control block, which glibc puts at the top of the stacks that it makes.
#[inline]
pub fn thread_pointer() -> usize {
    let pointer: usize;
    // SAFETY: the ABI keeps the thread pointer in the first word that it points to.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, pure, preserves_flags)) };
    pointer
}

/// The calling thread's block, which is zeros at first.
#[inline]
pub fn thread_block() -> *const c_void {
    let offset: usize;
    // SAFETY: it only loads the block's offset, by the initial-exec model.
    unsafe {
        asm!(concat!("mov {}, [rip + ", block_symbol!(), "@GOTTPOFF]"), out(reg) offset,
            options(nostack, pure, nomem, preserves_flags));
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
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}
