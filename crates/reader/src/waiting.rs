//! What a reader can say of a runtime's locks, and of its tasks that are on no thread.

use tickscope_wire::Wait;

/// The thread that holds a lock, by whatever the lock knows it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// Its id in the process's own namespace.
    Tid(u32),
    /// Its `pthread_t`.
    Handle(u64),
}

/// What a thread that sleeps on a futex waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockWait {
    pub wait: Wait,
    /// `None` for a lock that is changing hands, that readers share, or that keeps no owner.
    pub holder: Option<Holder>,
}

/// A task, such as a goroutine or a task of asyncio, that is waiting for something other than further tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SuspendedTask {
    pub address: u64,
    pub wait: Wait,
    /// The number that the runtime shows it by, or zero.
    pub id: u64,
    /// The `pc`, `sp` and `fp` at which a native stack of its own stopped.
    pub registers: Option<[u64; 3]>,
}
