//! Running a walk on a stack of our own, because a handler may be on a small one.

use core::ffi::c_void;

use super::abi;

/// A walk uses about 12 KiB when optimised, and several times that when not. Untouched pages cost nothing.
pub(crate) const STACK_BYTES: usize = 127 << 10;

/// Calls `work` with the stack pointer at `top`.
///
/// # Safety
///
/// As for [`abi::call_on_stack`].
#[inline]
pub(crate) unsafe fn run_on_stack<F: FnMut()>(top: *mut u8, work: &mut F) {
    extern "C" fn enter<F: FnMut()>(work: *mut c_void) {
        // SAFETY: this is the reference from below, which outlives the call.
        unsafe { (*work.cast::<F>())() }
    }
    // SAFETY: passed on to the caller.
    unsafe { abi::call_on_stack(core::ptr::from_mut(work).cast(), enter::<F>, top) }
}
