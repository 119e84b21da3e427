//! Taking samples on demand inside a signal handler: of another thread, or from a signal's context.
//!
//! # Protocol
//!
//! A slot goes from free to claimed, and then belongs to its requester, which fills it in and makes it pending by
//! storing the target's id in `state`. The target's handler swaps its own id for `RUNNING`, walks straight into the
//! requester's buffer, and stores `DONE`. A requester can give up only by swapping that id back, so it never leaves
//! while its buffer is being written.
//!
//! Two pending signals merge into one. So every entry to the handler looks for requests, and requesters send again.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::signal::program::number as signal_number;
use super::stack::TargetThread;
use super::thread::Thread;
use super::walk_stack::{STACK_BYTES, run_on_stack};
use super::{sys, ucontext};
use crate::capture::{self, Captured, RequestError, WalkStart};
use crate::errno::Errno;
use crate::mapping::Mapping;

const FREE: u32 = 0;
// No thread's id is this high.
const CLAIMED: u32 = u32::MAX;
const RUNNING: u32 = u32::MAX - 1;
const DONE: u32 = u32::MAX - 2;
const FIRST_RETRY_NS: u64 = 250_000;
const LAST_RETRY_NS: u64 = 8_000_000;

#[repr(align(64))]
struct Slot {
    state: AtomicU32,
    /// The top of a stack for the walk, or zero: a handler may be on a small one.
    stack_top: AtomicUsize,
    request: UnsafeCell<Option<Request>>,
}

struct Request {
    /// The requester's buffer.
    frames: *mut [u64],
    captured: Captured,
}

// SAFETY: the protocol above gives `request` to one thread at a time.
unsafe impl Sync for Slot {}

static SLOTS: [Slot; 32] = [const {
    Slot { state: AtomicU32::new(FREE), stack_top: AtomicUsize::new(0), request: UnsafeCell::new(None) }
}; 32];
/// How many requests are under way.
static WAITING: AtomicU32 = AtomicU32::new(0);

/// Ownership of a slot, which is freed when this is dropped.
struct Claim(&'static Slot);

impl Claim {
    /// `None` if every slot is taken.
    fn any() -> Result<Option<Self>, Errno> {
        let is_won = |slot: &&Slot| slot.state.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok();
        let Some(claim) = SLOTS.iter().find(is_won).map(Self) else { return Ok(None) };
        if claim.0.stack_top.load(Relaxed) == 0 {
            claim.0.stack_top.store(Mapping::leak_stack(STACK_BYTES)?.wrapping_add(STACK_BYTES), Relaxed);
        }
        Ok(Some(claim))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.state.store(FREE, Release);
    }
}

/// # Safety
///
/// All signals are blocked, the slot's stack is the caller's alone, and `context` is that of a handler running on this thread.
unsafe fn capture_on(slot: &Slot, context: &libc::ucontext_t, frames: &mut [u64]) -> Captured {
    let mut captured = Captured::default();
    // SAFETY: passed on to the caller.
    unsafe {
        run_on_stack(slot.stack_top.load(Relaxed) as *mut u8, &mut || {
            captured = capture::on_demand(
                &WalkStart { thread: &TargetThread, registers: &ucontext::registers(context), skip: 0 },
                frames,
            );
        });
    }
    captured
}

/// Samples the code that a signal interrupted. Returns `None` if too many samples are being taken at once.
///
/// # Safety
///
/// `context` is null or that of a handler that is running on this thread, and [`crate::prepare`] has been called.
pub unsafe fn sample_context(context: *const core::ffi::c_void, frames: &mut [u64]) -> Option<Captured> {
    sys::with_signals_blocked(|| {
        sys::keeping_errno(|| {
            let claim = Claim::any().ok()??;
            // SAFETY: signals are blocked, the slot is ours, and the caller answers for the context.
            Some(unsafe { capture_on(claim.0, context.cast::<libc::ucontext_t>().as_ref()?, frames) })
        })
    })
}

/// Samples a thread of this process. [`crate::install`] must have been called.
pub fn sample_thread(tid: u32, timeout_ns: u64, frames: &mut [u64]) -> Result<Captured, RequestError> {
    let deadline = sys::now_ns().saturating_add(timeout_ns);
    if !(1..DONE).contains(&tid) || tid > i32::MAX as u32 {
        return Err(RequestError::ThreadGone);
    }
    let claim = loop {
        match Claim::any().map_err(RequestError::Refused)? {
            Some(claim) => break claim,
            None if sys::now_ns() >= deadline => return Err(RequestError::TimedOut),
            None => sys::nap(),
        }
    };
    let slot = claim.0;
    // SAFETY: the slot is ours until it is made pending.
    unsafe { *slot.request.get() = Some(Request { frames, captured: Captured::default() }) };
    WAITING.fetch_add(1, SeqCst);
    slot.state.store(tid, SeqCst);
    let outcome = wait_for(slot, tid, deadline);
    let _ = WAITING.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    outcome?;
    // SAFETY: the request is done, and so the slot is ours again.
    let request = unsafe { (*slot.request.get()).take() };
    Ok(request.map(|request| request.captured).unwrap_or_default())
}

/// Signals the thread again and again, until it has answered or the request has been withdrawn.
fn wait_for(slot: &Slot, tid: u32, deadline: u64) -> Result<(), RequestError> {
    let pid = sys::pid();
    let mut pause = FIRST_RETRY_NS;
    loop {
        let state = slot.state.load(Acquire);
        if state == DONE {
            return Ok(());
        }
        let mut left = pause;
        if state == tid {
            let sent = sys::send_signal(pid, tid, signal_number(), Thread::request_value());
            left = deadline.saturating_sub(sys::now_ns());
            let failure = match sent {
                Err(Errno(libc::ESRCH)) => Some(RequestError::ThreadGone),
                Err(error) if error.0 != libc::EAGAIN => Some(RequestError::Refused(error)),
                _ => (left == 0).then(|| why_silent(tid)),
            };
            if let Some(failure) = failure
                && slot.state.compare_exchange(tid, CLAIMED, AcqRel, Relaxed).is_ok()
            {
                return Err(failure);
            }
        }
        sys::wait_while(&slot.state, state, pause.min(left));
        pause = pause.saturating_mul(2).min(LAST_RETRY_NS);
    }
}

#[cold]
fn why_silent(tid: u32) -> RequestError {
    if sys::has_exited(tid) {
        RequestError::ThreadGone
    } else if sys::is_blocked_on(tid, signal_number()) {
        RequestError::SignalBlocked
    } else {
        RequestError::TimedOut
    }
}

/// Answers the requests for this thread.
///
/// # Safety
///
/// The caller is our signal handler, and `context` is its own.
#[inline]
pub(crate) unsafe fn serve(context: &libc::ucontext_t) {
    if WAITING.load(SeqCst) == 0 {
        return;
    }
    let tid = sys::tid();
    for slot in &SLOTS {
        if slot.state.load(Relaxed) != tid
            || slot.state.compare_exchange(tid, RUNNING, Acquire, Relaxed).is_err()
        {
            continue;
        }
        // SAFETY: the slot is ours while it is running, and the requester waits with its buffer borrowed.
        unsafe {
            if let Some(Request { frames, captured }) = &mut *slot.request.get() {
                *captured = capture_on(slot, context, &mut **frames);
            }
        }
        slot.state.store(DONE, Release);
        sys::wake(&slot.state);
    }
}

pub(crate) fn forget_parent() {
    for slot in &SLOTS {
        if slot.state.load(Relaxed) != FREE {
            slot.state.store(FREE, Relaxed);
        }
    }
    WAITING.store(0, Relaxed);
}
