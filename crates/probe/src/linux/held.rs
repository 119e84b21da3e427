//! Keeping a foreign signal of our number pending, without blocking it.
//!
//! If the kernel kept it, the thread would have to block ours too. So it waits here, in the thread's slot or the
//! process's, and a thread that can take it is *woken* with a signal of ours. Every signal of ours delivers what is
//! held, so it does not matter if the kernel merges that one with another.
//!
//! Whoever fills a slot then looks at the threads, and a thread that changes its mind then looks at the slots.
//! A signal handler may call all of this.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use libc::siginfo_t;

use super::thread::Thread;
use super::{signal, sys};

const EMPTY: u8 = 0;
const IN_USE: u8 = 1;
const FULL: u8 = 2;

static OF_PROCESS: Slot = Slot { state: AtomicU8::new(EMPTY), info: [const { AtomicU64::new(0) }; 6] };
/// A `signalfd` sees only what the kernel holds.
static KERNEL_HOLDS: AtomicBool = AtomicBool::new(false);

/// Like the kernel, it keeps the first of several. All zeros is empty.
struct Slot {
    state: AtomicU8,
    /// The part of a `siginfo_t` that the kernel keeps.
    info: [AtomicU64; 6],
}

impl Slot {
    #[inline]
    fn is_full(&self) -> bool {
        self.state.load(SeqCst) == FULL
    }

    fn put(&self, info: &siginfo_t) {
        if self.state.compare_exchange(EMPTY, IN_USE, SeqCst, SeqCst).is_ok() {
            // SAFETY: a `siginfo_t` is that many words.
            let words = unsafe { &*core::ptr::from_ref(info).cast::<[u64; 16]>() };
            self.info.iter().zip(words).for_each(|(word, &value)| word.store(value, Relaxed));
            self.state.store(FULL, SeqCst);
        }
    }

    fn take(&self) -> Option<siginfo_t> {
        self.state.compare_exchange(FULL, IN_USE, SeqCst, SeqCst).ok()?;
        let mut words = [0; 16];
        words.iter_mut().zip(&self.info).for_each(|(value, word)| *value = word.load(Relaxed));
        self.state.store(EMPTY, SeqCst);
        // SAFETY: a `siginfo_t` is that many words.
        Some(unsafe { core::mem::transmute::<[u64; 16], siginfo_t>(words) })
    }
}

/// What other threads need to know of one. All zeros is valid.
pub(crate) struct OfThread {
    slot: Slot,
    /// It blocks the signal and is not waiting for it.
    refuses: AtomicBool,
}

impl OfThread {
    pub fn clear(&self) {
        self.slot.state.store(EMPTY, SeqCst);
    }
}

fn own_slot() -> Option<&'static Slot> {
    Thread::current().map(|thread| &thread.held.slot)
}

/// Whether a signal is held that this thread could take.
#[inline]
pub fn is_any() -> bool {
    OF_PROCESS.is_full() || own_slot().is_some_and(Slot::is_full)
}

pub fn take() -> Option<siginfo_t> {
    own_slot().and_then(Slot::take).or_else(|| OF_PROCESS.take())
}

fn wake(tid: u32) -> bool {
    tid != 0 && sys::send_signal(sys::pid(), tid, signal::number(), Thread::request_value()).is_ok()
}

fn wake_a_taker() {
    Thread::all().any(|thread| !thread.held.refuses.load(SeqCst) && wake(thread.key().tid));
}

/// Says whether this thread would now leave a signal pending.
pub fn set_refusing(refuses: bool) {
    let changed =
        Thread::current().is_some_and(|thread| thread.held.refuses.swap(refuses, SeqCst) != refuses);
    // It may have been the one that was woken.
    if changed && refuses && OF_PROCESS.is_full() {
        wake_a_taker();
    }
}

/// Holds a signal that the kernel has given to this thread.
pub fn hold(info: &siginfo_t) {
    match own_slot().filter(|_| info.si_code == libc::SI_TKILL) {
        Some(slot) => slot.put(info),
        None => {
            OF_PROCESS.put(info);
            wake_a_taker();
        }
    }
}

/// Sends the program's signal to a thread, where it cannot merge with one of ours.
pub fn send(thread: &Thread, info: &siginfo_t) {
    if !thread.held.refuses.load(SeqCst) && !signal::program_handles() && !thread.is_waiting.load(SeqCst) {
        return;
    }
    thread.held.slot.put(info);
    if !thread.held.refuses.load(SeqCst) {
        wake(thread.key().tid);
    }
}

/// Has what is held delivered, as soon as this thread's real mask allows.
#[inline]
pub fn deliver_if_due() {
    if is_any() && !signal::program_blocks() {
        wake(sys::tid());
    }
}

/// What ignoring a signal does to those that are pending.
pub fn discard_all() {
    OF_PROCESS.take();
    Thread::all().for_each(|thread| _ = thread.held.slot.take());
}

pub(crate) fn forget_parent() {
    // Only what is in use is written, which spares the child copying the page.
    if OF_PROCESS.state.load(Relaxed) != EMPTY {
        OF_PROCESS.state.store(EMPTY, Relaxed);
    }
    Thread::current().iter().for_each(|thread| thread.held.clear());
}

#[inline]
pub fn kernel_holds() -> bool {
    KERNEL_HOLDS.load(Relaxed)
}

/// From now on a blocked signal is left to the kernel, and its thread is not sampled until it has been taken.
pub fn leave_to_kernel() {
    KERNEL_HOLDS.store(true, Relaxed);
}

/// Makes what is held pending in the kernel. The caller has really blocked the signal.
pub fn hand_to_kernel() {
    own_slot().and_then(Slot::take).iter().for_each(|info| send_again(info, true));
    OF_PROCESS.take().iter().for_each(|info| send_again(info, false));
}

/// Sends a signal with its origin, to this thread or to the process.
pub fn send_again(info: &siginfo_t, to_thread: bool) {
    let signal: c_int = info.si_signo;
    let [pid, tid, signal, info] =
        [sys::pid() as usize, sys::tid() as usize, signal as usize, core::ptr::from_ref(info) as usize];
    // SAFETY: these only read `info`, and signal this process.
    let _ = unsafe {
        if to_thread {
            sys::call(libc::SYS_rt_tgsigqueueinfo, [pid, tid, signal, info])
        } else {
            // The kernel lets a thread repeat a signal's origin only to its own id, which also names its process.
            sys::call(libc::SYS_rt_sigqueueinfo, [tid, signal, info])
                .or_else(|_| sys::call(libc::SYS_kill, [pid, signal]))
        }
    };
}
