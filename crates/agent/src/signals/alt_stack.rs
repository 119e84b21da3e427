//! Samples must stay off an alternate signal stack that has no room for them.
//!
//! A program can have one that is only just enough for its own handlers, or that it never expects to use. Ours
//! then stays installed and serves both, and the program is told of its own.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use libc::{SS_DISABLE, SS_ONSTACK, stack_t};
use tickscope_probe::{self as probe, Thread};

use crate::binding::real;

/// The room that a stack needs beyond two of the kernel's signal frames: one for the program's handler, and one for a
/// sample of it.
const ROOM_BYTES: usize = 16 << 10;

fn has_room(stack: &stack_t) -> bool {
    // An older kernel's frames fit a page or the least stack.
    let frame = probe::sys::signal_frame_bytes().max(4096).max(libc::MINSIGSTKSZ);
    stack.ss_size >= frame.saturating_mul(2).saturating_add(ROOM_BYTES)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigaltstack(stack: *const stack_t, old: *mut stack_t) -> c_int {
    // SAFETY: the program's arguments are null or valid, and may be the same. Our stack is this thread's own.
    unsafe {
        let Some(thread) = Thread::current() else { return real::sigaltstack(stack, old) };
        let ours = if probe::is_owner_process() { thread.signal_stack() } else { None };
        let Some(ours) = ours else { return real::sigaltstack(stack, old) };
        let [start, size] = &thread.programs_stack;
        let mut before = core::mem::zeroed::<stack_t>();
        // A stack that the kernel would refuse is passed on to be refused.
        let is_replaced = |stack: &stack_t| {
            stack.ss_flags == SS_DISABLE
                || (stack.ss_flags == 0 && stack.ss_size >= libc::MINSIGSTKSZ && !has_room(stack))
        };
        let replaced = stack.as_ref().copied().filter(is_replaced);
        if real::sigaltstack(if replaced.is_some() { &ours } else { stack }, &mut before) != 0 {
            return -1;
        }
        if before.ss_sp == ours.ss_sp {
            let flags = if size.load(Relaxed) == 0 { SS_DISABLE } else { before.ss_flags & SS_ONSTACK };
            before = stack_t {
                ss_sp: start.load(Relaxed) as *mut _,
                ss_flags: flags,
                ss_size: size.load(Relaxed),
            };
        }
        if let Some(stack) = replaced {
            let is_set = stack.ss_flags == 0;
            start.store(if is_set { stack.ss_sp as usize } else { 0 }, Relaxed);
            size.store(if is_set { stack.ss_size } else { 0 }, Relaxed);
        }
        if !old.is_null() {
            old.write(before);
        }
    }
    0
}
