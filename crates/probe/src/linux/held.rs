//! Keeping a foreign signal of our number pending, without blocking it.
//!
//! If the kernel kept it, the thread would have to block ours too. So it waits here, in the thread's slot or the
//! process's, and a thread that can take it is *woken* with a signal of ours. Every signal of ours delivers what is
//! held, so it does not matter if the kernel merges that one with another.
//!
//! Whoever fills a slot then looks at the threads, and a thread that changes its mind then looks at the slots.
//! A signal handler may call all of this.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use libc::siginfo_t;

use super::held_slot::Slot;
use super::signal::program::{number as signal_number, program_blocks, program_handles};
use super::sys;
use super::thread::Thread;
use crate::block::Block;

static OF_PROCESS: Slot = Slot::new();
/// Set once the program uses a `signalfd`, which sees only what the kernel holds.
static KERNEL_HOLDS: AtomicBool = AtomicBool::new(false);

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
    tid != 0 && sys::send_signal(sys::pid(), tid, signal_number(), Thread::request_value()).is_ok()
}

/// Wakes the first thread that can take the process's signal.
fn wake_a_taker() {
    for thread in Thread::all() {
        if !thread.held.refuses.load(SeqCst) && wake(thread.key().tid) {
            return;
        }
    }
}

/// Records whether the program believes that this thread blocks our signal.
pub fn set_program_blocks(blocks: bool) {
    Block::current().os.program_blocks.store(blocks, Relaxed);
    set_refusing(blocks);
}

/// Says whether this thread would now leave a signal pending.
pub fn set_refusing(refuses: bool) {
    let changed =
        Thread::current().is_some_and(|thread| thread.held.refuses.swap(refuses, SeqCst) != refuses);
    // This thread may have been the one that was woken.
    if changed && refuses && OF_PROCESS.is_full() {
        wake_a_taker();
    }
}

/// Holds a signal that the kernel has given to this thread.
pub fn hold(info: &siginfo_t) {
    if let Some(slot) = own_slot()
        && info.si_code == libc::SI_TKILL
    {
        slot.put(info);
    } else {
        OF_PROCESS.put(info);
        wake_a_taker();
    }
}

/// Sends the program's signal to a thread, where it cannot merge with one of ours.
pub fn send(thread: &Thread, info: &siginfo_t) {
    if !thread.held.refuses.load(SeqCst) && !program_handles() && !thread.is_waiting.load(SeqCst) {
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
    if is_any() && !program_blocks() {
        wake(sys::tid());
    }
}

/// Drops every held signal, as ignoring a signal drops those that are pending.
pub fn discard_all() {
    OF_PROCESS.take();
    for thread in Thread::all() {
        thread.held.slot.take();
    }
}

pub(crate) fn forget_parent() {
    OF_PROCESS.clear_after_fork();
    if let Some(thread) = Thread::current() {
        thread.held.clear();
    }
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
    if let Some(info) = own_slot().and_then(Slot::take) {
        send_again(&info, true);
    }
    if let Some(info) = OF_PROCESS.take() {
        send_again(&info, false);
    }
}

/// Sends a signal with its origin, to this thread or to the process.
pub fn send_again(info: &siginfo_t, to_thread: bool) {
    let (pid, tid) = (sys::pid() as usize, sys::tid() as usize);
    let signal = info.si_signo as usize;
    let info = core::ptr::from_ref(info) as usize;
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
