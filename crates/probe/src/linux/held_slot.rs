//! The slot in which a foreign signal waits while the program blocks it. `held.rs` says who fills and empties it.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use libc::siginfo_t;

const EMPTY: u8 = 0;
const IN_USE: u8 = 1;
const FULL: u8 = 2;

/// Like the kernel, a slot keeps the first of several signals. All zeros is empty.
pub(super) struct Slot {
    state: AtomicU8,
    /// The part of a `siginfo_t` that the kernel keeps.
    info: [AtomicU64; 6],
}

impl Slot {
    pub const fn new() -> Self {
        Self { state: AtomicU8::new(EMPTY), info: [const { AtomicU64::new(0) }; 6] }
    }

    /// Only a slot that is in use is written, which spares the child copying the page.
    pub fn clear_after_fork(&self) {
        if self.state.load(Relaxed) != EMPTY {
            self.state.store(EMPTY, Relaxed);
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.state.load(SeqCst) == FULL
    }

    pub fn put(&self, info: &siginfo_t) {
        if self.state.compare_exchange(EMPTY, IN_USE, SeqCst, SeqCst).is_ok() {
            // SAFETY: a `siginfo_t` is that many words.
            let words = unsafe { &*core::ptr::from_ref(info).cast::<[u64; 16]>() };
            for (word, &value) in self.info.iter().zip(words) {
                word.store(value, Relaxed);
            }
            self.state.store(FULL, SeqCst);
        }
    }

    pub fn take(&self) -> Option<siginfo_t> {
        self.state.compare_exchange(FULL, IN_USE, SeqCst, SeqCst).ok()?;
        let mut words = [0; 16];
        for (value, word) in words.iter_mut().zip(&self.info) {
            *value = word.load(Relaxed);
        }
        self.state.store(EMPTY, SeqCst);
        // SAFETY: a `siginfo_t` is that many words.
        Some(unsafe { core::mem::transmute::<[u64; 16], siginfo_t>(words) })
    }
}

/// A thread's slot, and what other threads need to know before they wake it. All zeros is valid.
pub(crate) struct HeldState {
    pub(super) slot: Slot,
    /// The thread blocks the signal and is not waiting for it.
    pub(super) refuses: AtomicBool,
}

impl HeldState {
    pub fn clear(&self) {
        self.slot.state.store(EMPTY, SeqCst);
    }
}
