//! The signal handler. It samples for our own signals, and holds or passes on those of the program.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;

use super::cause::SignalInfo;
use super::program::{program_action, program_blocks, program_handles, set_program_action};
use crate::block::Block;
use crate::os::owner::is_owner_process;
use crate::os::sys::{self, first_word, set_first_word};
use crate::os::thread::Thread;
use crate::os::{go, handler, held, request};

/// # Safety
///
/// The arguments are those that the kernel gives a handler, or null.
pub(super) unsafe extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a whole `siginfo_t`. A handler that chains to us may pass none.
    let cause = match unsafe { info.cast::<SignalInfo>().as_ref() } {
        Some(info) if !context.is_null() => info.cause(),
        _ => None,
    };
    // SAFETY: this is our handler, with the arguments that it was given.
    unsafe {
        let Some(cause) = cause else { return on_foreign(signal, info, context.cast()) };
        let context = &mut *context.cast::<libc::ucontext_t>();
        sys::keeping_errno(|| {
            handler::sample(cause, context);
            request::serve(context);
        });
        // Only a wait with a mask of its own lets in a signal that the mask to go back to blocks.
        if held::is_any() || first_word(&context.uc_sigmask) & sys::signal_bit(signal) != 0 {
            deliver_held(signal, context);
        } else if signal == libc::SIGURG && go::handles_our_signal() {
            // Go came too late for us to choose the other signal. One of its own may have merged with this, and it
            // expects spare ones.
            pass_on(signal, info, context);
        }
    }
}

/// Passes a held signal on if the thread can take it, and notes whether we have ended a wait for nothing.
///
/// # Safety
///
/// The arguments are those of our handler.
#[cold]
unsafe fn deliver_held(signal: c_int, context: &mut libc::ucontext_t) {
    let mut info = if program_blocks() { None } else { held::take() };
    if first_word(&context.uc_sigmask) & sys::signal_bit(signal) != 0 {
        // Our signal can come with the signal that really ended the wait, whose handler then runs as we return.
        let another_is_due = sys::pending_signals() & !first_word(&context.uc_sigmask) != 0;
        let is_spurious = !another_is_due && (info.is_none() || !program_handles());
        Block::current().os.woke_spuriously.store(is_spurious, Relaxed);
    }
    if let Some(info) = &mut info {
        // SAFETY: passed on to the caller.
        unsafe { pass_on(signal, info, context) };
    }
}

/// Keeps a foreign signal pending if the program blocks it, and otherwise passes it on.
///
/// # Safety
///
/// The arguments are those of our handler.
#[cold]
unsafe fn on_foreign(signal: c_int, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: they are the handler's or null.
    if let Some((info, context)) = unsafe { info.as_ref().zip(context.as_mut()) }
        && program_blocks()
    {
        if !held::kernel_holds() && is_owner_process() {
            held::hold(info);
        } else {
            let mask = first_word(&context.uc_sigmask) | sys::signal_bit(signal);
            set_first_word(&mut context.uc_sigmask, mask);
            held::send_again(info, info.si_code == libc::SI_TKILL);
        }
        return;
    }
    // SAFETY: passed on to the caller.
    unsafe { pass_on(signal, info, context) };
}

/// Does with a foreign signal that is not blocked what the kernel would have done.
///
/// # Safety
///
/// The arguments are those of our handler.
#[cold]
unsafe fn pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    let bit = sys::signal_bit(signal);
    // The program's handler may never return.
    held::deliver_if_due();
    // SAFETY: it is the handler's context or null.
    let mut mask = unsafe { context.as_ref() }.map_or(0, |context| first_word(&context.uc_sigmask));
    // SAFETY: it is the handler's `siginfo_t` or null, and the kernel leaves its last word zero.
    if let Some(visited) = unsafe { info.cast::<[u64; 16]>().as_mut() }.and_then(|words| words.last_mut()) {
        // A handler that replaced ours, and that we now call, may chain back to ours.
        if core::mem::replace(visited, Thread::request_value()) == Thread::request_value() {
            return;
        }
    }
    let mut action = program_action();
    let (handler, flags) = (action.sa_sigaction, action.sa_flags);
    if handler == libc::SIG_IGN || handler == libc::SIG_DFL {
        return;
    }
    mask |= first_word(&action.sa_mask) | if flags & libc::SA_NODEFER == 0 { bit } else { 0 };
    // SAFETY: the program installed this handler with these flags, for the kernel to call in this way.
    unsafe {
        if flags & libc::SA_RESETHAND != 0 {
            action.sa_sigaction = libc::SIG_DFL;
            set_program_action(&action);
        }
        sys::change_mask(libc::SIG_SETMASK, mask);
        // The kernel passes all three arguments whatever the flags, and the convention allows extra ones.
        let handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut libc::ucontext_t) =
            core::mem::transmute(handler);
        handler(signal, info, context);
    }
}
