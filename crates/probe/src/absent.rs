//! Stand-ins, on the other platforms, for what only Linux has: forks, signals and the agent.

pub mod signal {
    pub const FROM_COLLECTOR: u64 = 0;

    pub fn number() -> i32 {
        0
    }
}

/// The system's own clock is fast as it is.
pub fn learn_clock() {}

/// With no agent, each thread's context is in its own block.
pub(crate) mod agent {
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
}

/// A walk runs on the stack of the thread that makes it.
pub(crate) mod walk_stack {
    pub const STACK_BYTES: usize = 0;

    /// # Safety
    ///
    /// It has no requirements here.
    #[inline]
    pub unsafe fn run_on_stack(_: *mut u8, work: &mut impl FnMut()) {
        work();
    }
}

#[inline]
pub(crate) fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    work()
}

pub(crate) mod pages {
    use crate::errno::Errno;

    pub const GUARD_BYTES: usize = 4096;

    pub fn map_shared(_descriptor: usize, _length: usize) -> Result<usize, Errno> {
        Err(Errno(0))
    }

    pub fn keep_from_children(_: usize, _: usize) {}

    pub fn wipe_in_children(_: usize) {}

    /// # Safety
    ///
    /// It has no requirements here.
    pub unsafe fn guard(_: usize) {}
}

/// There is no agent to look for.
#[macro_export]
macro_rules! at_load {
    ($function:expr) => {
        const _: extern "C" fn() = $function;
    };
}
