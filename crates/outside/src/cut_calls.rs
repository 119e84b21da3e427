//! What a system call needs in order to go on, after a stop has ended it early.

use tickscope_guests::Fields;
use tickscope_os::outside::{SystemCall, Task, TaskMemory};

/// The kernel's own code for "make the call again, unless a signal handler runs".
const RESTART_UNLESS_HANDLED: i64 = -514;
// Flags of `io_uring_enter`.
const URING_HAS_ARGUMENT: u64 = 1 << 3;
const URING_IS_ABSOLUTE: u64 = 1 << 5;
const MAX_VECTORS: u64 = 1024;

#[cfg(target_arch = "x86_64")]
const SYS_EPOLL_WAIT: i64 = libc::SYS_epoll_wait;
#[cfg(not(target_arch = "x86_64"))]
const SYS_EPOLL_WAIT: i64 = -1;
#[cfg(target_arch = "x86_64")]
const SYS_SENDFILE: i64 = libc::SYS_sendfile;
#[cfg(not(target_arch = "x86_64"))]
const SYS_SENDFILE: i64 = -2;

/// The call as it has to return in order to be made again, if it failed with `EINTR`.
pub fn restarted(call: SystemCall) -> Option<SystemCall> {
    // `close` has closed its descriptor by the time that it fails.
    let has_failed = call.result == -i64::from(libc::EINTR) && call.number != libc::SYS_close;
    has_failed.then_some(SystemCall { result: RESTART_UNLESS_HANDLED, ..call })
}

/// For a call that would begin its timeout anew: that timeout, and its result when the time is up.
pub fn timeout_of(task: Task, SystemCall { number, arguments, .. }: SystemCall) -> Option<(u64, i64)> {
    let memory = TaskMemory(task.tid);
    let at = |address: u64| {
        memory.u64_at(address, 0)?.checked_mul(1_000_000_000)?.checked_add(memory.u64_at(address, 8)?)
    };
    match number {
        SYS_EPOLL_WAIT | libc::SYS_epoll_pwait => {
            Some((u64::try_from(arguments[3] as i32).ok()? * 1_000_000, 0))
        }
        libc::SYS_epoll_pwait2 => Some((at(arguments[3])?, 0)),
        libc::SYS_io_getevents => Some((at(arguments[4])?, 0)),
        libc::SYS_rt_sigtimedwait => Some((at(arguments[2])?, -i64::from(libc::EAGAIN))),
        libc::SYS_io_uring_enter
            if arguments[3] & (URING_HAS_ARGUMENT | URING_IS_ABSOLUTE) == URING_HAS_ARGUMENT =>
        {
            Some((at(memory.u64_at(arguments[4], 16)?)?, -i64::from(libc::ETIME)))
        }
        libc::SYS_semtimedop => Some((at(arguments[3])?, -i64::from(libc::EAGAIN))),
        _ => None,
    }
}

/// Whether a signal makes this kind of call return a short count.
pub fn is_transfer(number: i64) -> bool {
    let reads = [libc::SYS_getrandom, libc::SYS_read, libc::SYS_readv, libc::SYS_recvfrom, libc::SYS_recvmsg];
    let writes = [SYS_SENDFILE, libc::SYS_sendmsg, libc::SYS_sendto, libc::SYS_write, libc::SYS_writev];
    reads.contains(&number) || writes.contains(&number)
}

/// The address and the length of the first piece that is left of an array of `iovec`.
fn rest_of_vectors(memory: TaskMemory, vectors: u64, count: u64, mut done: u64) -> Option<(u64, u64)> {
    for index in 0..count.min(MAX_VECTORS) {
        let (address, length) =
            (memory.u64_at(vectors, index * 16)?, memory.u64_at(vectors, index * 16 + 8)?);
        if done < length {
            return Some((address.wrapping_add(done), length - done));
        }
        done -= length;
    }
    None
}

/// For a call that returns less than it would have, left alone: the call that moves the next piece, and that piece's length.
pub fn next_piece(task: Task, call: SystemCall) -> Option<(SystemCall, u64)> {
    let done = u64::try_from(call.result).ok().filter(|&done| done > 0)?;
    let ([first, second, third, fourth, ..], memory) = (call.arguments, TaskMemory(task.tid));
    let rest = |address: u64, length: u64| {
        Some((address.wrapping_add(done), length.checked_sub(done).filter(|&left| left > 0)?))
    };
    let has = |flags: u64, flag: i32| flags & flag as u64 != 0;
    let waits = |flags: u64| !has(flags, libc::MSG_DONTWAIT) && task.can_wait_on(first);
    let vectors = || rest_of_vectors(memory, second, third, done);
    let message = || rest_of_vectors(memory, memory.u64_at(second, 16)?, memory.u64_at(second, 24)?, done);
    // Any other read returns what there is, signal or not.
    let is_endless = || {
        let target = task.descriptor_target(first).unwrap_or_default();
        ["/dev/zero", "/dev/random", "/dev/urandom"].iter().any(|device| target.as_os_str() == *device)
    };
    let waits_for_all = |flags: u64| {
        has(flags, libc::MSG_WAITALL)
            && !has(flags, libc::MSG_PEEK)
            && waits(flags)
            && task.is_stream_socket(first)
    };
    // The call itself would have returned its count, and raised no signal.
    let quietly = |flags: u64| flags | libc::MSG_NOSIGNAL as u64;
    let (number, (address, length), flags, is_cut) = match call.number {
        libc::SYS_write => (call.number, rest(second, third)?, fourth, waits(0)),
        libc::SYS_writev => (libc::SYS_write, vectors()?, 0, waits(0)),
        libc::SYS_sendto => (call.number, rest(second, third)?, quietly(fourth), waits(fourth)),
        libc::SYS_sendmsg => (libc::SYS_sendto, message()?, quietly(third), waits(third)),
        libc::SYS_read => (call.number, rest(second, third)?, fourth, is_endless()),
        libc::SYS_readv => (libc::SYS_read, vectors()?, 0, is_endless()),
        libc::SYS_recvfrom => (call.number, rest(second, third)?, fourth, waits_for_all(fourth)),
        libc::SYS_recvmsg => (libc::SYS_recvfrom, message()?, third, waits_for_all(third)),
        libc::SYS_getrandom => {
            let (address, length) = rest(first, second)?;
            return Some((SystemCall { arguments: [address, length, third, 0, 0, 0], ..call }, length));
        }
        SYS_SENDFILE => {
            let (_, length) = rest(0, fourth)?;
            return waits(0)
                .then_some((SystemCall { arguments: [first, second, third, length, 0, 0], ..call }, length));
        }
        _ => return None,
    };
    is_cut
        .then_some((SystemCall { number, arguments: [first, address, length, flags, 0, 0], ..call }, length))
}
