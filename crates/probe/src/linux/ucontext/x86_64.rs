//! Reading the registers that the kernel saved for a signal handler, on x86-64.

use tickscope_unwind::Registers;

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

/// A number that is the same for two signals if the thread ran no instruction between them.
#[inline]
pub fn context_digest(context: &libc::ucontext_t) -> u64 {
    (0..=libc::REG_RIP)
        .fold(0_u64, |digest, index| digest.rotate_left(7).wrapping_add(register(context, index)))
}

/// Whether the thread has just returned from a system call. `syscall` leaves its return address in rcx.
#[inline]
pub fn is_system_call_return(context: &libc::ucontext_t) -> bool {
    register(context, libc::REG_RCX) == register(context, libc::REG_RIP)
}
