//! Guards use these helpers to change a thread's context, which is the block of tags that the signal handler reads.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_probe::context::signal_fence;

/// Keeps a guard on the thread whose context it has changed, by making it neither `Send` nor `Sync`.
pub(super) type OnThisThread = std::marker::PhantomData<*const ()>;

/// Points `slot` at `value`. Dropping the guard restores the earlier pointer.
pub(super) fn point_at<'a, T>(slot: &'a AtomicPtr<T>, value: &'a T) -> impl Drop + 'a {
    struct Restore<'a, T>(&'a AtomicPtr<T>, *mut T);
    impl<T> Drop for Restore<'_, T> {
        fn drop(&mut self) {
            signal_fence();
            self.0.store(self.1, Relaxed);
            signal_fence();
        }
    }
    let restore = Restore(slot, slot.load(Relaxed));
    signal_fence();
    slot.store(std::ptr::from_ref(value).cast_mut(), Relaxed);
    signal_fence();
    restore
}
