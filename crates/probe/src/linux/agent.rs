//! Finding the agent's copy of the probe, and its threads' contexts.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::{abi, modules, sys};
use crate::block::Block;
use crate::context::Context;
use crate::link::{self, Table};

static CONTEXT_OFFSET: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn find() -> Option<&'static Table> {
    // SAFETY: a function of that name returns null or a static table.
    sys::keeping_errno(|| unsafe {
        let function = modules::exported(c"tickscope_agent_table_v1")?;
        core::mem::transmute::<*mut libc::c_void, extern "C" fn() -> Option<&'static Table>>(function)()
    })
}

pub(crate) extern "C" fn context_offset() -> usize {
    (&raw const Block::current().context as usize).wrapping_sub(abi::thread_pointer())
}

pub(crate) fn share_contexts(table: &Table) {
    CONTEXT_OFFSET.store((table.context_offset)(), Relaxed);
}

#[cold]
fn first_offset() -> usize {
    (link::get().context_offset)()
}

#[inline]
pub(crate) fn context<'a>() -> &'a Context {
    let offset = Some(CONTEXT_OFFSET.load(Relaxed)).filter(|&known| known != 0).unwrap_or_else(first_offset);
    // SAFETY: every thread has a context at that offset for as long as it lives, and zeros are a valid one.
    unsafe { &*(abi::thread_pointer().wrapping_add(offset) as *const Context) }
}
