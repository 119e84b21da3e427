//! Exports the functions that show the frames of interpreters, fibers and simulated processors.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use library::{Function, ShadowStack};
use tickscope_probe::context::{self, signal_fence};
use tickscope_probe::link;

use crate::arguments::{deliver, optional_text, sized, text};
use crate::handles::SHADOW_STACKS;
use crate::status::{guarded, tickscope_status};

/// A function that an interpreter runs. A number that is not a function shows as `[unnamed]`.
pub type tickscope_function = u32;

/// Makes a function, which lasts until it is retired. The same arguments give the same function. `file` can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_function_new(
    name: *const c_char,
    file: *const c_char,
    line: u32,
    out: *mut tickscope_function,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe {
        deliver(out, || Ok(Function::new(&text(name, "name")?, &optional_text(file), line).as_raw()))
    })
}

/// Undoes one call of `tickscope_function_new`, when the function has no frame left. Once every such call has been
/// undone, its memory is freed. Samples that were taken by then keep its name.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_function_retire(function: tickscope_function) {
    Function::from_raw(function).retire();
}

/// For `TICKSCOPE_HERE`. It returns `position`, and takes note of the instruction at which that was taken.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_position_at(position: *mut c_void, instruction: *const c_void) -> *mut c_void {
    library::note_anchor(instruction as usize);
    position
}

/// Pushes a frame on this thread's shadow stack, and returns the depth before the push. The frame is shown as the
/// callee of the machine function that `position` is in: usually `TICKSCOPE_HERE`. The position is never read.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_shadow_stack_push(
    function: tickscope_function,
    position: *const c_void,
) -> usize {
    ShadowStack::push_at(Function::from_raw(function), position as usize)
}

/// Pops a frame, if there is one.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_shadow_stack_pop() {
    ShadowStack::pop();
}

/// Pops frames down to a depth, as after a `longjmp`.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_shadow_stack_truncate(depth: usize) {
    ShadowStack::truncate(depth);
}

/// Returns the number of frames on this thread's shadow stack.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_shadow_stack_depth() -> usize {
    ShadowStack::depth()
}

/// Sets the line of the innermost frame, if there is one.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_shadow_stack_set_line(line: u32) {
    ShadowStack::set_line(line);
}

/// A shadow stack that is set aside, for a coroutine that is not running.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_shadow_stack {
    pub id: u64,
}

/// Makes an empty shadow stack, to swap with a thread's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_shadow_stack_new(out: *mut tickscope_shadow_stack) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe {
        deliver(out, || Ok(tickscope_shadow_stack { id: SHADOW_STACKS.add(Mutex::default()) }))
    })
}

/// Exchanges the frames of `stack` with those of this thread's shadow stack.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_shadow_stack_swap(stack: tickscope_shadow_stack) -> tickscope_status {
    guarded(|| {
        SHADOW_STACKS.get(stack.id)?.lock().unwrap_or_else(PoisonError::into_inner).swap();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tickscope_shadow_stack_free(stack: tickscope_shadow_stack) -> tickscope_status {
    guarded(|| SHADOW_STACKS.remove(stack.id).map(drop))
}

/// One frame of an interpreter, as a walker gives it.
#[repr(C)]
pub struct tickscope_interpreter_frame {
    pub function: tickscope_function,
    /// The line that is running. Zero stands for the function's first line.
    pub line: u32,
    /// The frame's position, as for `tickscope_shadow_stack_push`. Zero stands for the position given to
    /// `tickscope_set_walker`.
    pub position: u64,
}

const _: () = assert!(
    offset_of!(tickscope_interpreter_frame, position) == offset_of!(context::InterpreterFrame, position)
);

/// A callback that gives an interpreter's next frame, innermost first, or returns false if there is none. `*cursor` is
/// zero for the first frame, and otherwise as the callback left it. The callback runs while the interpreter's thread is
/// stopped at any instruction: in a signal handler, or on Windows on another thread. So it may not lock, allocate or
/// use thread-local storage. Reach everything through `data`.
pub type tickscope_walker = Option<
    unsafe extern "C" fn(
        data: *mut c_void,
        cursor: *mut usize,
        frame: *mut tickscope_interpreter_frame,
    ) -> bool,
>;

/// Makes `next` this thread's walker, or with null removes it. The shadow stack is shown as well.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_set_walker(
    next: tickscope_walker,
    data: *mut c_void,
    position: *const c_void,
) {
    type Next = unsafe extern "C" fn(*mut c_void, *mut usize, *mut context::InterpreterFrame) -> bool;
    /// Removes the walker when dropped. With MinGW, thread-local storage is on the heap, and is freed while the thread
    /// can still be sampled.
    struct WalkerStorage(UnsafeCell<MaybeUninit<context::Walker>>);
    impl Drop for WalkerStorage {
        fn drop(&mut self) {
            link::context().walker.store(std::ptr::null_mut(), Relaxed);
            signal_fence();
        }
    }
    thread_local! {
        static WALKER: WalkerStorage = const { WalkerStorage(UnsafeCell::new(MaybeUninit::uninit())) };
    }
    let Some(place) = tickscope_os::with_local(&WALKER, |storage| storage.0.get().cast::<context::Walker>())
    else {
        return;
    };
    let slot = &link::context().walker;
    slot.store(std::ptr::null_mut(), Relaxed);
    signal_fence();
    // SAFETY: the two frame types have one layout. The place is this thread's until it is dropped, and no handler is
    // reading it.
    unsafe {
        if let Some(next) = std::mem::transmute::<tickscope_walker, Option<Next>>(next) {
            place.write(context::Walker { next, data, position: position as u64 });
            signal_fence();
            slot.store(place, Relaxed);
        }
    }
}

/// Declares the stack that this thread is about to switch to, all of which has to be readable while the thread is on
/// it. A length of zero says that the thread is going back to its own stack. A signal handler may call this after
/// `tickscope_prepare`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_set_stack(start: *const c_void, length: usize) {
    // SAFETY: the caller promises that this stack is readable while the thread is on it.
    unsafe { library::set_stack((start as usize).checked_add(length).map(|end| start as usize..end)) };
}

/// The registers of a simulated processor. Keep them up to date through a volatile pointer. Its words are 64 bits,
/// and its frame pointer points at the caller's, with the return address after that. A zero in either ends the stack.
#[repr(C)]
pub struct tickscope_simulator {
    pub size: usize,
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The return address in frameless code, or zero if that is at the top of the stack.
    pub link: u64,
    /// The stack's bounds, in simulated addresses. Samples read only here, and a wrong address does no harm.
    pub stack_start: u64,
    pub stack_end: u64,
    /// The host's address of `stack_start`.
    pub memory: *const c_void,
}

const _: () =
    assert!(offset_of!(tickscope_simulator, memory) == offset_of!(context::Simulator, host_address));

/// Makes this thread's samples use these registers in place of the host's, until this is called with null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_set_simulator(simulator: *mut tickscope_simulator) -> tickscope_status {
    guarded(|| {
        if !simulator.is_null() {
            // SAFETY: the pointer is valid.
            unsafe { sized(simulator, "simulator") }?;
        }
        link::context().simulator.store(simulator.cast(), Relaxed);
        Ok(())
    })
}
