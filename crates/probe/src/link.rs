//! Linking two copies of the probe, so that a process has one view of its runtime.
//!
//! A program that links the library and runs under `tickscope record` holds two copies of the probe. What the
//! runtime says goes through the agent's table, so that both copies see the same contexts and ids.

pub(crate) mod table;

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

pub use self::table::Table;
use self::table::{choose_once, chosen};
use crate::context::Context;
use crate::heap::countdown::redraw_gaps;
use crate::heap::own_store;
use crate::os::agent;
use crate::{frame_layouts, frameless, notices};

pub static OWN: Table = Table {
    size: size_of::<Table>(),
    context_offset: agent::context_offset,
    next_id,
    mark_frameless: frameless::mark,
    is_frameless: frameless::is_frameless,
    publish: notices::publish,
    switch_isolate: notices::switch_isolate,
    heap: &own_store::OWN,
    withdraw_chunk: own_store::withdraw_chunk,
    set_frame_layout: frame_layouts::set,
    frame_layout: frame_layouts::frame_layout,
    mark: notices::mark,
};

extern "C" fn next_id(lasts: bool) -> u64 {
    // The lowest ids are kept for built-in states.
    static LASTING: AtomicU64 = AtomicU64::new(64);
    static TRANSIENT: AtomicU64 = AtomicU64::new(1 << 32);
    let counter = if lasts { &LASTING } else { &TRANSIENT };
    counter.fetch_add(1, Relaxed)
}

/// Makes this copy use `table`, and returns the one in use: the first choice stands.
pub fn choose(table: &'static Table) -> &'static Table {
    let table = choose_once(table);
    agent::share_contexts(table);
    redraw_gaps();
    table
}

#[cold]
fn look_for_agent() -> &'static Table {
    choose(agent::find().unwrap_or(&OWN))
}

/// The table in use, which the first call chooses. A signal handler may call it once something else has.
#[inline]
pub fn get() -> &'static Table {
    chosen().unwrap_or_else(look_for_agent)
}

/// The agent's table, if the program runs under one.
#[inline]
pub fn agent() -> Option<&'static Table> {
    Some(get()).filter(|&table| !core::ptr::eq(table, &OWN))
}

/// The agent's table, if the program runs under one that is as new as this copy.
#[inline]
pub fn up_to_date_agent() -> Option<&'static Table> {
    agent().filter(|agent| agent.has_every_field())
}

/// The agent's table if it has been chosen. This never looks for it, which an allocator must not do.
#[inline]
pub(crate) fn known_agent() -> Option<&'static Table> {
    chosen().filter(|&table| !core::ptr::eq(table, &OWN))
}

/// The distance from any thread's pointer to its context.
pub fn context_offset() -> u64 {
    (get().context_offset)() as u64
}

/// The calling thread's context. The reference must not leave the thread.
/// A signal handler may call it once something else has.
#[inline]
pub fn context<'a>() -> &'a Context {
    agent::context_from(|| Some(get()))
}
