//! What the probe needs to know about Linux on x86-64.

use core::arch::{asm, naked_asm};
use core::ffi::c_void;

use tickscope_unwind::Registers;

pub const ELF_MACHINE: u16 = libc::EM_X86_64;

/// The largest page.
pub const GUARD_BYTES: usize = 4096;

/// More than glibc's thread descriptor, which counts toward a stack's size and lies above the thread pointer.
pub const ABOVE_THREAD_POINTER: u64 = 8192;

/// A system call that leaves `errno` alone and that no other library can interpose.
///
/// # Safety
///
/// That of the call itself.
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

/// Zeros at first.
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

#[inline]
fn register(context: &libc::ucontext_t, index: libc::c_int) -> u64 {
    context.uc_mcontext.gregs.get(index as usize).map_or(0, |&value| value as u64)
}

#[inline]
pub fn registers(context: &libc::ucontext_t) -> Registers {
    use libc::*;
    let dwarf_order = [
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9, REG_R10,
        REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
    ];
    Registers::all(dwarf_order.map(|index| register(context, index)))
}

/// Whether the signal cut short a system call, or made the kernel step back to start it again.
#[inline]
pub fn was_waiting(context: &libc::ucontext_t) -> bool {
    let [result, returns_to, pc] =
        [libc::REG_RAX, libc::REG_RCX, libc::REG_RIP].map(|index| register(context, index));
    returns_to == pc.wrapping_add(2) || (returns_to == pc && result.wrapping_neg() == libc::EINTR as u64)
}

/// The same for two signals if the thread ran no instruction between them.
#[inline]
pub fn context_digest(context: &libc::ucontext_t) -> u64 {
    (0..=libc::REG_RIP)
        .fold(0_u64, |digest, index| digest.rotate_left(7).wrapping_add(register(context, index)))
}

/// `syscall` leaves its return address in rcx.
#[inline]
pub fn is_system_call_return(context: &libc::ucontext_t) -> bool {
    register(context, libc::REG_RCX) == register(context, libc::REG_RIP)
}
