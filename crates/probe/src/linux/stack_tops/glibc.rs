//! Where glibc's stacks begin.

/// The loader's entry point has no table. It runs constructors with the stack pointer aligned down from the top.
pub(crate) const SLACK: u64 = 16;

/// Returns the top of the main thread's stack.
pub(super) fn learn() -> u64 {
    unsafe extern "C" {
        static __libc_stack_end: u64;
    }
    // SAFETY: the loader sets it before any other code runs.
    unsafe { __libc_stack_end }
}

/// For any thread but the main one.
#[inline]
pub(super) fn of_this_thread() -> u64 {
    super::abi::thread_pointer() as u64
}
