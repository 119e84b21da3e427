//! One view of a runtime for each process.
//!
//! A program that links the library and runs under `tickscope record` holds two copies of the probe. What the
//! runtime says goes through the agent's table, so that both copies see the same contexts and ids.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use crate::context::Context;
use crate::os::agent;
use crate::{frameless, heap, notices};

/// The two copies can be of different releases, so fields are only ever added.
#[repr(C)]
pub struct Table {
    pub size: usize,
    /// From the thread pointer to the thread's [`Context`].
    pub(crate) context_offset: extern "C" fn() -> usize,
    /// Ids of what lasts for good fit in 31 bits. Others are above 32 bits, and never come round again.
    pub next_id: extern "C" fn(lasts: bool) -> u64,
    pub mark_frameless: extern "C" fn(start: u64, end: u64, frameless: bool),
    pub is_frameless: extern "C" fn(pc: u64) -> bool,
    /// Hands a notice to a collector in another process.
    pub publish: unsafe extern "C" fn(bytes: *const u8, length: usize),
    /// Returns false if the thread is not yet known to the probe.
    pub switch_isolate: extern "C" fn(isolate: u64, entered: bool) -> bool,
    pub heap: &'static heap::Store,
    /// A pool has an object at this address. An older agent's table ends before this field.
    pub(crate) withdraw_chunk: extern "C" fn(address: u64),
}

pub static OWN: Table = Table {
    size: size_of::<Table>(),
    context_offset: agent::context_offset,
    next_id,
    mark_frameless: frameless::mark,
    is_frameless: frameless::is_frameless,
    publish: notices::publish,
    switch_isolate: notices::switch_isolate,
    heap: &heap::OWN,
    withdraw_chunk: heap::withdraw_chunk,
};

/// What the other copy relies on. A table may grow, and the rest may not change.
#[cfg(target_pointer_width = "64")]
const _: () = {
    use core::mem::offset_of;
    assert!(offset_of!(Table, switch_isolate) == 48 && offset_of!(Table, heap) == 56);
    assert!(
        size_of::<Context>() == 96
            && offset_of!(Context, shadow) == 32
            && offset_of!(Context, simulator) == 48
    );
    assert!(size_of::<crate::context::Walker>() == 24 && size_of::<crate::context::InterpreterFrame>() == 16);
};

static CHOSEN: AtomicPtr<Table> = AtomicPtr::new(core::ptr::null_mut());

extern "C" fn next_id(lasts: bool) -> u64 {
    // The lowest are kept for built-in states.
    static LASTING: AtomicU64 = AtomicU64::new(64);
    static PASSING: AtomicU64 = AtomicU64::new(1 << 32);
    if lasts { &LASTING } else { &PASSING }.fetch_add(1, Relaxed)
}

/// The first choice stands.
pub fn choose(table: &'static Table) -> &'static Table {
    let _ = CHOSEN.compare_exchange(
        core::ptr::null_mut(),
        core::ptr::from_ref(table).cast_mut(),
        Release,
        Relaxed,
    );
    // SAFETY: it has just been set, if not before, to a static table.
    let table = unsafe { &*CHOSEN.load(Acquire) };
    agent::share_contexts(table);
    heap::redraw_gaps();
    table
}

#[cold]
fn look_for_agent() -> &'static Table {
    choose(agent::find().unwrap_or(&OWN))
}

/// A signal handler may call it once something else has.
#[inline]
pub fn get() -> &'static Table {
    // SAFETY: it holds null or a static table.
    unsafe { CHOSEN.load(Acquire).as_ref() }.unwrap_or_else(look_for_agent)
}

/// The agent's table, if the program runs under one.
#[inline]
pub fn agent() -> Option<&'static Table> {
    Some(get()).filter(|&table| !core::ptr::eq(table, &OWN))
}

/// The same without looking for it, which an allocator must not do.
#[inline]
pub(crate) fn known_agent() -> Option<&'static Table> {
    // SAFETY: it holds null or a static table.
    unsafe { CHOSEN.load(Acquire).as_ref() }.filter(|&table| !core::ptr::eq(table, &OWN))
}

/// The calling thread's context. The reference must not leave the thread.
/// A signal handler may call it once something else has.
#[inline]
pub fn context<'a>() -> &'a Context {
    agent::context()
}
