//! An allocator's extra entry points, such as `mi_malloc`, have hooks that share this code. Each has a *role*: what the
//! function does, and which arguments hold the size and the block.

use core::ffi::{CStr, c_char};
use core::ptr::null_mut;

use tickscope_probe::heap::{self, NATIVE, TakenBlock, may_be_sampled};

use super::real::Real;
use super::sampling::{Block, passes, resizing, sampling, sampling_unsized};

/// No entry point takes more than six arguments. Those that one does not take are passed on unread.
type Arguments = [usize; 6];
pub type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

/// Which arguments give a size.
#[derive(Clone, Copy)]
pub enum Size {
    At(usize),
    Product(usize, usize),
}

/// What an entry point does. The numbers are those of its arguments.
#[derive(Clone, Copy)]
pub enum Role {
    Allocates(Size),
    /// Stores the block through its first argument, and returns zero.
    AllocatesThrough(Size),
    /// Returns a copy of a C string.
    CopiesString,
    Resizes(usize, Size),
    /// Resizes, but frees the old block even if it fails.
    ResizesOrFrees(usize, Size),
    /// Resizes the block that its first argument points to, and returns zero.
    ResizesThrough(Size),
    /// Resizes its first argument in place to its second, and returns the size that the block then has.
    Stretches,
    /// Resizes in place too, but returns the block, or null.
    Expands,
    /// Frees its first argument.
    Frees,
    /// Frees all the blocks of the mimalloc heap that is its first argument.
    DestroysHeap,
}

#[inline(always)]
fn argument(arguments: &Arguments, index: usize) -> usize {
    arguments.get(index).copied().unwrap_or(0)
}

impl Size {
    #[inline(always)]
    fn of(self, arguments: &Arguments) -> usize {
        match self {
            Self::At(index) => argument(arguments, index),
            Self::Product(count, size) => {
                argument(arguments, count).saturating_mul(argument(arguments, size))
            }
        }
    }
}

/// A hook's fast path.
///
/// # Safety
///
/// The arguments are fit for the real function, which has this role.
#[inline(always)]
pub unsafe fn pass_on(real: &Real, role: &Role, arguments: Arguments) -> usize {
    let is_fast = match *role {
        Role::Allocates(size) | Role::AllocatesThrough(size) => passes(size.of(&arguments)),
        Role::Resizes(old, size) | Role::ResizesOrFrees(old, size) => {
            !may_be_sampled(argument(&arguments, old) as u64) && passes(size.of(&arguments))
        }
        Role::Frees => !may_be_sampled(arguments[0] as u64),
        _ => false,
    };
    let [a, b, c, d, e, f] = arguments;
    // SAFETY: passed on to the caller.
    unsafe {
        if is_fast {
            real.get::<Function>()(a, b, c, d, e, f)
        } else {
            slow_path(a, b, c, d, e, f, real, role)
        }
    }
}

/// A hook's slow path. An exception can leave through here.
#[cold]
#[inline(never)]
#[allow(clippy::too_many_arguments, reason = "an array would be built on the fast path too")]
unsafe fn slow_path(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    real: &Real,
    role: &Role,
) -> usize {
    let arguments = [a, b, c, d, e, f];
    let mut result = 0;
    let mut call = || {
        // SAFETY: promised to `pass_on`.
        result = unsafe { real.get::<Function>()(a, b, c, d, e, f) };
        result as Block
    };
    let stored_block = |status: Block| {
        if status as u32 != 0 {
            return null_mut();
        }
        // SAFETY: in the roles that use it, the first argument points to a block's address. The status is an `int`.
        unsafe { *(a as *const Block) }
    };
    match *role {
        Role::Allocates(size) => _ = sampling(size.of(&arguments), call),
        Role::AllocatesThrough(size) => _ = sampling(size.of(&arguments), || stored_block(call())),
        Role::CopiesString => {
            sampling_unsized(call, |copy| {
                // SAFETY: the block is the string that has just been copied.
                unsafe { CStr::from_ptr(copy.cast::<c_char>()) }.to_bytes_with_nul().len()
            });
        }
        Role::Resizes(old, size) => {
            _ = resizing(argument(&arguments, old) as Block, size.of(&arguments), call)
        }
        Role::ResizesOrFrees(old, size) => {
            heap::freed(NATIVE, argument(&arguments, old) as u64);
            sampling(size.of(&arguments), call);
        }
        Role::ResizesThrough(_) if a == 0 => _ = call(),
        Role::ResizesThrough(size) => {
            _ = resizing(stored_block(null_mut()), size.of(&arguments), || stored_block(call()));
        }
        Role::Stretches => {
            if call() as usize >= b {
                resized_in_place(a, b);
            }
        }
        Role::Expands => {
            if !call().is_null() {
                resized_in_place(a, b);
            }
        }
        Role::Frees => {
            heap::freed(NATIVE, a as u64);
            call();
        }
        Role::DestroysHeap => {
            // SAFETY: the heap is the program's, and still whole.
            unsafe { free_blocks_of(a) };
            call();
        }
    }
    result
}

fn resized_in_place(block: usize, size: usize) {
    if let Some(pending) = TakenBlock::take(NATIVE, block as u64) {
        pending.settle(None);
    }
    sampling(size, || block as Block);
}

pub static HEAP_OWNS: Real = Real::new(c"mi_heap_check_owned", core::ptr::null());

/// Records a free for each sampled block of the heap.
///
/// # Safety
///
/// `mimalloc_heap` is a live heap of mimalloc's.
unsafe fn free_blocks_of(mimalloc_heap: usize) {
    // SAFETY: that is the function's type, if it was found, and it takes any address.
    let Some(owns) = (unsafe { HEAP_OWNS.get::<Option<extern "C" fn(usize, u64) -> bool>>() }) else {
        return;
    };
    heap::for_each_sampled(NATIVE, |address| {
        if owns(mimalloc_heap, address) {
            heap::freed(NATIVE, address);
        }
    });
}
