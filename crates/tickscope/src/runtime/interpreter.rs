//! An interpreter names its [`Function`]s here, and can give a [`Walker`] that lists its frames at each sample.

use std::ffi::c_void;

use tickscope_probe::{context, link};

use super::anchors;
use super::thread_context::point_at;
use crate::registry;

/// A function that an interpreter runs. Make one when the function is defined, not each time that it is called.
/// It lasts until it is [retired](Self::retire).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function(u32);

impl Function {
    /// Makes a function. The same arguments give the same function. `file` can be empty, and `line` zero.
    pub fn new(name: &str, file: &str, line: u32) -> Self {
        Self(registry::intern(vec![name.into(), file.into()], line))
    }

    /// Undoes one call of [`new`](Self::new), when the function has no frame left. Once every such call has been undone,
    /// its memory is freed. Samples that were taken by then keep its name, and later ones show `[unnamed]`.
    pub fn retire(self) {
        registry::release_function(self.0);
    }

    /// Converts a number from [`as_raw`](Self::as_raw) back to a function. Any other number gives a function with no
    /// name.
    pub const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    /// Returns the function as a number, which is never zero. The C API uses the same number.
    pub const fn as_raw(self) -> u32 {
        self.0
    }
}

/// Returns an address in the calling function's machine frame. An interpreter frame at this position is shown as that
/// function's callee, and as the caller of the native code that the function calls, whether or not either is inlined.
#[inline(always)]
pub fn stack_position() -> usize {
    anchors::note(tickscope_probe::code_position() as usize);
    tickscope_probe::stack_position() as usize
}

/// One frame of an interpreter, as a [`Walker`] returns it.
#[derive(Clone, Copy, Debug)]
pub struct InterpreterFrame(context::InterpreterFrame);

impl InterpreterFrame {
    /// Makes a frame at the position of the call to [`with_walker`]. Line 0 stands for the function's first line.
    pub const fn new(function: Function, line: u32) -> Self {
        Self(context::InterpreterFrame { function: function.0, line, position: 0 })
    }

    /// Places the frame at a [`stack_position`], for an interpreter that native code can call back into.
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
    /// Returns the next frame, innermost first. `cursor` is zero for the first frame, and otherwise as this method left
    /// it.
    fn next(&self, cursor: &mut usize) -> Option<InterpreterFrame>;
}

/// Runs `run` with `walker` as this thread's walker, in place of any other. Frames of the
/// [`ShadowStack`](crate::ShadowStack) are shown as well. `run` must end on the thread that it began on.
#[inline(always)]
pub fn with_walker<W: Walker, T>(walker: &W, run: impl FnOnce() -> T) -> T {
    unsafe extern "C" fn next<W: Walker>(
        data: *mut c_void,
        cursor: *mut usize,
        frame: *mut context::InterpreterFrame,
    ) -> bool {
        // SAFETY: `data` is the walker below, which outlives its place in the context, and the others are the probe's
        // locals.
        unsafe {
            let Some(found) = (*data.cast::<W>()).next(&mut *cursor) else { return false };
            frame.write(found.0);
        }
        true
    }
    let data = std::ptr::from_ref(walker).cast_mut().cast();
    let raw = context::Walker { next: next::<W>, data, position: stack_position() as u64 };
    let _installed = point_at(&link::context().walker, &raw);
    run()
}
