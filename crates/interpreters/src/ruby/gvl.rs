//! Telling that a thread waits for its ractor's GVL, and who has it.
//!
//! A waiter is in a ring whose head lies in the ractor, just after the pointer to the thread that runs. Mutexes lie before
//! both, and their sizes differ between builds, so the ring is followed and not indexed. See `thread_pthread.h`.

use tickscope_reader::{Fields, Holder, LockKind, LockWait, Wait};

use super::offsets::Handle;
use super::vm::Vm;

const THREAD_RACTOR: u64 = 24;
/// The part of an `rb_thread_t` that has its node of the ring.
const NODES: core::ops::Range<u64> = 48..168;
/// The head is in this first part of an `rb_ractor_t`.
const RACTOR_BYTES: u64 = 448;
const MAX_BEFORE_HEAD: u64 = 64;
const MAX_WAITERS: usize = 4096;

/// `thread` is the waiter's `rb_thread_t`.
pub fn find(vm: &Vm<'_>, thread: u64) -> Option<LockWait> {
    let ractor = vm.thread.pointer_at(thread, THREAD_RACTOR)?;
    let head = NODES.step_by(8).find_map(|offset| head_of_ring(vm, thread.wrapping_add(offset), ractor))?;
    let before = (8..=MAX_BEFORE_HEAD).step_by(8);
    let mut pointers = before.filter_map(|distance| vm.thread.pointer_at(head.wrapping_sub(distance), 0));
    let running = pointers.find(|&other| vm.thread.u64_at(other, THREAD_RACTOR) == Some(ractor));
    let holder = running.and_then(|running| handle_of(vm, running)).map(Holder::Handle);
    Some(LockWait { wait: Wait::for_lock(LockKind::Gvl, head), holder })
}

fn head_of_ring(vm: &Vm<'_>, start: u64, ractor: u64) -> Option<u64> {
    let mut node = start;
    for _ in 0..MAX_WAITERS {
        let next =
            vm.thread.pointer_at(node, 0).filter(|&next| next != start && vm.word(next, 1) == Some(node))?;
        if next.wrapping_sub(ractor) < RACTOR_BYTES {
            return Some(next);
        }
        node = next;
    }
    None
}

fn handle_of(vm: &Vm<'_>, thread: u64) -> Option<u64> {
    const THREAD_NATIVE: u64 = 40;
    match vm.offsets.thread_handle {
        Handle::InThread(offset) => vm.thread.u64_at(thread, offset),
        Handle::InNativeThread(offset) => {
            vm.thread.u64_at(vm.thread.pointer_at(thread, THREAD_NATIVE)?, offset)
        }
    }
}
