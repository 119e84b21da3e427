//! The stand-in for `linux/agent.rs` on the other platforms. With no agent, each thread's context is in its own block.

use crate::block::Block;
use crate::context::Context;
use crate::link::table::Table;

pub fn find() -> Option<&'static Table> {
    None
}

pub extern "C" fn context_offset() -> usize {
    0
}

pub fn share_contexts(_: &Table) {}

#[inline]
pub fn context<'a>() -> &'a Context {
    &Block::current().context
}

#[inline]
pub fn context_from<'a>(_: impl FnOnce() -> Option<&'static Table>) -> &'a Context {
    context()
}
