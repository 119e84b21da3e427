//! The system calls in which a thread can wait: their names, and what each waits for.

use std::os::unix::ffi::OsStrExt;

use tickscope_unwind::ProcessMemory;
use tickscope_wire::WaitState;

use super::memory::TaskMemory;
use super::task::{Sleep, Task};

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
    SYS_futex SYS_nanosleep SYS_clock_nanosleep SYS_ppoll SYS_pselect6 SYS_epoll_pwait SYS_epoll_pwait2 SYS_wait4 SYS_waitid
    SYS_rt_sigsuspend SYS_rt_sigtimedwait SYS_restart_syscall SYS_openat SYS_newfstatat SYS_statx SYS_unlinkat SYS_clone
    SYS_clone3 SYS_execve SYS_mmap SYS_munmap SYS_madvise SYS_msync SYS_sync SYS_semop SYS_semtimedop SYS_msgrcv
    SYS_msgsnd SYS_mq_timedreceive SYS_io_getevents SYS_io_uring_enter SYS_getrandom SYS_sched_yield SYS_exit_group
);

#[cfg(target_arch = "x86_64")]
const OLDER: Calls = named!(SYS_poll SYS_select SYS_epoll_wait SYS_pause SYS_open SYS_vfork SYS_sendfile);
#[cfg(not(target_arch = "x86_64"))]
const OLDER: Calls = &[];

/// The call's name, and whether its first argument is a descriptor.
fn name_of(number: i64) -> Option<(&'static str, bool)> {
    let find = |calls: Calls| calls.iter().find(|call| call.0 == number)?.1.strip_prefix("SYS_");
    match find(ON_A_DESCRIPTOR) {
        Some(name) => Some((name, true)),
        None => Some((find(OTHERS).or_else(|| find(OLDER))?, false)),
    }
}

/// Such as `read on 0, pipe:[123]`.
pub fn describe_call(task: Task, sleep: Sleep) -> String {
    let Some(number) = sleep.call else { return String::new() };
    let Some((name, has_descriptor)) = name_of(number) else { return format!("system call {number}") };
    let descriptor = sleep.arguments[0];
    match has_descriptor.then(|| task.descriptor_target(descriptor)).flatten() {
        Some(target) => format!("{name} on {descriptor}, {}", target.display()),
        None => name.into(),
    }
}

pub fn state_in_call(task: Task, Sleep { call, arguments: [first, second, ..], .. }: Sleep) -> WaitState {
    let Some(number) = call else {
        // Outside a call it waits for a page, unless it has been stopped.
        return if task.state() == Some(b'D') { WaitState::File } else { WaitState::Other };
    };
    let Some((name, has_descriptor)) = name_of(number) else { return WaitState::Other };
    let on = |descriptor: Option<u64>| descriptor.and_then(|descriptor| state_on(task, descriptor));
    match name {
        "futex" => WaitState::Futex,
        "flock" | "fcntl" => WaitState::Lock,
        "semop" | "semtimedop" => WaitState::Condition,
        "nanosleep" | "clock_nanosleep" => WaitState::Timer,
        "wait4" | "waitid" | "vfork" | "clone" | "clone3" => WaitState::Child,
        "pause" | "rt_sigsuspend" | "rt_sigtimedwait" => WaitState::Signal,
        "poll" | "ppoll" if second == 0 => WaitState::Timer,
        // This is how most clients wait for a reply with a timeout.
        "poll" | "ppoll" if second == 1 => {
            on(TaskMemory(task.tid).read_u64(first).map(|entry| entry & 0xffff_ffff))
                .unwrap_or(WaitState::Poll)
        }
        "select" | "pselect6" if first as u32 == 0 => WaitState::Timer,
        "poll" | "ppoll" | "select" | "pselect6" | "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => {
            WaitState::Poll
        }
        "io_uring_enter" | "io_getevents" => WaitState::Poll,
        "msgrcv" | "msgsnd" | "mq_timedreceive" => WaitState::Pipe,
        "open" | "openat" | "newfstatat" | "statx" | "unlinkat" | "msync" | "sync" | "execve" => {
            WaitState::File
        }
        "sendfile" => on(Some(first)).unwrap_or(WaitState::File),
        _ if has_descriptor => on(Some(first)).unwrap_or(WaitState::Other),
        _ => WaitState::Other,
    }
}

/// It goes by the descriptor's link alone, because asking a file system that hangs would hang us too.
fn state_on(task: Task, descriptor: u64) -> Option<WaitState> {
    const KINDS: [(&[u8], WaitState); 8] = [
        (b"socket:", WaitState::Socket),
        (b"pipe:", WaitState::Pipe),
        (b"anon_inode:[timerfd]", WaitState::Timer),
        (b"anon_inode:[eventfd]", WaitState::Condition),
        (b"anon_inode:[signalfd]", WaitState::Signal),
        (b"anon_inode:[pidfd]", WaitState::Child),
        (b"anon_inode:", WaitState::Poll),
        (b"/", WaitState::File),
    ];
    let target = task.descriptor_target(descriptor & 0xffff_ffff)?;
    Some(KINDS.iter().find(|(start, _)| target.as_os_str().as_bytes().starts_with(start))?.1)
}
