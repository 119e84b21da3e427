//! Reading the registers that the kernel saved for a signal handler, on aarch64.

use tickscope_unwind::Registers;

use super::memory::Reader;
use crate::address_space::PAGE;

/// `svc #0`.
const SYSTEM_CALL: u32 = 0xd400_0001;

#[inline]
fn values(context: &libc::ucontext_t) -> impl Iterator<Item = u64> {
    let machine = &context.uc_mcontext;
    machine.regs.iter().copied().chain([machine.sp, machine.pc])
}

#[inline]
pub fn registers(context: &libc::ucontext_t) -> Registers {
    let mut all = [0; _];
    for (place, value) in all.iter_mut().zip(values(context)) {
        *place = value;
    }
    Registers::all(all)
}

/// Whether the signal cut short a system call, or made the kernel step back to start it again.
#[inline]
pub fn was_waiting(context: &libc::ucontext_t) -> bool {
    let [result, ..] = context.uc_mcontext.regs;
    is_system_call(context.uc_mcontext.pc)
        || (result.wrapping_neg() == libc::EINTR as u64 && is_system_call_return(context))
}

/// A number that is the same for two signals if the thread ran no instruction between them.
#[inline]
pub fn context_digest(context: &libc::ucontext_t) -> u64 {
    values(context).fold(0_u64, |digest, value| digest.rotate_left(7).wrapping_add(value))
}

/// Whether the thread has just returned from a system call. No register tells, so this looks at the code.
#[inline]
pub fn is_system_call_return(context: &libc::ucontext_t) -> bool {
    is_system_call(context.uc_mcontext.pc.wrapping_sub(4))
}

/// `address` is that of the instruction that the thread is about to run, or the one before it.
fn is_system_call(address: u64) -> bool {
    let may_be_another_mapping = address % PAGE == PAGE - 4;
    // SAFETY: the thread is running this code, so the program keeps it mapped.
    let reader = if may_be_another_mapping { Reader::BY_KERNEL } else { unsafe { Reader::in_place() } };
    reader.array(address).map(u32::from_le_bytes) == Some(SYSTEM_CALL)
}
