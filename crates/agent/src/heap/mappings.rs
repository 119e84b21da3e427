//! These are the hooks for `mmap`, `munmap`, `mremap`, `brk` and `sbrk`. They only tell of each call, and the collector keeps
//! the ranges.
//!
//! The module that calls decides whose the pages are. Only the program's own get a stack: those of an allocator or a runtime
//! are counted again as the blocks in them. glibc's `malloc` and threads map memory without coming through here.

use tickscope_probe::heap::{self, managed::note_region};
use tickscope_probe::modules::Library;
use tickscope_probe::sys;
use tickscope_wire::event::{Owner, Region};

use super::c::{self, Function};
use super::managed;
use super::real::Real;
use crate::arch;

const FAILED: usize = usize::MAX;

arch::caller_interposer!(mmap, on_mmap);
arch::caller_interposer!(mmap64, on_mmap64);
arch::caller_interposer!(mremap, on_mremap);
arch::caller_interposer!(sbrk, on_sbrk);
arch::caller_interposer!(brk, on_brk);

/// # Safety
///
/// The arguments are right for the function.
unsafe fn call(real: &Real, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    // SAFETY: passed on to the caller.
    unsafe { real.get::<Function>()(a, b, c, d, e, f) }
}

fn whole_pages(size: usize) -> usize {
    // SAFETY: `getauxval` has no requirements.
    let page_bytes = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
    size.checked_next_multiple_of(page_bytes).unwrap_or(size)
}

/// `can_be_heap` is false for a file, or for memory that is shared.
fn owner_of(caller: usize, can_be_heap: bool) -> Owner {
    // SAFETY: the caller's code stays loaded until we return to it.
    match unsafe { Library::running(caller) } {
        Some(library) if can_be_heap && library.holds(c::MALLOC.address()) => Owner::Allocator,
        Some(library) if can_be_heap && managed::meet(library) => Owner::Runtime,
        _ => Owner::Program,
    }
}

fn mapped(start: usize, size: usize, caller: usize, can_be_heap: bool) {
    if heap::blocks().is_none() || size == 0 {
        return;
    }
    let (start, size) = (start as u64, size as u64);
    sys::keeping_errno(|| match owner_of(caller, can_be_heap) {
        Owner::Program => heap::managed::record_mapping(start, size),
        owner => note_region(Region { time_ns: sys::now_ns(), start, size, owner: Some(owner) }),
    });
}

/// `time_ns` is from before the call.
fn unmapped(start: usize, size: usize, time_ns: u64) {
    managed::stop_if_program_is_over();
    if heap::blocks().is_some() && size != 0 {
        sys::keeping_errno(|| {
            note_region(Region { time_ns, start: start as u64, size: size as u64, owner: None })
        });
    }
}

/// Nothing of the probe's is called before it has started.
fn now_ns() -> u64 {
    if heap::blocks().is_some() { sys::now_ns() } else { 0 }
}

/// # Safety
///
/// The arguments are the program's, for `real`.
unsafe fn map_with(real: &Real, arguments: [usize; 6], caller: usize) -> usize {
    // SAFETY: passed on to the caller.
    let (start, [_, size, _, flags, ..]) = (unsafe { call(real, arguments) }, arguments);
    if start != FAILED && heap::blocks().is_some() {
        let can_be_heap = flags as i32 & (libc::MAP_ANONYMOUS | libc::MAP_SHARED) == libc::MAP_ANONYMOUS;
        mapped(start, whole_pages(size), caller, can_be_heap);
    }
    start
}

unsafe extern "C" fn on_mmap(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    caller: usize,
) -> usize {
    // SAFETY: the program's arguments are passed on to the function that it meant.
    unsafe { map_with(&c::MMAP, [a, b, c, d, e, f], caller) }
}

unsafe extern "C" fn on_mmap64(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    caller: usize,
) -> usize {
    // SAFETY: as for `on_mmap`.
    unsafe { map_with(&c::MMAP64, [a, b, c, d, e, f], caller) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn munmap(start: usize, size: usize) -> i32 {
    let time_ns = now_ns();
    // SAFETY: as for `on_mmap`.
    let status = unsafe { call(&c::MUNMAP, [start, size, 0, 0, 0, 0]) } as i32;
    if status == 0 && time_ns != 0 {
        unmapped(start, whole_pages(size), time_ns);
    }
    status
}

/// Like `realloc`, it counts as an unmapping and a mapping of the whole new size.
unsafe extern "C" fn on_mremap(
    old: usize,
    old_size: usize,
    size: usize,
    flags: usize,
    wanted: usize,
    _: usize,
    caller: usize,
) -> usize {
    let time_ns = now_ns();
    // SAFETY: as for `on_mmap`.
    let start = unsafe { call(&c::MREMAP, [old, old_size, size, flags, wanted, 0]) };
    if start != FAILED && time_ns != 0 {
        if flags as i32 & libc::MREMAP_DONTUNMAP == 0 {
            unmapped(old, whole_pages(old_size), time_ns);
        }
        mapped(start, whole_pages(size), caller, true);
    }
    start
}

fn moved_break(old: usize, new: usize, time_ns: u64, caller: usize) {
    mapped(old, new.saturating_sub(old), caller, true);
    unmapped(new, old.saturating_sub(new), time_ns);
}

unsafe extern "C" fn on_sbrk(
    step: usize,
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    caller: usize,
) -> usize {
    let time_ns = now_ns();
    // SAFETY: as for `on_mmap`.
    let old = unsafe { call(&c::SBRK, [step, 0, 0, 0, 0, 0]) };
    if old != FAILED && time_ns != 0 {
        moved_break(old, old.wrapping_add(step), time_ns, caller);
    }
    old
}

unsafe extern "C" fn on_brk(
    new: usize,
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    caller: usize,
) -> i32 {
    let time_ns = now_ns();
    // SAFETY: as for `on_mmap`. A step of zero only reads the break.
    unsafe {
        let current = || if time_ns == 0 { FAILED } else { call(&c::SBRK, [0; 6]) };
        let old = current();
        let status = call(&c::BRK, [new, 0, 0, 0, 0, 0]) as i32;
        if status == 0 && old != FAILED {
            moved_break(old, current(), time_ns, caller);
        }
        status
    }
}
