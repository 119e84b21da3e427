//! The terms in which every platform describes this process's memory.

/// The smallest page: a part of memory that is all readable or not at all.
pub(crate) const PAGE: u64 = 4096;

#[inline]
pub(crate) fn page_of(address: u64) -> u64 {
    address & !(PAGE - 1)
}

/// The stack that the operating system gave a thread.
pub(crate) struct OwnStack {
    /// Words that start from the stack pointer up to here are on it. Zero if the thread is on another stack.
    pub words_end: u64,
    pub top: u64,
}

/// The kernel will not copy this process's memory for it.
pub(crate) struct CopyRefused;
