//! What a runtime tells the probe about a thread.
//!
//! A program built with one release can run under the agent of a later one, so these layouts never change.
//! Only the thread itself and its signal handlers use them: the order of stores is all that matters.

use core::ffi::c_void;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, compiler_fence};

use tickscope_wire::event::Tags;

/// All zeros is valid.
#[repr(C)]
pub struct Context {
    pub isolate: AtomicU64,
    pub labels: AtomicU64,
    pub state: AtomicU32,
    /// How many frames of `shadow` are set, outermost first.
    pub shadow_depth: AtomicU32,
    pub shadow_capacity: AtomicU32,
    spare: AtomicU32,
    /// The shadow stack, whose memory is from `malloc`.
    pub shadow: AtomicPtr<InterpreterFrame>,
    pub walker: AtomicPtr<Walker>,
    pub simulator: AtomicPtr<Simulator>,
    /// A stack that the runtime has switched to, all of which is readable. The end is zero if there is none.
    stack: [AtomicU64; 2],
    /// The address and size of the last block of `malloc`, or of Rust's allocator, that was sampled on this thread.
    last_sampled_block: [AtomicU64; 2],
    spare_word: AtomicU64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct InterpreterFrame {
    pub function: u32,
    pub line: u32,
    /// An address in the machine frame that runs it. Zero stands for the walker's.
    pub position: u64,
}

/// An interpreter's own way to list its frames.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Walker {
    /// Gives the next frame, innermost first, or false. The cursor starts at zero and is the function's own.
    pub next:
        unsafe extern "C" fn(data: *mut c_void, cursor: *mut usize, frame: *mut InterpreterFrame) -> bool,
    pub data: *mut c_void,
    pub position: u64,
}

/// The registers and the stack of a processor that the runtime simulates.
#[repr(C)]
#[derive(Debug, Default)]
pub struct Simulator {
    pub size: usize,
    pub pc: AtomicU64,
    pub sp: AtomicU64,
    pub fp: AtomicU64,
    pub link: AtomicU64,
    pub stack_start: u64,
    pub stack_end: u64,
    pub host_address: u64,
}

/// Keeps the compiler from moving memory accesses past this point, where a signal could see it. It costs no instruction.
#[inline(always)]
pub fn signal_fence() {
    compiler_fence(SeqCst);
}

impl Context {
    #[inline]
    pub fn tags(&self) -> Tags {
        Tags {
            isolate: self.isolate.load(Relaxed),
            labels: self.labels.load(Relaxed),
            state: self.state.load(Relaxed),
            class: 0,
        }
    }

    /// Whether a walk has more to follow than the machine's frames.
    #[inline]
    pub(crate) fn has_guest(&self) -> bool {
        !(self.shadow.load(Relaxed).is_null()
            && self.walker.load(Relaxed).is_null()
            && self.simulator.load(Relaxed).is_null())
    }

    /// Whether a runtime that links the library reports this thread's interpreted frames itself.
    #[inline]
    pub(crate) fn names_own_frames(&self) -> bool {
        self.shadow_depth.load(Relaxed) != 0 || !self.walker.load(Relaxed).is_null()
    }

    #[inline]
    pub fn stack(&self) -> core::ops::Range<u64> {
        let [start, end] = &self.stack;
        start.load(Relaxed)..end.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_in_last_sampled_block(&self, address: u64) -> bool {
        let [start, size] = &self.last_sampled_block;
        address.wrapping_sub(start.load(Relaxed)) < size.load(Relaxed)
    }

    pub(crate) fn set_last_sampled_block(&self, address: u64, size: u64) {
        let [last_address, last_size] = &self.last_sampled_block;
        last_address.store(address, Relaxed);
        last_size.store(size, Relaxed);
    }

    /// Declares a stack that the runtime has switched to. A signal in the middle finds none.
    ///
    /// # Safety
    ///
    /// All of `stack` is readable whenever the stack pointer is in it, until this is called again.
    #[inline]
    pub unsafe fn set_stack(&self, stack: core::ops::Range<u64>) {
        let [start, end] = &self.stack;
        for (word, value) in [(end, 0), (start, stack.start), (end, stack.end)] {
            signal_fence();
            word.store(value, Relaxed);
        }
        signal_fence();
    }
}
