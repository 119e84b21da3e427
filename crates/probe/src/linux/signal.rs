//! Owning the sampling signal: telling ours from others, and passing the others on.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI32, AtomicU32};

use super::handler::{self, Cause};
use super::sys;
use super::thread::Thread;
use super::{go, held, request};
use crate::Errno;
use crate::block::Block;
use crate::seq_cell::SeqCell;
use crate::sink;

/// Both are ignored by default, so a stray one harms nobody after an `exec` or a reset of handlers.
pub const CHOICES: [i32; 2] = [libc::SIGURG, libc::SIGWINCH];
const POLL_IN: c_int = 1;
/// Several times the longest that a collector waits between two looks.
const COLLECTOR_NOTICES_NS: u64 = 300_000_000;
/// What the signals of an interrupter in another process carry.
pub const FROM_COLLECTOR: u64 = u64::from_le_bytes(*b"tickscop");

static NUMBER: AtomicI32 = AtomicI32::new(0);
static PROGRAM_ACTION: SeqCell<4> = SeqCell::new();

/// The sampling signal, or zero before the handler is installed. A signal handler may call it.
#[inline]
pub fn number() -> i32 {
    NUMBER.load(Relaxed)
}

/// The sampling signal, or before there is one, the signal that this process has least use for. Not for signal handlers.
///
/// Every terminal sends `SIGWINCH`, and a handler for it would make sleeps end early, so it is the second choice.
pub fn choose() -> i32 {
    match number() {
        0 if go::is_loaded() => libc::SIGWINCH,
        0 => libc::SIGURG,
        chosen => chosen,
    }
}

type SigactionFn = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;

/// Also takes the signal back if something has replaced the handler, which then gets the foreign signals.
pub(crate) fn install(signal: i32) -> Result<(), Errno> {
    // Under `record`, the library's copy of the probe finds the agent's `sigaction` here, and so
    // becomes the handler that the agent passes foreign signals to.
    let sigaction: SigactionFn = libc::sigaction;
    // SAFETY: zeros are a valid `sigaction`, and the pointers are to these locals.
    unsafe {
        let (mut found, mut ours): (libc::sigaction, libc::sigaction) = core::mem::zeroed();
        ours.sa_sigaction = on_signal as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        // Every bit, and so also the signals that glibc cancels threads with, which `sigfillset` leaves out.
        set_first_word(&mut ours.sa_mask, u64::MAX);
        if sigaction(signal, core::ptr::null(), &mut found) != 0 {
            return Err(Errno(libc::EINVAL));
        }
        if found.sa_sigaction == ours.sa_sigaction {
            return Ok(());
        }
        go::note_action(&found);
        set_program_action(&found);
        if sigaction(signal, &ours, core::ptr::null_mut()) != 0 {
            return Err(Errno(libc::EINVAL));
        }
    }
    NUMBER.store(signal, Relaxed);
    Ok(())
}

/// Installs the program's action for real, and its wish to block the signal on this thread.
///
/// # Safety
///
/// `sigaction` is libc's.
pub(crate) unsafe fn give_back(
    sigaction: unsafe fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int,
) {
    let signal = number();
    if signal == 0 {
        return;
    }
    let began_ns = sys::now_ns();
    // The collector's signals go on until it sees that the arena is closed.
    while (program_handles() || program_blocks())
        && sys::now_ns().saturating_sub(began_ns) < COLLECTOR_NOTICES_NS
    {
        sys::nap();
    }
    // SAFETY: the program gave this action for the kernel to use.
    unsafe { sigaction(signal, &program_action(), core::ptr::null_mut()) };
    if program_blocks() {
        sys::change_mask(libc::SIG_BLOCK, sys::signal_bit(signal));
        Block::current().os.program_blocks.store(false, Relaxed);
    }
    held::hand_to_kernel();
    NUMBER.store(0, Relaxed);
}

/// The part of a signal set that the kernel uses.
#[inline]
pub fn first_word(set: &libc::sigset_t) -> u64 {
    // SAFETY: a `sigset_t` is an array of such words.
    unsafe { core::ptr::from_ref(set).cast::<u64>().read() }
}

#[inline]
pub fn set_first_word(set: &mut libc::sigset_t, word: u64) {
    // SAFETY: a `sigset_t` is an array of such words.
    unsafe { core::ptr::from_mut(set).cast::<u64>().write(word) }
}

fn load_program_action() -> [u64; 4] {
    // Writers block signals, so one that is under way is on another thread, and brief. Only a fork in
    // the middle of a write leaves it unfinished for good.
    (0..1000).find_map(|_| PROGRAM_ACTION.load().or_else(|| (sys::nap(), None).1)).unwrap_or_default()
}

/// What the program asked to happen on our signal. A signal handler may call it.
pub fn program_action() -> libc::sigaction {
    let [handler, flags, mask, restorer] = load_program_action();
    // SAFETY: zeros are a valid `sigaction`, and the restorer's word came from a field of the same type.
    let mut action = unsafe {
        let sa_restorer = core::mem::transmute::<usize, Option<extern "C" fn()>>(restorer as usize);
        libc::sigaction {
            sa_sigaction: handler as usize,
            sa_flags: flags as c_int,
            sa_restorer,
            ..core::mem::zeroed()
        }
    };
    set_first_word(&mut action.sa_mask, mask);
    action
}

/// A signal handler may call it.
pub fn program_handles() -> bool {
    ![libc::SIG_DFL, libc::SIG_IGN].contains(&program_action().sa_sigaction)
}

/// Sets where foreign signals go. A signal handler may call it.
///
/// # Safety
///
/// That of `sigaction`: the handler is one that the kernel could call.
pub unsafe fn set_program_action(action: &libc::sigaction) {
    let restorer = action.sa_restorer.map_or(0, |function| function as usize as u64);
    let words = [action.sa_sigaction as u64, action.sa_flags as u64, first_word(&action.sa_mask), restorer];
    // Of two writes at once either may be the later, so the loser need not try again.
    super::with_signals_blocked(|| PROGRAM_ACTION.store(words));
}

/// Whether the program believes that this thread blocks our signal. A signal handler may call it.
pub fn program_blocks() -> bool {
    Block::current().os.program_blocks.load(Relaxed) && !go::handles_our_signal()
}

/// A signal handler may call it.
pub fn set_program_blocks(blocks: bool) {
    Block::current().os.program_blocks.store(blocks, Relaxed);
    held::set_refusing(blocks);
}

/// Whether, since the last call, a signal of ours alone has ended a wait that had unblocked it.
pub fn woke_in_vain() -> bool {
    Block::current().os.woke_in_vain.swap(false, Relaxed)
}

/// A word of this thread's, in which the agent tells a runtime's signal handler that a mutex may be held.
#[inline]
pub fn with_mutex_note<T>(work: impl FnOnce(&AtomicU32) -> T) -> T {
    work(&Block::current().os.mutex_note)
}

/// The forms of `siginfo_t` that our signals take.
#[repr(C)]
struct Origin {
    signal: c_int,
    errno: c_int,
    code: c_int,
    timer_or_band: u64,
    value_or_fd: u64,
}

impl Origin {
    #[inline]
    fn cause(&self) -> Option<Cause> {
        let value = self.value_or_fd;
        match self.code {
            POLL_IN if value as i32 == sink::perf_fd() => Some(Cause::Perf),
            libc::SI_TIMER => Thread::of_signal(value).map(Cause::SampleHeader),
            libc::SI_QUEUE if value == FROM_COLLECTOR => Some(Cause::Interrupt(None)),
            libc::SI_QUEUE if value == Thread::request_value() => Some(Cause::Request),
            libc::SI_QUEUE => Thread::of_signal(value).map(|thread| Cause::Interrupt(Some(thread))),
            _ => None,
        }
    }
}

/// Whether a signal of our number is somebody else's. A signal handler may call it.
pub fn is_foreign(info: &libc::siginfo_t) -> bool {
    // SAFETY: an `Origin` is integers, and the start of a `siginfo_t`.
    unsafe { &*core::ptr::from_ref(info).cast::<Origin>() }.cause().is_none()
}

/// The same from a signal's code and its value or descriptor, the other way round. A signal handler may call it.
pub fn is_own(code: c_int, value_or_fd: u64) -> bool {
    Origin { signal: 0, errno: 0, code, timer_or_band: 0, value_or_fd }.cause().is_some()
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a whole `siginfo_t`. A handler that chains to us may pass none.
    let origin = unsafe { info.cast::<Origin>().as_ref() }.filter(|_| !context.is_null());
    let cause = origin.and_then(Origin::cause);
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

/// # Safety
///
/// The arguments are those of our handler.
#[cold]
unsafe fn deliver_held(signal: c_int, context: &mut libc::ucontext_t) {
    let mut info = if program_blocks() { None } else { held::take() };
    if first_word(&context.uc_sigmask) & sys::signal_bit(signal) != 0 {
        // A tick can come with the signal that really ended the wait, whose handler then runs as we return.
        let another_is_due = sys::pending_signals() & !first_word(&context.uc_sigmask) != 0;
        Block::current()
            .os
            .woke_in_vain
            .store(!another_is_due && (info.is_none() || !program_handles()), Relaxed);
    }
    if let Some(info) = &mut info {
        // SAFETY: passed on to the caller.
        unsafe { pass_on(signal, info, context) };
    }
}

/// # Safety
///
/// The arguments are those of our handler.
#[cold]
unsafe fn on_foreign(signal: c_int, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: they are the handler's or null.
    match unsafe { info.as_ref().zip(context.as_mut()) }.filter(|_| program_blocks()) {
        Some((info, _)) if !held::kernel_holds() && super::is_home() => held::hold(info),
        Some((info, context)) => {
            let mask = first_word(&context.uc_sigmask) | sys::signal_bit(signal);
            set_first_word(&mut context.uc_sigmask, mask);
            held::send_again(info, info.si_code == libc::SI_TKILL);
        }
        // SAFETY: passed on to the caller.
        None => unsafe { pass_on(signal, info, context) },
    }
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
    if let Some(mark) = unsafe { info.cast::<[u64; 16]>().as_mut() }.and_then(|words| words.last_mut()) {
        // A handler that replaced ours, and that we now call, may chain back to ours.
        if core::mem::replace(mark, Thread::request_value()) == Thread::request_value() {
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
