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

/// Has all threads allocate from one arena. In any other, glibc makes a system call for each few pages that it adds. It is
/// for a process of our own, whose threads seldom allocate at once.
pub fn share_one_heap() {
    // SAFETY: it takes no pointer.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}
