//! Exports the functions through which a runtime reports the objects of its managed heaps, pools and arenas.

use std::ffi::{c_char, c_void};

use library::{Class, Countdown};

use crate::arguments::{deliver, required, text};
use crate::handles::stale;
use crate::heap_list;
use crate::status::{guarded, invalid, tickscope_status};

/// A kind of object, or a pool's name for its blocks. A number that is not a class shows as `[unnamed]`.
pub type tickscope_class = u32;

/// Makes a class, which is never freed. The same name gives the same class.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_class_new(
    name: *const c_char,
    out: *mut tickscope_class,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe { deliver(out, || Ok(Class::new(&text(name, "name")?).as_raw())) })
}

/// Starts or stops tracing a class. While a class is traced, a session that samples allocations records every object of
/// it. Up to 256 classes can be traced at once.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_class_set_traced(
    object_class: tickscope_class,
    traced: bool,
) -> tickscope_status {
    guarded(|| Ok(Class::from_raw(object_class).set_traced(traced)?))
}

/// Memory that a runtime or a pool hands out itself. Addresses are never read, and two heaps can use the same ones.
/// A heap that is zero or has been destroyed ignores what it is told.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_heap {
    pub id: u64,
}

/// Makes an empty heap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_heap_new(out: *mut tickscope_heap) -> tickscope_status {
    let make = || {
        let id = heap_list::add().ok_or_else(|| invalid("there are too many heaps; destroy some"))?;
        Ok(tickscope_heap { id })
    };
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, make) })
}

/// Frees all the heap's objects, and the handle.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_heap_destroy(heap: tickscope_heap) -> tickscope_status {
    guarded(|| heap_list::remove(heap.id).ok_or_else(|| stale("heap")))
}

/// Reports an allocation. Its stack begins at the caller, less `skip` machine frames. This function and the next three
/// take no lock and allocate nothing, and a signal handler may call them.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_heap_allocated(
    heap: tickscope_heap,
    address: u64,
    size: usize,
    object_class: tickscope_class,
    skip: usize,
) {
    if let Some(heap) = heap_list::get(heap.id) {
        heap.allocated(address, size, Class::from_raw(object_class), skip.saturating_add(1));
    }
}

/// Reports that an object is gone. Call this before the address is used again.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_heap_freed(heap: tickscope_heap, address: u64) {
    if let Some(heap) = heap_list::get(heap.id) {
        heap.freed(address);
    }
}

/// Reports that all the objects that begin in the range are gone, as when an arena is reset.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_heap_freed_range(heap: tickscope_heap, address: u64, length: usize) {
    if let Some(heap) = heap_list::get(heap.id) {
        heap.freed_range(address..address.saturating_add(length as u64));
    }
}

/// Reports that an object has moved. Any object that began at `to` is gone.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_heap_moved(heap: tickscope_heap, from: u64, to: u64) {
    if let Some(heap) = heap_list::get(heap.id) {
        heap.moved(from, to);
    }
}

/// Reports a whole collection at once. `survives` is called only for the few objects that are sampled. It returns false
/// for a dead object, and changes `*address` for one that has moved. No other thread may move or free this heap's
/// objects meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_heap_sweep(
    heap: tickscope_heap,
    survives: Option<unsafe extern "C" fn(data: *mut c_void, address: *mut u64) -> bool>,
    data: *mut c_void,
) -> tickscope_status {
    guarded(|| {
        let survives = required(survives, "survives")?;
        let heap = heap_list::get(heap.id).ok_or_else(|| stale("heap"))?;
        // SAFETY: the caller gave `survives` to be called with `data`, and the address outlives the call.
        heap.sweep(|mut address| unsafe { survives(data, &mut address) }.then_some(address));
        Ok(())
    })
}

/// The bytes until the next sample, for a runtime that folds them into its bump pointer's limit. Keep one with each
/// bump pointer, set to zeros at first. In the slow path call `passed`, then `allocated`, and make the new limit from
/// `room`.
#[repr(C)]
pub struct tickscope_countdown {
    pub opaque: [u64; 6],
}

const _: () = assert!(size_of::<Countdown>() <= size_of::<tickscope_countdown>());

unsafe fn open<'a>(countdown: *mut tickscope_countdown) -> Option<&'a mut Countdown> {
    // SAFETY: the pointer is null or valid, and a countdown is words of any value.
    unsafe { countdown.cast::<Countdown>().as_mut() }
}

/// Returns how many bytes the runtime can allocate without reporting them. The room is zero while any class is traced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_countdown_room(countdown: *mut tickscope_countdown) -> usize {
    // SAFETY: the pointer is null or valid.
    unsafe { open(countdown) }.map_or(0, Countdown::room)
}

/// Counts the bytes that were allocated within the last room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_countdown_passed(countdown: *mut tickscope_countdown, bytes: usize) {
    // SAFETY: the pointer is null or valid.
    if let Some(countdown) = unsafe { open(countdown) } {
        countdown.passed(bytes);
    }
}

/// Works like `tickscope_heap_allocated`, for the object that did not fit in the room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_countdown_allocated(
    countdown: *mut tickscope_countdown,
    heap: tickscope_heap,
    address: u64,
    size: usize,
    object_class: tickscope_class,
    skip: usize,
) {
    // SAFETY: the pointer is null or valid.
    if let Some((countdown, heap)) = unsafe { open(countdown) }.zip(heap_list::get(heap.id)) {
        countdown.allocated(heap, address, size, Class::from_raw(object_class), skip.saturating_add(1));
    }
}
