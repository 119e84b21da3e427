//! The names of the system calls in which a thread can wait.

macro_rules! named {
    ($($constant:ident)*) => {
        &[$((libc::$constant, stringify!($constant))),*]
    };
}

type Calls = &'static [(libc::c_long, &'static str)];

/// Those whose first argument is a descriptor.
const ON_A_DESCRIPTOR: Calls = named!(
    SYS_read SYS_readv SYS_pread64 SYS_preadv SYS_write SYS_writev SYS_pwrite64 SYS_pwritev SYS_recvfrom SYS_recvmsg
    SYS_recvmmsg SYS_sendto SYS_sendmsg SYS_sendmmsg SYS_accept SYS_accept4 SYS_connect SYS_splice SYS_flock SYS_fcntl
    SYS_ioctl SYS_fsync SYS_fdatasync SYS_close SYS_getdents64
);

const OTHERS: Calls = named!(
    SYS_futex SYS_nanosleep SYS_clock_nanosleep SYS_ppoll SYS_pselect6 SYS_epoll_pwait SYS_wait4 SYS_waitid
    SYS_rt_sigsuspend SYS_rt_sigtimedwait SYS_restart_syscall SYS_openat SYS_newfstatat SYS_statx SYS_unlinkat SYS_clone
    SYS_clone3 SYS_execve SYS_mmap SYS_munmap SYS_madvise SYS_msync SYS_sync SYS_semop SYS_semtimedop SYS_msgrcv
    SYS_msgsnd SYS_mq_timedreceive SYS_io_getevents SYS_io_uring_enter SYS_getrandom SYS_sched_yield SYS_exit_group
);

#[cfg(target_arch = "x86_64")]
const OLDER: Calls = named!(SYS_poll SYS_select SYS_epoll_wait SYS_pause SYS_open SYS_vfork SYS_sendfile);
#[cfg(not(target_arch = "x86_64"))]
const OLDER: Calls = &[];

/// The call's name, and whether its first argument is a descriptor.
pub fn system_call_name(number: i64) -> (String, bool) {
    let find = |calls: Calls| calls.iter().find(|call| call.0 == number)?.1.strip_prefix("SYS_");
    if let Some(name) = find(ON_A_DESCRIPTOR) {
        return (name.into(), true);
    }
    let name = find(OTHERS).or_else(|| find(OLDER));
    (name.map_or_else(|| format!("system call {number}"), String::from), false)
}
