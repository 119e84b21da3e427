//! Keeping a thread of the collector's out of the profiled program's way.

/// Lowers the priority of the calling thread alone.
pub fn lower_priority() {
    // SAFETY: it takes no pointer.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::nice(5)
    };
}

/// Gives free memory back to the system. A long run has many threads that read symbols, and glibc would keep each one's
/// memory in an arena of its own.
pub fn trim_heap() {
    // SAFETY: it only gives free memory back.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0)
    };
}
