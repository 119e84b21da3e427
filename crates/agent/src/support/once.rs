//! A `Once` holds a value that the constructor sets and interposers read. Neither side ever waits.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const EMPTY: u8 = 0;
const WRITING: u8 = 1;
const READY: u8 = 2;

pub struct Once<T> {
    state: AtomicU8,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: the value is written once, and only shared after that.
unsafe impl<T: Send + Sync> Sync for Once<T> {}

impl<T> Once<T> {
    pub const fn new() -> Self {
        Self { state: AtomicU8::new(EMPTY), value: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    /// Only the first call has any effect.
    pub fn set(&self, value: T) {
        if self.state.compare_exchange(EMPTY, WRITING, Relaxed, Relaxed).is_ok() {
            // SAFETY: only one caller gets here, and nobody reads before `READY`.
            unsafe { (*self.value.get()).write(value) };
            self.state.store(READY, Release);
        }
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: the value is set, and never written again.
        (self.state.load(Acquire) == READY).then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }
}
