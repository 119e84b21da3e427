//! The functions that the interposers stand in front of.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use libc::{pid_t, posix_spawn_file_actions_t, posix_spawnattr_t, pthread_attr_t, pthread_t, sigset_t};

use tickscope_probe::modules::Library;

pub type Strings = *const *const c_char;

/// Stands for a function that was looked for and is not there.
const ABSENT: usize = 1;

/// Whether a library after ours defines the name, and if so the first one's [plain function](Library::plain_function).
pub fn next_definition(name: &CStr) -> Option<Option<usize>> {
    let mut is_past = false;
    Library::find(|library| {
        let symbol = is_past.then(|| library.definition(name)).flatten();
        is_past |= library.holds(look_up as *const () as usize);
        symbol.map(|_| library.plain_function(name))
    })
}

/// The default version of the function of that name in the libraries after ours.
pub fn look_up(name: &CStr) -> Option<usize> {
    let plain = next_definition(name)?;
    if !crate::imports::are_all_there() {
        return plain;
    }
    // SAFETY: `name` is a C string.
    let found =
        Some(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) } as usize).filter(|&found| found != 0)?;
    if plain == Some(found) {
        return plain;
    }
    // Before glibc 2.36 that is the oldest version, which behaves differently.
    Library::find(|library| library.holds(found).then(|| library.plain_function(name).unwrap_or(found)))
        .or(Some(found))
}

fn resolve(cached: &AtomicUsize, name: &CStr) -> Option<usize> {
    if cached.load(Relaxed) == 0 {
        cached.store(look_up(name).unwrap_or(ABSENT), Relaxed);
    }
    Some(cached.load(Relaxed)).filter(|&address| address != ABSENT)
}

/// Does without `dlsym`, which can allocate: an allocator may be starting.
#[inline]
fn plain_address(cached: &AtomicUsize, name: &CStr) -> usize {
    if cached.load(Relaxed) == 0 {
        let found = next_definition(name).flatten();
        cached.store(found.unwrap_or(libc::abort as *const () as usize), Relaxed);
    }
    cached.load(Relaxed)
}

macro_rules! real_functions {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(
                        pub mod $name {
                pub static ADDRESS: super::AtomicUsize = super::AtomicUsize::new(0);
                pub const NAME: &super::CStr =
                    match super::CStr::from_bytes_until_nul(concat!(stringify!($name), "\0").as_bytes()) {
                        Ok(name) => name,
                        Err(_) => c"",
                    };

                /// For an interposer that jumps there.
                #[allow(dead_code, reason = "most are called")]
                pub fn address() -> usize {
                    super::plain_address(&ADDRESS, NAME)
                }
            }

            #[allow(dead_code, reason = "some are jumped to")]
            pub unsafe fn $name($($argument: $type),*) -> $result {
                // SAFETY: this is libc's function of that name and type, and the caller keeps its contract.
                unsafe {
                    let Some(address) = resolve(&$name::ADDRESS, $name::NAME) else {
                        *libc::__errno_location() = libc::ENOSYS;
                        return -1_isize as $result;
                    };
                    core::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> $result>(address)($($argument),*)
                }
            }
        )*

        /// `dlsym` is not safe in a signal handler or after `vfork`, where many of these are called.
        pub fn resolve_all() {
            $(resolve(&$name::ADDRESS, $name::NAME);)*
        }
    };
}

real_functions! {
    pthread_create(thread: *mut pthread_t, attributes: *const pthread_attr_t, routine: usize, argument: *mut c_void) -> c_int;
    thrd_create(thread: *mut pthread_t, routine: usize, argument: *mut c_void) -> c_int;
    pthread_mutex_lock(mutex: usize) -> c_int;
    pthread_mutex_unlock(mutex: usize) -> c_int;
    pthread_cond_wait(condition: usize, mutex: usize) -> c_int;
    pthread_cond_timedwait(condition: usize, mutex: usize, deadline: usize) -> c_int;
    fopen64(path: *const c_char, mode: *const c_char) -> *mut libc::FILE;
    open64(path: *const c_char, flags: c_int, mode: libc::c_uint) -> c_int;
    mlockall(flags: c_int) -> c_int;
    munlockall() -> c_int;
    mlock2(start: u64, bytes: u64, flags: libc::c_uint) -> c_int;
    dlclose(handle: *mut c_void) -> c_int;
    sigaction(signal: c_int, action: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
    signal(signal: c_int, handler: usize) -> usize;
    __sysv_signal(signal: c_int, handler: usize) -> usize;
    sigprocmask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int;
    pthread_sigmask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int;

    siginterrupt(signal: c_int, interrupts: c_int) -> c_int;
    sigpending(set: *mut sigset_t) -> c_int;
    sigsuspend(mask: *const sigset_t) -> c_int;
    ppoll(files: usize, count: usize, timeout: usize, mask: *const sigset_t) -> c_int;
    __ppoll_chk(files: usize, count: usize, timeout: usize, mask: *const sigset_t, room: usize) -> c_int;
    pselect(count: c_int, read: usize, write: usize, except: usize, timeout: usize, mask: *const sigset_t) -> c_int;
    epoll_pwait(file: c_int, events: usize, count: c_int, timeout: c_int, mask: *const sigset_t) -> c_int;
    epoll_pwait2(file: c_int, events: usize, count: c_int, timeout: usize, mask: *const sigset_t) -> c_int;
    signalfd(file: c_int, set: *const sigset_t, flags: c_int) -> c_int;
    read(file: c_int, buffer: *mut c_void, bytes: usize) -> isize;
    raise(signal: c_int) -> c_int;

    pthread_sigqueue(thread: pthread_t, signal: c_int, value: usize) -> c_int;
    siglongjmp(buffer: *mut c_void, value: c_int) -> c_int;
    longjmp(buffer: *mut c_void, value: c_int) -> c_int;
    __longjmp_chk(buffer: *mut c_void, value: c_int) -> c_int;
    __sigsetjmp() -> c_int;
    prctl() -> c_int;
    syscall() -> c_int;
    system(command: *const c_char) -> c_int;
    popen(command: *const c_char, mode: *const c_char) -> *mut libc::FILE;
    sigtimedwait(set: *const sigset_t, info: *mut libc::siginfo_t, timeout: *const libc::timespec) -> c_int;
    sigaltstack(stack: *const libc::stack_t, old: *mut libc::stack_t) -> c_int;
    execve(path: *const c_char, arguments: Strings, variables: Strings) -> c_int;
    execvpe(file: *const c_char, arguments: Strings, variables: Strings) -> c_int;
    fexecve(file: c_int, arguments: Strings, variables: Strings) -> c_int;
    execveat(folder: c_int, path: *const c_char, arguments: Strings, variables: Strings, flags: c_int) -> c_int;
    posix_spawn(pid: *mut pid_t, path: *const c_char, actions: *const posix_spawn_file_actions_t,
        attributes: *const posix_spawnattr_t, arguments: Strings, variables: Strings) -> c_int;
    posix_spawnp(pid: *mut pid_t, file: *const c_char, actions: *const posix_spawn_file_actions_t,
        attributes: *const posix_spawnattr_t, arguments: Strings, variables: Strings) -> c_int;
}
