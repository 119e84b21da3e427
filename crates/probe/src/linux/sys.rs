//! The system calls that the probe makes. A signal handler may call them all, and none changes `errno`.

use core::ffi::{CStr, c_int};
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::abi;
use crate::errno::Errno;

/// Makes a system call, with zeros for the arguments that are not given.
///
/// # Safety
///
/// The arguments are valid for this system call, and its effects are sound.
#[inline]
pub unsafe fn call<const N: usize>(number: libc::c_long, given: [usize; N]) -> Result<usize, Errno> {
    let mut arguments = [0; 6];
    for (argument, value) in arguments.iter_mut().zip(given) {
        *argument = value;
    }
    // SAFETY: passed on to the caller.
    match unsafe { abi::syscall(number, arguments) } {
        error @ -4095..0 => Err(Errno((error as i32).wrapping_neg())),
        value => Ok(value as usize),
    }
}

pub fn pid() -> u32 {
    // SAFETY: it has no arguments and no effect.
    unsafe { call(libc::SYS_getpid, []) }.unwrap_or(0) as u32
}

pub fn tid() -> u32 {
    // SAFETY: it has no arguments and no effect.
    unsafe { call(libc::SYS_gettid, []) }.unwrap_or(0) as u32
}

/// Whether `tid` is a thread of process `pid`. If a sandbox refuses to say, it is taken to be: callers free what an ended
/// thread had.
pub fn thread_exists(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 sends nothing.
    tid != 0 && unsafe { call(libc::SYS_tgkill, [pid as usize, tid as usize, 0]) } != Err(Errno(libc::ESRCH))
}

const NO_TIME: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 0 };

#[inline]
fn nanoseconds(time: libc::timespec) -> u64 {
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

/// The vDSO's `clock_gettime`, or zero.
static FAST_CLOCK: AtomicUsize = AtomicUsize::new(0);

/// # Safety
///
/// `function` is zero, or the address of the vDSO's `clock_gettime`.
pub(super) unsafe fn set_fast_clock(function: usize) {
    FAST_CLOCK.store(function, Relaxed);
}

/// The clock of every timestamp.
#[inline]
pub fn now_ns() -> u64 {
    type GetTime = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> libc::c_int;
    let function = FAST_CLOCK.load(Relaxed);
    if function == 0 {
        return clock_ns(libc::CLOCK_MONOTONIC).unwrap_or(0);
    }
    let mut time = NO_TIME;
    // SAFETY: that is the function's type, `time` is writable, and this clock cannot fail.
    unsafe { core::mem::transmute::<usize, GetTime>(function)(libc::CLOCK_MONOTONIC, &mut time) };
    nanoseconds(time)
}

pub fn clock_ns(clock: libc::clockid_t) -> Result<u64, Errno> {
    let mut time = NO_TIME;
    // SAFETY: `time` is writable.
    unsafe { call(libc::SYS_clock_gettime, [clock as usize, &raw mut time as usize]) }?;
    Ok(nanoseconds(time))
}

/// The length of the kernel's tick, which is the grain of its coarse clock.
pub fn kernel_tick_ns() -> u64 {
    let mut time = NO_TIME;
    // SAFETY: `time` is writable.
    let _ = unsafe {
        call(libc::SYS_clock_getres, [libc::CLOCK_MONOTONIC_COARSE as usize, &raw mut time as usize])
    };
    // Linux ticks at 100 to 1,000 Hz. Emulators report other things; the slowest is the safe guess.
    Some(nanoseconds(time)).filter(|tick| (1_000_000..=10_000_000).contains(tick)).unwrap_or(10_000_000)
}

/// Lets a thread that we wait for run, even one of lower priority.
pub fn nap() {
    let time = libc::timespec { tv_sec: 0, tv_nsec: 20_000 };
    // SAFETY: `time` is readable.
    let _ = unsafe { call(libc::SYS_nanosleep, [&raw const time as usize, 0]) };
}

/// Sleeps while `word` holds `value`, for at most `timeout_ns`, which is under a second.
pub(crate) fn wait_while(word: &AtomicU32, value: u32, timeout_ns: u64) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: timeout_ns as i64 };
    let operation = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: both pointers are readable.
    let _ = unsafe {
        call(libc::SYS_futex, [word.as_ptr() as usize, operation, value as usize, &raw const time as usize])
    };
}

/// Wakes one thread that is in [`wait_while`].
pub(crate) fn wake(word: &AtomicU32) {
    let operation = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: it only wakes a thread.
    let _ = unsafe { call(libc::SYS_futex, [word.as_ptr() as usize, operation, 1]) };
}

/// Sends a signal that carries `value`, with the code `SI_QUEUE`, to one thread.
pub fn send_signal(pid: u32, tid: u32, signal: i32, value: u64) -> Result<(), Errno> {
    let mut info = [0_u64; 16];
    [info[0], info[1], info[3]] = [signal as u64, u64::from(libc::SI_QUEUE as u32), value];
    let arguments = [pid as usize, tid as usize, signal as usize, info.as_ptr() as usize];
    // SAFETY: `info` has the size and layout of a `siginfo_t`.
    unsafe { call(libc::SYS_rt_tgsigqueueinfo, arguments) }.map(drop)
}

/// Parses the line of `/proc/TID/status` that begins with `name`.
fn status_field<T>(tid: u32, name: &[u8], parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut buffer = [0; 4096];
    let mut lines = read_thread_status(tid, &mut buffer)?.split(|&byte| byte == b'\n');
    parse(core::str::from_utf8(lines.find_map(|line| line.strip_prefix(name))?).ok()?)
}

/// Whether the thread is a zombie. A main thread that has exited can still be sent signals.
pub fn has_exited(tid: u32) -> bool {
    status_field(tid, b"State:\t", |state| Some(state.starts_with('Z'))) == Some(true)
}

/// How many threads this process has. It opens no file: a folder has two links, and one for each folder in it.
pub fn thread_count() -> Option<usize> {
    let links = file_status(libc::AT_FDCWD, c"/proc/self/task", 0).ok()?.st_nlink;
    links.checked_sub(2)?.try_into().ok()
}

/// How many seccomp filters the calling thread has. Before Linux 5.9 that is known only if it has none.
pub fn seccomp_filter_count() -> Option<u32> {
    // SAFETY: the option takes no pointer.
    if unsafe { call(libc::SYS_prctl, [libc::PR_GET_SECCOMP as usize]) } == Ok(0) {
        return Some(0);
    }
    status_field(tid(), b"Seccomp_filters:\t", |count| count.parse().ok())
}

/// Whether the program has blocked a signal on a thread.
pub fn is_blocked_on(tid: u32, signal: i32) -> bool {
    let mask = status_field(tid, b"SigBlk:\t", |digits| u64::from_str_radix(digits, 16).ok()).unwrap_or(0);
    // Only a handler of ours, or libc for a moment, blocks signal 32 as well.
    mask & signal_bit(signal) != 0 && mask & signal_bit(32) == 0
}

fn read_thread_status(tid: u32, buffer: &mut [u8]) -> Option<&[u8]> {
    // `format!` would allocate.
    let digits =
        (0..=tid.checked_ilog10()?).rev().map(|place| tid.checked_div(10_u32.pow(place)).unwrap_or(0) % 10);
    let mut path = [0_u8; 32];
    let text = b"/proc/".iter().copied().chain(digits.map(|digit| b'0' | digit as u8)).chain(*b"/status");
    for (place, byte) in path.iter_mut().zip(text) {
        *place = byte;
    }
    let file = open_at(libc::AT_FDCWD, CStr::from_bytes_until_nul(&path).ok()?, libc::O_RDONLY).ok()?;
    file.read(buffer)
}

/// Opens a file, with a descriptor that an `exec` closes.
pub fn open_at(folder: c_int, path: &CStr, flags: c_int) -> Result<Descriptor, Errno> {
    let flags = flags | libc::O_CLOEXEC | libc::O_NOCTTY;
    // SAFETY: the path is a C string, and the descriptor is new.
    unsafe { call(libc::SYS_openat, [folder as usize, path.as_ptr() as usize, flags as usize]) }
        .map(Descriptor)
}

/// `fstatat`, which glibc exports only from 2.33.
pub fn file_status(folder: c_int, path: &CStr, flags: c_int) -> Result<libc::stat, Errno> {
    // SAFETY: the path is a C string, and zeros are a valid `stat`, which is the kernel's own layout.
    unsafe {
        let mut status = core::mem::zeroed::<libc::stat>();
        let arguments = [folder as usize, path.as_ptr() as usize, &raw mut status as usize, flags as usize];
        call(libc::SYS_newfstatat, arguments).map(|_| status)
    }
}

/// Whether this process's real user may use the file in that mode.
pub fn may_access(path: &CStr, mode: c_int) -> bool {
    // SAFETY: the path is a C string.
    unsafe { call(libc::SYS_faccessat, [libc::AT_FDCWD as usize, path.as_ptr() as usize, mode as usize]) }
        .is_ok()
}

/// The context switches of the calling thread so far, whether it gave way or was made to.
pub(crate) fn context_switches() -> Option<u64> {
    // SAFETY: zeros are a valid `rusage`, and it is writable.
    let usage = unsafe {
        let mut usage = core::mem::zeroed::<libc::rusage>();
        call(libc::SYS_getrusage, [libc::RUSAGE_THREAD as usize, &raw mut usage as usize]).ok()?;
        usage
    };
    Some(usage.ru_nvcsw.wrapping_add(usage.ru_nivcsw) as u64)
}

pub fn read_link<'a>(link: &core::ffi::CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let arguments =
        [libc::AT_FDCWD as usize, link.as_ptr() as usize, buffer.as_mut_ptr() as usize, buffer.len()];
    // SAFETY: the link's name is a C string, and the buffer is given with its length.
    let length = unsafe { call(libc::SYS_readlinkat, arguments) }.ok()?;
    // A path that fills the buffer may have been cut.
    if length < buffer.len() { buffer.get(..length) } else { None }
}

pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    let _ = unsafe { call(libc::SYS_prctl, [libc::PR_GET_NAME as usize, name.as_mut_ptr() as usize]) };
    name
}

/// glibc and musl give resources different types.
pub fn soft_limit(resource: impl Into<i64>) -> Option<u64> {
    let mut limit = [0_u64; 2];
    // SAFETY: `limit` has the size of an `rlimit64`.
    unsafe { call(libc::SYS_prlimit64, [0, resource.into() as usize, 0, limit.as_mut_ptr() as usize]) }
        .ok()?;
    let [soft, _] = limit;
    Some(soft)
}

/// A signal's bit in the kernel's masks, which is also its bit in the first word of a `sigset_t`.
pub fn signal_bit(signal: i32) -> u64 {
    1_u64.wrapping_shl((signal as u32).wrapping_sub(1))
}

/// The part of a signal set that the kernel uses.
#[inline]
pub fn first_word(set: &libc::sigset_t) -> u64 {
    // SAFETY: a `sigset_t` is an array of such words.
    unsafe { core::ptr::from_ref(set).cast::<u64>().read() }
}

#[inline]
pub fn set_first_word(set: &mut libc::sigset_t, word: u64) {
    // SAFETY: a `sigset_t` is an array of such words.
    unsafe { core::ptr::from_mut(set).cast::<u64>().write(word) }
}

/// Changes this thread's signal mask and returns the old one.
pub fn change_mask(how: i32, mask: u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: both masks have the eight bytes that the kernel is told of.
    let _ = unsafe {
        call(libc::SYS_rt_sigprocmask, [how as usize, &raw const mask as usize, &raw mut old as usize, 8])
    };
    old
}

/// Runs `work` with every signal blocked on this thread.
#[inline]
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let mask = change_mask(libc::SIG_SETMASK, u64::MAX);
    let outcome = work();
    change_mask(libc::SIG_SETMASK, mask);
    outcome
}

/// Whether the word at `address` could be read just now.
pub(crate) fn is_readable(address: u64) -> bool {
    // SAFETY: the kernel copies the mask in before it refuses the invalid `how`, and changes nothing.
    address != 0
        && unsafe { call(libc::SYS_rt_sigprocmask, [usize::MAX, address as usize, 0, 8]) }
            == Err(Errno(libc::EINVAL))
}

/// Names our own memory to the kernel. It is the thread's id, because a main thread that has exited has no memory. Keep it
/// only while the thread cannot fork.
#[derive(Clone, Copy)]
pub struct Caller(u32, core::marker::PhantomData<*const ()>);

impl Caller {
    pub fn now() -> Self {
        Self(tid(), core::marker::PhantomData)
    }
}

/// Has the kernel copy our own memory, up to the first page that cannot be read. Returns how many bytes that was.
pub fn copy_from(caller: Caller, address: u64, buffer: &mut [MaybeUninit<u8>]) -> Result<usize, Errno> {
    let local = [buffer.as_mut_ptr() as usize, buffer.len()];
    let remote = [address as usize, buffer.len()];
    let arguments = [caller.0 as usize, local.as_ptr() as usize, 1, remote.as_ptr() as usize, 1, 0];
    // SAFETY: both arrays are `iovec`s, and only `buffer` is written.
    unsafe { call(libc::SYS_process_vm_readv, arguments) }
}

/// Has the kernel copy pieces of our own memory, each an address and a length, one after another into `buffer`. It stops
/// at the first that cannot be read, and returns how many bytes were copied.
///
/// This is a write to ourselves, because the kernel takes a tenth of the time for each piece on the caller's side of the
/// call that it takes for one on the other.
pub fn gather(caller: Caller, pieces: &[[usize; 2]], buffer: &mut [u8]) -> Result<usize, Errno> {
    let remote = [buffer.as_mut_ptr() as usize, buffer.len()];
    let arguments =
        [caller.0 as usize, pieces.as_ptr() as usize, pieces.len(), remote.as_ptr() as usize, 1, 0];
    // SAFETY: both lists are of `iovec`s, and only `buffer` is written.
    unsafe { call(GATHER_CALL.1, arguments) }
}

/// The most that the kernel's signal frame takes, or zero if an older kernel does not say. A signal handler may call it.
pub fn signal_frame_bytes() -> usize {
    const AT_MINSIGSTKSZ: libc::c_ulong = 51;
    // SAFETY: `getauxval` has no requirements, and only reads memory.
    keeping_errno(|| unsafe { libc::getauxval(AT_MINSIGSTKSZ) }) as usize
}

pub(crate) const NO_ALTERNATE_STACK: libc::stack_t =
    libc::stack_t { ss_sp: core::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };

pub(crate) fn alternate_stack() -> Option<libc::stack_t> {
    let mut stack = NO_ALTERNATE_STACK;
    // SAFETY: `stack` is writable.
    unsafe { call(libc::SYS_sigaltstack, [0, &raw mut stack as usize]) }.ok().map(|_| stack)
}

/// Installs an alternate signal stack, and returns the one before.
///
/// # Safety
///
/// Unless it is disabled, the stack is memory that stays this thread's own while it is installed.
pub(crate) unsafe fn swap_alternate_stack(stack: &libc::stack_t) -> Result<libc::stack_t, Errno> {
    let mut before = NO_ALTERNATE_STACK;
    // SAFETY: both are `stack_t`s, and the caller answers for what the first points to.
    unsafe { call(libc::SYS_sigaltstack, [core::ptr::from_ref(stack) as usize, &raw mut before as usize]) }?;
    Ok(before)
}

/// Installs an alternate signal stack from a handler that runs on the one before. The kernel refuses that to a caller whose
/// stack pointer is there, so for the call it is on the new one.
///
/// # Safety
///
/// As for [`swap_alternate_stack`], and all signals are blocked.
pub(crate) unsafe fn leave_alternate_stack_for(stack: &libc::stack_t) {
    let top = (stack.ss_sp as usize).wrapping_add(stack.ss_size);
    // SAFETY: the call only reads `stack`, and nothing uses the stack pointer until it is put back.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!(
            "xchg rsp, {other}", "syscall", "xchg rsp, {other}",
            other = inout(reg) top => _, inout("rax") libc::SYS_sigaltstack => _, in("rdi") stack, in("rsi") 0_usize,
            out("rcx") _, out("r11") _,
        );
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!(
            "mov {own}, sp", "mov sp, {top}", "svc 0", "mov sp, {own}",
            own = out(reg) _, top = in(reg) top, in("x8") libc::SYS_sigaltstack, inout("x0") stack => _, in("x1") 0_usize,
        );
    }
}

/// Runs `work` and then puts `errno` back.
#[inline]
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's own, and valid for as long as the thread lives.
    unsafe {
        let location = libc::__errno_location();
        let saved = *location;
        let result = work();
        *location = saved;
        result
    }
}

/// A descriptor that is closed when dropped.
pub struct Descriptor(pub usize);

impl Descriptor {
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        // SAFETY: the buffer is given with its length.
        let length =
            unsafe { call(libc::SYS_read, [self.0, buffer.as_mut_ptr() as usize, buffer.len()]) }.ok()?;
        buffer.get(..length)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: this value owns the descriptor.
        let _ = unsafe { call(libc::SYS_close, [self.0]) };
    }
}

/// The signals that wait for this thread or its process, of those that the thread blocks.
pub(crate) fn pending_signals() -> u64 {
    let mut set = 0_u64;
    // SAFETY: the set is writable, and of that size.
    let _ = unsafe { call(libc::SYS_rt_sigpending, [&raw mut set as usize, 8]) };
    set
}

macro_rules! named {
    ($($call:ident)*) => { &[$((stringify!($call), libc::$call)),*] };
}

/// The call of [`gather`]. It is not among [`CALLS`], because the agent does without it where a filter may punish it.
pub const GATHER_CALL: (&str, libc::c_long) = ("SYS_process_vm_writev", libc::SYS_process_vm_writev);

/// Every other system call that the agent makes of its own accord once the program runs. docs/safety.md lists them.
pub const CALLS: &[(&str, libc::c_long)] = named! {
    SYS_clock_getres SYS_clock_gettime SYS_close SYS_connect SYS_faccessat SYS_fcntl SYS_fgetxattr SYS_fstatfs
    SYS_ftruncate SYS_futex SYS_getgid SYS_getpid SYS_getrusage SYS_getsockopt SYS_gettid SYS_getuid SYS_kill
    SYS_madvise SYS_memfd_create SYS_mlock SYS_mlock2 SYS_mmap SYS_mprotect SYS_munlock SYS_munlockall SYS_munmap
    SYS_nanosleep SYS_newfstatat SYS_openat SYS_prctl
    SYS_pread64 SYS_prlimit64 SYS_process_vm_readv SYS_read SYS_readlinkat SYS_rt_sigaction SYS_rt_sigpending
    SYS_rt_sigprocmask SYS_rt_sigqueueinfo SYS_rt_sigreturn SYS_rt_sigtimedwait SYS_rt_tgsigqueueinfo SYS_sendmsg
    SYS_sigaltstack SYS_socket SYS_tgkill SYS_timer_create SYS_timer_delete SYS_timer_settime
};
