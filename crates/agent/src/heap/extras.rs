//! Entry points that only some allocators have: their own `operator new` and `delete`, and names such as `mi_malloc`.
//!
//! These cannot be exported. Programs test for them through weak symbols, and a plugin's own `operator new` would give
//! way to ours. So only where an allocator does have one, whatever is bound to it is bound to our hook instead.

use core::ffi::{CStr, c_char};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::heap::{self, NATIVE, Pending, may_be_sampled};
use tickscope_probe::modules::Library;

use super::{Block, NESTS, Real, c, passes, resizing, sampling, sampling_unsized};
use crate::rebind;

/// No entry point takes more. Those that one does not take are passed on unread.
type Arguments = [usize; 6];
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

/// Which arguments give a size.
#[derive(Clone, Copy)]
pub(super) enum Size {
    At(usize),
    Product(usize, usize),
}

/// What an entry point does. The numbers are those of its arguments.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Allocates(Size),
    /// It stores the block through its first argument, and returns zero.
    AllocatesThrough(Size),
    /// It returns a copy of a C string.
    CopiesString,
    Resizes(usize, Size),
    /// The same, but it frees the old block even if it fails.
    ResizesOrFrees(usize, Size),
    /// It resizes the block that its first argument points to, and returns zero.
    ResizesThrough(Size),
    /// It resizes its first argument in place to its second, and returns the size that the block then has.
    Stretches,
    /// The same, but it returns the block, or null.
    Expands,
    /// It frees its first argument.
    Frees,
    /// It frees all the blocks of the mimalloc heap that is its first argument.
    DestroysHeap,
}

pub(super) struct Extra {
    pub real: &'static Real,
    pub hook: Function,
    pub role: Role,
}

/// Makes the table `$table` of entry points, with a hook for each.
macro_rules! extras {
    ($table:ident: $($role:expr => $($name:literal)*;)*) => {
        pub(super) static $table: &[Extra] = &[$($({
            static REAL: Real = Real::new($name, core::ptr::null());
            unsafe extern "C" fn tickscope_hook(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
                // SAFETY: the program's arguments are passed on to the function that it meant.
                unsafe { pass_on(&REAL, const { &$role }, [a, b, c, d, e, f]) }
            }
            Extra { real: &REAL, hook: tickscope_hook, role: $role }
        },)*)*];
    };
}
pub(super) use extras;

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
pub(super) unsafe fn pass_on(real: &Real, role: &Role, arguments: Arguments) -> usize {
    let is_plain = match *role {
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
        if is_plain { real.get::<Function>()(a, b, c, d, e, f) } else { follow(a, b, c, d, e, f, real, role) }
    }
}

/// A hook's slow path. An exception can leave through here.
#[cold]
#[inline(never)]
#[allow(clippy::too_many_arguments, reason = "an array would be built on the fast path too")]
unsafe fn follow(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    real: &Real,
    role: &Role,
) -> usize {
    let (arguments, mut result) = ([a, b, c, d, e, f], 0);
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
        Role::Stretches if call() as usize >= b => resized_in_place(a, b),
        Role::Expands if !call().is_null() => resized_in_place(a, b),
        Role::Stretches | Role::Expands => {}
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
    if let Some(pending) = Pending::take(NATIVE, block as u64) {
        pending.settle(None);
    }
    sampling(size, || block as Block);
}

static HEAP_OWNS: Real = Real::new(c"mi_heap_check_owned", core::ptr::null());

/// # Safety
///
/// It is a live heap of mimalloc's.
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

/// Whether the library that has `malloc` calls allocating functions by the names that we export.
fn calls_exported_hooks(allocator: Library<'_>) -> bool {
    let allocates = |name: &CStr| name != c"free" && c::REAL.iter().any(|real| real.name == name);
    // glibc's references are for its other functions, such as `strdup`.
    allocator.definition(c"gnu_get_libc_version").is_none()
        && rebind::references(&allocator).any(|(name, _)| allocates(name))
}

pub(super) fn redirect() -> Option<()> {
    let malloc = c::MALLOC.resolve()?;
    NESTS.store(
        Library::find(|library| library.holds(malloc).then(|| calls_exported_hooks(library)))?,
        Relaxed,
    );
    HEAP_OWNS.resolve();
    let mut is_any_hooked = false;
    for (table, needs_malloc) in [(super::names::STANDARD, true), (super::names::OWN, false)] {
        for extra in table {
            // A standard name that another library defines first is not the allocator's to serve. And a program that
            // has an allocator linked in calls it unseen.
            let is_allocators = |library: Library<'_>| {
                // SAFETY: the path is a C string.
                let is_program = unsafe { *library.path } == 0;
                library
                    .definition(extra.real.name)
                    .map(|_| library.holds(malloc) || !(needs_malloc || is_program))
            };
            is_any_hooked |= Library::find(is_allocators) == Some(true) && extra.real.resolve().is_some();
        }
    }
    is_any_hooked.then(|| rebind_all(malloc))
}

fn rebind_all(malloc: usize) {
    let in_use =
        || super::names::STANDARD.iter().chain(super::names::OWN).filter(|extra| extra.real.is_found());
    let mut hooks = [None; 256];
    hooks.iter_mut().zip(in_use()).for_each(|(place, extra)| *place = Some(extra));
    Library::find(|library| {
        for (name, place) in rebind::references(&library) {
            let Some(extra) = hooks.iter().map_while(|&extra| extra).find(|extra| extra.real.name == name)
            else {
                continue;
            };
            // An allocator's functions call each other, and a block must be counted by the outermost alone.
            let is_inside = library.holds(malloc) || library.holds(extra.real.address());
            let is_direct = is_inside && !matches!(extra.role, Role::Frees | Role::DestroysHeap);
            // SAFETY: the word holds the address of the function of that name, whose work the hook does too.
            unsafe {
                rebind::overwrite(
                    library,
                    place,
                    if is_direct { extra.real.address() } else { extra.hook as usize },
                )
            };
        }
        None::<()>
    });
    for extra in in_use() {
        // SAFETY: the hook passes its arguments on to that very function.
        unsafe { rebind::redefine(extra.real.name, extra.real.address(), extra.hook as usize) };
    }
}
