//! Each thread has a [`ShadowStack`] of interpreter frames, for an interpreter that has no walker of its own.
//!
//! The signal handler can read the stack between any two instructions, so the order of the stores here matters.

use std::alloc::{GlobalAlloc, Layout, System};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_probe::context::{Context, InterpreterFrame, signal_fence};
use tickscope_probe::link;

use super::interpreter::{Function, stack_position};
use super::thread_context::OnThisThread;

const FIRST_CAPACITY: u32 = 256;

/// The frames that an interpreter pushes and pops as it calls and returns. Samples show them among the native
/// and generated frames, in true order.
///
/// Each thread has a shadow stack, which grows as needed. The associated functions work on the calling thread's. A
/// value of this type is a shadow stack that is set aside, for a coroutine that is not running.
///
/// ```
/// let function = tickscope::Function::new("fib", "fib.lua", 1);
/// let _frame = function.enter();
/// tickscope::ShadowStack::set_line(2);
/// ```
#[derive(Debug)]
pub struct ShadowStack {
    /// This memory is from the system's allocator, because another copy of this library may be the one to free it.
    frames: *mut InterpreterFrame,
    depth: u32,
    capacity: u32,
}

// SAFETY: a shadow stack that is set aside owns its memory.
unsafe impl Send for ShadowStack {}
// SAFETY: nothing reads the frames through a shared reference.
unsafe impl Sync for ShadowStack {}

/// Pops its frame, and any above it, when dropped.
#[derive(Debug)]
#[must_use = "the frame is popped when the guard is dropped"]
pub struct FrameGuard(usize, OnThisThread);

impl Function {
    /// Pushes a frame on this thread's [`ShadowStack`] until the guard is dropped.
    #[inline(always)]
    pub fn enter(self) -> FrameGuard {
        FrameGuard(ShadowStack::push(self), PhantomData)
    }
}

impl Drop for FrameGuard {
    #[inline]
    fn drop(&mut self) {
        ShadowStack::truncate(self.0);
    }
}

fn layout(capacity: u32) -> Layout {
    Layout::array::<InterpreterFrame>(capacity as usize).unwrap_or_else(|_| std::process::abort())
}

/// Frees the thread's shadow stack when the thread exits.
struct FreeAtExit;

impl Drop for FreeAtExit {
    fn drop(&mut self) {
        ShadowStack::new().exchange(link::context());
    }
}

fn free_at_exit() {
    thread_local! {
        static FREE_AT_EXIT: FreeAtExit = const { FreeAtExit };
    }
    tickscope_os::with_local(&FREE_AT_EXIT, |_| {});
}

impl ShadowStack {
    /// Makes an empty shadow stack, without allocating.
    pub const fn new() -> Self {
        Self { frames: null_mut(), depth: 0, capacity: 0 }
    }

    /// Pushes a frame, and returns the depth before the push. Call this from the machine function that runs the frame,
    /// or from a caller of that function. The frame is shown as a callee of the function that pushed it.
    #[inline(always)]
    pub fn push(function: Function) -> usize {
        Self::push_at(function, stack_position())
    }

    /// Works like [`push`](Self::push) from somewhere else, such as a hook. `position` is the [`stack_position`] of the
    /// machine function that runs the frame.
    #[inline(always)]
    pub fn push_at(function: Function, position: usize) -> usize {
        let context = link::context();
        let depth = context.shadow_depth.load(Relaxed);
        if depth == context.shadow_capacity.load(Relaxed) {
            Self::grow(context);
        }
        let frame = InterpreterFrame { function: function.as_raw(), line: 0, position: position as u64 };
        // SAFETY: there is room for one more, and no handler reads it until the depth has risen.
        unsafe { context.shadow.load(Relaxed).add(depth as usize).write(frame) };
        signal_fence();
        context.shadow_depth.store(depth + 1, Relaxed);
        signal_fence();
        depth as usize
    }

    /// Pops a frame, if there is one.
    #[inline]
    pub fn pop() {
        Self::truncate(Self::depth().saturating_sub(1));
    }

    /// Pops frames down to a depth, as after an exception.
    #[inline]
    pub fn truncate(depth: usize) {
        signal_fence();
        let current = &link::context().shadow_depth;
        if depth < current.load(Relaxed) as usize {
            current.store(depth as u32, Relaxed);
        }
        signal_fence();
    }

    /// Returns the number of frames on this thread's shadow stack.
    #[inline]
    pub fn depth() -> usize {
        link::context().shadow_depth.load(Relaxed) as usize
    }

    /// Sets the line of the innermost frame, if there is one.
    #[inline]
    pub fn set_line(line: u32) {
        if let Some(top) = Self::depth().checked_sub(1) {
            // SAFETY: the frame is below the depth, and one aligned store is whole to a handler on this thread.
            unsafe { (&raw mut (*link::context().shadow.load(Relaxed).add(top)).line).write_volatile(line) };
        }
    }

    /// Exchanges this shadow stack with the calling thread's, when switching coroutines.
    pub fn swap(&mut self) {
        free_at_exit();
        self.exchange(link::context());
    }

    fn exchange(&mut self, context: &Context) {
        let frames = context.shadow.load(Relaxed);
        let depth = context.shadow_depth.load(Relaxed);
        let capacity = context.shadow_capacity.load(Relaxed);
        // A sample that lands in the middle of the exchange sees an empty stack.
        context.shadow_depth.store(0, Relaxed);
        signal_fence();
        context.shadow.store(self.frames, Relaxed);
        context.shadow_capacity.store(self.capacity, Relaxed);
        signal_fence();
        context.shadow_depth.store(self.depth, Relaxed);
        signal_fence();
        (self.frames, self.depth, self.capacity) = (frames, depth, capacity);
    }

    #[cold]
    fn grow(context: &Context) {
        let old = context.shadow.load(Relaxed);
        let depth = context.shadow_depth.load(Relaxed);
        let capacity = depth.checked_mul(2).unwrap_or_else(|| std::process::abort()).max(FIRST_CAPACITY);
        let old_capacity = context.shadow_capacity.load(Relaxed);
        // SAFETY: the new memory is larger than the old, which is freed only after the context has left it.
        unsafe {
            let frames = System.alloc(layout(capacity)).cast::<InterpreterFrame>();
            if frames.is_null() {
                std::alloc::handle_alloc_error(layout(capacity));
            }
            if depth > 0 {
                frames.copy_from_nonoverlapping(old, depth as usize);
            }
            signal_fence();
            context.shadow.store(frames, Relaxed);
            context.shadow_capacity.store(capacity, Relaxed);
            signal_fence();
            drop(Self { frames: old, depth, capacity: old_capacity });
        }
        free_at_exit();
    }
}

impl Default for ShadowStack {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for ShadowStack {
    fn drop(&mut self) {
        if !self.frames.is_null() {
            // SAFETY: the memory was allocated with that layout, and is in no context.
            unsafe { System.dealloc(self.frames.cast(), layout(self.capacity)) };
        }
    }
}
