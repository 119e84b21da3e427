//! Finding the agent's copy of the probe, and its threads' contexts.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::{abi, modules, sys};
use crate::block::Block;
use crate::context::Context;
use crate::link::table::{Table, chosen};

/// The distance from the thread pointer to the context in use, or zero until a table has been chosen.
static CONTEXT_OFFSET: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn find() -> Option<&'static Table> {
    // SAFETY: a function of that name returns null or a static table.
    sys::keeping_errno(|| unsafe {
        let function = modules::exported(c"tickscope_agent_table_v1")?;
        core::mem::transmute::<*mut libc::c_void, extern "C" fn() -> Option<&'static Table>>(function)()
    })
}

/// The distance from the thread pointer to this copy's own context.
pub(crate) extern "C" fn context_offset() -> usize {
    (&raw const Block::current().context as usize).wrapping_sub(abi::thread_pointer())
}

/// Uses the contexts of the table's copy from now on.
pub(crate) fn share_contexts(table: &Table) {
    CONTEXT_OFFSET.store((table.context_offset)(), Relaxed);
}

#[cold]
fn first_offset(table: impl FnOnce() -> Option<&'static Table>) -> usize {
    table().map_or_else(|| context_offset(), |table| (table.context_offset)())
}

/// The calling thread's context, once the probe has been prepared. The reference must not leave the thread.
#[inline]
pub(crate) fn context<'a>() -> &'a Context {
    context_from(chosen)
}

/// The calling thread's context. `table` is asked only if no table's contexts are shared yet.
#[inline]
pub(crate) fn context_from<'a>(table: impl FnOnce() -> Option<&'static Table>) -> &'a Context {
    let offset = match CONTEXT_OFFSET.load(Relaxed) {
        0 => first_offset(table),
        known => known,
    };
    // SAFETY: every thread has a context at that offset for as long as it lives, and zeros are a valid one.
    unsafe { &*(abi::thread_pointer().wrapping_add(offset) as *const Context) }
}
