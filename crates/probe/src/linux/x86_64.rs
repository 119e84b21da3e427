//! What the probe needs to know about x86-64.

use core::arch::{asm, global_asm, naked_asm};
use core::ffi::c_void;

use tickscope_unwind::Registers;

pub const PAGE: u64 = 4096;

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

/// The version keeps two copies of this crate in one program apart.
macro_rules! block_symbol {
    () => {
        concat!(
            "tickscope_thread_block_",
            env!("CARGO_PKG_VERSION_MAJOR"),
            "_",
            env!("CARGO_PKG_VERSION_MINOR")
        )
    };
}

pub const THREAD_BLOCK_BYTES: usize = 192;

// `thread_local!` in a shared library goes through `__tls_get_addr`, which can allocate.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".p2align 3",
    concat!(".globl ", block_symbol!()),
    concat!(".hidden ", block_symbol!()),
    concat!(".type ", block_symbol!(), ",@object"),
    concat!(block_symbol!(), ": .zero {bytes}"),
    ".popsection",
    bytes = const THREAD_BLOCK_BYTES,
);

/// The address of this thread's control block, which glibc puts at the top of the stacks that it makes.
#[inline]
pub fn thread_pointer() -> usize {
    let pointer: usize;
    // SAFETY: the ABI keeps the thread pointer in the first word that it points to.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, pure, preserves_flags)) };
    pointer
}

/// This thread's [`THREAD_BLOCK_BYTES`], zero at first.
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

/// By DWARF number.
pub type RegisterValues = [u64; tickscope_unwind::arch::REGISTER_COUNT];

/// The registers of the function that this is inlined into, as far as a walk can need them.
#[inline(always)]
pub fn register_values_here() -> RegisterValues {
    let mut values = RegisterValues::default();
    // SAFETY: it writes only within `values`, at each register's DWARF number.
    unsafe {
        asm!("mov [rdi + 24], rbx", "mov [rdi + 48], rbp", "mov [rdi + 56], rsp", "mov [rdi + 96], r12",
            "mov [rdi + 104], r13", "mov [rdi + 112], r14", "mov [rdi + 120], r15",
            "lea rax, [rip]", "mov [rdi + 128], rax",
            in("rdi") values.as_mut_ptr(), out("rax") _, options(nostack, preserves_flags));
    }
    values
}

#[inline]
pub fn prefetch_for_writing<T>(place: &T) {
    // SAFETY: it is only a hint, which every x86-64 processor takes or ignores.
    unsafe { asm!("prefetchw [{}]", in(reg) place, options(nostack, readonly, preserves_flags)) };
}

/// An address in the frame of the function that this is inlined into.
#[inline(always)]
pub fn stack_position() -> u64 {
    let sp: u64;
    // SAFETY: it only reads a register. Without `nostack`, the compiler keeps it inside the prologue and epilogue.
    unsafe { asm!("mov {}, rsp", out(reg) sp, options(nomem, preserves_flags)) };
    sp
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
