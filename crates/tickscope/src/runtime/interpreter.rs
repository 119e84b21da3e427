//! An interpreter's functions, and its own way of listing its frames.

use std::ffi::c_void;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_probe::context::{self, signal_fence};
use tickscope_probe::link;

use super::registry;

/// A function that an interpreter runs. It lasts for good, so make one when a function is defined and not when it is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function(u32);

impl Function {
    /// The same arguments give the same function. `file` can be empty, and `line` zero.
    pub fn new(name: &str, file: &str, line: u32) -> Self {
        Self(registry::intern(vec![name.into(), file.into()], line))
    }

    /// Undoes [`as_raw`](Self::as_raw). Any other number gives a function with no name.
    pub const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    /// As a number, which is never zero and is the C API's.
    pub const fn as_raw(self) -> u32 {
        self.0
    }
}

/// An address in the calling function's machine frame. An interpreter frame at this position is shown as that
/// function's callee, above any native code that the function calls.
#[inline(always)]
pub fn stack_position() -> usize {
    tickscope_probe::stack_position() as usize
}

/// What a [`Walker`] gives for each frame.
#[derive(Clone, Copy, Debug)]
pub struct InterpreterFrame(context::InterpreterFrame);

impl InterpreterFrame {
    /// A frame at the position of the call to [`with_walker`]. Line 0 stands for the function's first.
    pub const fn new(function: Function, line: u32) -> Self {
        Self(context::InterpreterFrame { function: function.0, line, position: 0 })
    }

    /// The same at a [`stack_position`], for an interpreter that native code can call back into.
    #[must_use]
    pub const fn at(self, position: usize) -> Self {
        Self(context::InterpreterFrame { position: position as u64, ..self.0 })
    }
}

/// Lists an interpreter's frames from the structures that it keeps anyway, which costs nothing between samples.
///
/// # Safety
///
/// `next` runs while the interpreter's thread is stopped at any instruction: in a signal handler, or on Windows on
/// another thread. It must not allocate, lock, panic or use thread-local storage.
/// What it reads has to be valid at every instruction, or changed only in a
/// [state that is unsafe to walk](crate::State::unsafe_to_walk).
pub unsafe trait Walker {
    /// The next frame, innermost first. `cursor` is zero for the first, and otherwise as this method left it.
    fn next(&self, cursor: &mut usize) -> Option<InterpreterFrame>;
}

/// Stores `value` until the guard is dropped, and then what was there before.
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

/// Runs `run` with `walker` as this thread's, in place of any other. Frames of the [`ShadowStack`](crate::ShadowStack)
/// are shown as well. `run` must end on the thread that it began on.
#[inline(always)]
pub fn with_walker<W: Walker, T>(walker: &W, run: impl FnOnce() -> T) -> T {
    unsafe extern "C" fn next<W: Walker>(
        data: *mut c_void,
        cursor: *mut usize,
        frame: *mut context::InterpreterFrame,
    ) -> bool {
        // SAFETY: `data` is the walker below, which outlives its place in the context, and the others are the probe's locals.
        unsafe { (*data.cast::<W>()).next(&mut *cursor).map(|found| frame.write(found.0)).is_some() }
    }
    let data = std::ptr::from_ref(walker).cast_mut().cast();
    let raw = context::Walker { next: next::<W>, data, position: stack_position() as u64 };
    let _installed = point_at(&link::context().walker, &raw);
    run()
}
