//! The allocator's entry points. Each counts its size down, or checks one byte of a filter, and jumps to the real one.

mod c;
mod extras;
mod names;

use core::ffi::{CStr, c_void};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr};

use tickscope_probe::heap::{self, NATIVE, Pending, Sampled};
use tickscope_probe::{modules, sys};

type Block = *mut c_void;

/// The allocator's functions call each other through our hooks. Any but `malloc` then has to see whether it did.
static NESTS: AtomicBool = AtomicBool::new(false);
/// Another library's constructor can run before ours.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Every function here takes at most this many words. Those that it does not take are passed on unread.
type Function = unsafe extern "C" fn(usize, usize, usize) -> usize;

/// The function that a hook stands in front of.
struct Real {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Real {
    /// `first` serves until the address is known.
    const fn new(name: &'static CStr, first: *const ()) -> Self {
        Self { name, address: AtomicPtr::new(first.cast_mut().cast()) }
    }

    /// # Safety
    ///
    /// `F` is a pointer to a function of the real one's type.
    #[inline(always)]
    unsafe fn get<F: Copy>(&self) -> F {
        // SAFETY: passed on to the caller.
        unsafe { core::mem::transmute_copy(&self.address.load(Relaxed)) }
    }

    fn address(&self) -> usize {
        self.address.load(Relaxed) as usize
    }

    /// For one that began with a null pointer.
    fn is_found(&self) -> bool {
        self.address() != 0
    }

    /// Returns the address, if any library after ours has the function.
    fn resolve(&self) -> Option<usize> {
        let address = if crate::imports::has_other_sanitizer() {
            // ThreadSanitizer allocates as it starts, while its stand-in for `dl_iterate_phdr` would still crash.
            // SAFETY: the name is a C string.
            NonNull::new(unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) })?.as_ptr() as usize
        } else {
            // `dlsym` would pass over glibc's debugging allocator, which has no default versions.
            crate::real::next_definition(self.name)?.or_else(|| crate::real::look_up(self.name))?
        };
        self.address.store(address as *mut c_void, Relaxed);
        Some(address)
    }
}

/// Returns false to a call from inside the lookups themselves, which cope with an allocation that fails.
#[cold]
fn resolve_once() -> bool {
    static BEGUN: AtomicBool = AtomicBool::new(false);
    let is_first = !BEGUN.swap(true, Relaxed);
    if is_first {
        sys::keeping_errno(|| c::REAL.iter().for_each(|real| _ = real.resolve()));
    }
    is_first
}

/// From now on, whether allocations are sampled is settled.
pub fn note_started() {
    HAS_STARTED.store(true, Relaxed);
}

/// Call it once, from the constructor.
pub fn prepare() {
    resolve_once();
    modules::describe(prepare as *const () as u64, |agent| heap::hide_frames_in(agent.start..agent.end));
    extras::redirect();
    for real in c::REAL {
        crate::rebind::interpose_on_direct_lookups(real.name, real.address());
    }
}

#[inline(always)]
fn passes(size: usize) -> bool {
    !NESTS.load(Relaxed) && counts_down(size)
}

#[inline(always)]
fn counts_down(size: usize) -> bool {
    heap::countdown().passes_at_fixed_interval(size as u64)
}

/// For an allocation that did not pass. An exception can leave through here, so it holds nothing.
/// If a hook inside the call has counted the block, that one answers for it.
#[inline(always)]
fn sampling(size: usize, allocate: impl FnOnce() -> Block) -> Block {
    sampling_unsized(allocate, |_| size)
}

/// The same where only the block tells its size.
#[inline(always)]
fn sampling_unsized(allocate: impl FnOnce() -> Block, size_of: impl FnOnce(Block) -> usize) -> Block {
    let before = heap::activity();
    let block = allocate();
    if block.is_null() || heap::activity() != before {
        return block;
    }
    let size = size_of(block);
    if counts_down(size) || !(HAS_STARTED.load(Relaxed) || heap::blocks().is_some()) {
        return block;
    }
    if let Some(interval) = heap::countdown().decide(size as u64) {
        let (address, size) = (block as u64, size as u64);
        heap::record(Sampled { heap: NATIVE, class: 0, address, size, interval, came_from_malloc: false }, 0);
    }
    block
}

/// A free, and an allocation of the whole new size. If it fails, the old block lives on.
#[inline(always)]
fn resizing(old: Block, size: usize, resize: impl FnOnce() -> Block) -> Block {
    let pending = Pending::take(NATIVE, old as u64);
    sampling(size, || {
        let block = resize();
        // Asked for no bytes, glibc and jemalloc free the block and return null.
        let has_failed = block.is_null() && size != 0;
        pending.into_iter().for_each(|pending| pending.settle(has_failed.then_some(old as u64)));
        block
    })
}

/// Defines a hook whose fast path, taken while `$is_plain` holds, is a jump to `$real`. Otherwise `$slow` runs, with
/// `$call` standing for the call to the real function.
macro_rules! hook {
    ($(#[$attribute:meta])* $name:ident($($argument:ident: $type:ty),*) -> $result:ty,
     $real:expr, $is_plain:expr, |$call:ident| $slow:expr) => {
        $(#[$attribute])*
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            type Signature = unsafe extern "C" fn($($type),*) -> $result;
            #[cold]
            #[inline(never)]
            unsafe extern "C" fn slow($($argument: $type),*) -> $result {
                // SAFETY: the program's arguments are passed on to the function that it meant.
                let $call = || unsafe { $real.get::<Signature>()($($argument),*) };
                $slow
            }
            let is_plain = $is_plain;
            // SAFETY: as above.
            unsafe { if is_plain { $real.get::<Signature>()($($argument),*) } else { slow($($argument),*) } }
        }
    };
}
use hook;
