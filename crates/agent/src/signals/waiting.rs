//! A wait for signals must give the program its own, and never one of ours.
//!
//! These interposers are cancellation points, so a thread can unwind through them: they hold nothing that has to be
//! dropped.

use core::ffi::c_int;
use core::sync::atomic::Ordering::SeqCst;

use libc::{siginfo_t, sigset_t, timespec};
use tickscope_probe::{Thread, held, signal as ours, sys};

use super::number::{is_ours, our_bit};
use super::sending;
use crate::binding::real;
use crate::invitation::uses_interrupter;

/// Under the interrupter a wait can miss being woken, so it looks again this often.
const LOOK_AGAIN: timespec = timespec { tv_sec: 1, tv_nsec: 0 };

fn errno() -> c_int {
    // SAFETY: `errno` is this thread's own.
    unsafe { *libc::__errno_location() }
}

/// Makes a wait that has a mask of its own. That needs our help only to unblock a signal that is not really blocked.
unsafe fn with_mask(mask: *const sigset_t, wait: impl Fn() -> c_int) -> c_int {
    let bit = our_bit();
    // SAFETY: the program's mask is null or readable.
    let unblocks = ours::program_blocks()
        && unsafe { mask.as_ref() }.is_some_and(|mask| ours::first_word(mask) & bit == 0);
    if !unblocks || !is_ours(ours::number()) {
        return wait();
    }
    // A signal that came between here and the wait would otherwise be handled, and the wait never end.
    sys::change_mask(libc::SIG_BLOCK, bit);
    ours::set_program_blocks(false);
    // Reading the flag clears it.
    ours::woke_spuriously();
    let status = loop {
        held::deliver_if_due();
        let before = errno();
        let status = wait();
        // A timer's signal can only be one that was pending on entry, so the timeout is still right.
        if !ours::woke_spuriously() || status != -1 || errno() != libc::EINTR || uses_interrupter() {
            break status;
        }
        // SAFETY: `errno` is this thread's own.
        unsafe { *libc::__errno_location() = before };
    };
    ours::set_program_blocks(true);
    sys::change_mask(libc::SIG_UNBLOCK, bit);
    status
}

/// Defines the interposers of waits that take a mask. It comes at the `;` in each list of arguments.
macro_rules! waits_with_masks {
    ($($name:ident($($before:ident: $type:ty),*; $($after:ident: $after_type:ty)?);)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($before: $type,)* mask: *const sigset_t $(, $after: $after_type)?) -> c_int {
            // SAFETY: the program's arguments are passed on.
            unsafe { with_mask(mask, || real::$name($($before,)* mask $(, $after)?)) }
        }
    )*};
}

waits_with_masks! {
    sigsuspend(;);
    ppoll(files: usize, count: usize, timeout: usize;);
    __ppoll_chk(files: usize, count: usize, timeout: usize; room: usize);
    pselect(count: c_int, read: usize, write: usize, except: usize, timeout: usize;);
    epoll_pwait(file: c_int, events: usize, count: c_int, timeout: c_int;);
    epoll_pwait2(file: c_int, events: usize, count: c_int, timeout: usize;);
}

/// Takes signals of our number from the kernel until one is foreign.
fn take_from_kernel() -> Option<siginfo_t> {
    // SAFETY: zeros are valid for these structures, and the pointers are to them.
    sys::keeping_errno(|| unsafe {
        let (mut set, mut info, now): (sigset_t, siginfo_t, timespec) = core::mem::zeroed();
        ours::set_first_word(&mut set, our_bit());
        while real::sigtimedwait(&set, &mut info, &now) > 0 {
            if ours::is_foreign(&info) {
                return Some(info);
            }
        }
        None
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigpending(set: *mut sigset_t) -> c_int {
    // SAFETY: the program's argument is passed on, and the kernel has written to it if it succeeds.
    unsafe {
        let status = real::sigpending(set);
        let bit = our_bit();
        if status != 0 || !is_ours(ours::number()) {
            return status;
        }
        let pending = ours::first_word(&*set);
        let in_kernel = if pending & bit != 0 { take_from_kernel() } else { None };
        if let Some(info) = &in_kernel {
            held::send_again(info, info.si_code == libc::SI_TKILL);
        }
        // What was taken may have been the signal that would deliver a held one.
        held::deliver_if_due();
        let has_foreign = in_kernel.is_some() || held::is_any();
        ours::set_first_word(&mut *set, if has_foreign { pending | bit } else { pending & !bit });
    }
    0
}

fn set_waiting(is_waiting: bool) {
    if let Some(thread) = Thread::current() {
        thread.is_waiting.store(is_waiting, SeqCst);
    }
    held::set_refusing(!is_waiting && ours::program_blocks());
}

/// Waits for a signal in `set`, which includes our number. Returns `None` with `errno` set if the wait fails.
///
/// A timer's signal can only be one that is pending on entry, and is passed over. The interrupter's come at any time
/// and have to reach the handler, so with it our number is left out, and a foreign one ends the wait with `EINTR`.
unsafe fn wait_for(mut set: sigset_t, timeout: *const timespec) -> Option<siginfo_t> {
    let looks_again = uses_interrupter() && timeout.is_null();
    if uses_interrupter() {
        let others = ours::first_word(&set) & !our_bit();
        ours::set_first_word(&mut set, others);
    }
    let take_pending =
        || held::take().or_else(|| if held::kernel_holds() { take_from_kernel() } else { None });
    // SAFETY: zeros are a valid `siginfo_t`, and the timeout is null or readable.
    unsafe {
        let mut taken = core::mem::zeroed::<siginfo_t>();
        loop {
            if let Some(info) = take_pending() {
                return Some(info);
            }
            match real::sigtimedwait(&set, &mut taken, if looks_again { &LOOK_AGAIN } else { timeout }) {
                -1 if looks_again && errno() == libc::EAGAIN => {}
                -1 => return take_pending(),
                signal if signal == ours::number() && !ours::is_foreign(&taken) => {}
                _ => return Some(taken),
            }
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigtimedwait(
    set: *const sigset_t,
    info: *mut siginfo_t,
    timeout: *const timespec,
) -> c_int {
    let bit = our_bit();
    // SAFETY: the program's arguments are null or valid, and are passed on with a copy of its set.
    unsafe {
        let wants_ours = |set: &sigset_t| ours::first_word(set) & bit != 0 && is_ours(ours::number());
        let Some(set) = set.as_ref().copied().filter(wants_ours) else {
            return real::sigtimedwait(set, info, timeout);
        };
        sys::keeping_errno(sending::hook_pthread_kill);
        // The signal that wakes this thread must stay pending until the wait has begun.
        let before = sys::change_mask(libc::SIG_BLOCK, if uses_interrupter() { 0 } else { bit });
        set_waiting(true);
        let taken = wait_for(set, timeout);
        set_waiting(false);
        if before & bit == 0 || ours::program_blocks() {
            sys::change_mask(libc::SIG_UNBLOCK, bit);
        }
        let Some(mut taken) = taken else { return -1 };
        // glibc's `sigtimedwait` hides this code too.
        if taken.si_code == libc::SI_TKILL {
            taken.si_code = libc::SI_USER;
        }
        if !info.is_null() {
            info.write(taken);
        }
        taken.si_signo
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigwaitinfo(set: *const sigset_t, info: *mut siginfo_t) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { sigtimedwait(set, info, core::ptr::null()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigwait(set: *const sigset_t, signal: *mut c_int) -> c_int {
    // SAFETY: the program's arguments are passed on, and `signal` is writable.
    unsafe {
        loop {
            match sigwaitinfo(set, core::ptr::null_mut()) {
                -1 if errno() == libc::EINTR => {}
                -1 => return errno(),
                taken => {
                    signal.write(taken);
                    return 0;
                }
            }
        }
    }
}
