//! What the probe needs to know about x86-64, whatever the operating system.

use core::arch::asm;

use tickscope_unwind::{Host, Processor};

/// The value of each register, by its DWARF number.
pub type RegisterValues = [u64; Host::REGISTER_COUNT];

/// The registers of the function that this is inlined into, as far as a walk can need them.
#[inline(always)]
pub fn register_values_here() -> RegisterValues {
    let mut values = RegisterValues::default();
    // SAFETY: it writes only within `values`, at each register's DWARF number.
    unsafe {
        asm!("mov [rcx + 24], rbx", "mov [rcx + 32], rsi", "mov [rcx + 40], rdi", "mov [rcx + 48], rbp",
            "mov [rcx + 56], rsp", "mov [rcx + 96], r12", "mov [rcx + 104], r13", "mov [rcx + 112], r14",
            "mov [rcx + 120], r15", "lea rax, [rip]", "mov [rcx + 128], rax",
            in("rcx") values.as_mut_ptr(), out("rax") _, options(nostack, preserves_flags));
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

/// Return addresses are never signed here.
#[inline]
pub fn strip_signature(return_address: u64) -> u64 {
    return_address
}

pub fn fixed_register(_number: u16) -> Option<u64> {
    None
}

/// An address in the code that this is inlined into.
#[inline(always)]
pub fn code_position() -> u64 {
    let address: u64;
    // SAFETY: it only reads a register. It is not `pure`, so that it stays among the instructions of its own function.
    unsafe { asm!("lea {}, [rip - 1]", out(reg) address, options(nomem, nostack, preserves_flags)) };
    address
}
