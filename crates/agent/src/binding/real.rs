//! This module finds and calls the real functions, which the interposers stand in front of.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use libc::{pid_t, posix_spawn_file_actions_t, posix_spawnattr_t, pthread_attr_t, pthread_t, sigset_t};
use tickscope_probe::modules::Library;

use super::imports;
use super::rebind::with_library_at;
use crate::support::Strings;

/// Stands for a function that was looked for and is not there.
const ABSENT: usize = 1;

/// Whether a library after ours defines the name, and if so the first one's [plain function](Library::plain_function).
pub fn next_definition(name: &CStr) -> Option<Option<usize>> {
    let mut is_past_agent = false;
    Library::find(|library| {
        if !is_past_agent {
            is_past_agent = library.holds(look_up as *const () as usize);
            return None;
        }
        library.definition(name)?;
        Some(library.plain_function(name))
    })
}

/// The default version of the function of that name in the libraries after ours.
pub fn look_up(name: &CStr) -> Option<usize> {
    let plain = next_definition(name)?;
    if !imports::are_all_there() {
        return plain;
    }
    // SAFETY: `name` is a C string.
    let found = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) } as usize;
    if found == 0 {
        return None;
    }
    if plain == Some(found) {
        return plain;
    }
    // Before glibc 2.36, `dlsym` gives the oldest version, which behaves differently.
    with_library_at(found, |library| library.plain_function(name)).flatten().or(Some(found))
}

/// Looks the function up at the first call. Zero in `cached` means that it has not been looked for.
fn resolve(cached: &AtomicUsize, name: &CStr) -> Option<usize> {
    if cached.load(Relaxed) == 0 {
        cached.store(look_up(name).unwrap_or(ABSENT), Relaxed);
    }
    Some(cached.load(Relaxed)).filter(|&address| address != ABSENT)
}

/// Like [`resolve`], but without `dlsym`, which can allocate while an allocator is still starting.
/// A missing function gives `abort`.
#[inline]
fn plain_address(cached: &AtomicUsize, name: &CStr) -> usize {
    if cached.load(Relaxed) == 0 {
        let found = next_definition(name).flatten();
        cached.store(found.unwrap_or(libc::abort as *const () as usize), Relaxed);
    }
    cached.load(Relaxed)
}

/// Defines for each name a function that calls the real one, and a module with its address. A call to a function that
/// is missing fails with `ENOSYS`.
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

                /// The address for an interposer to jump to.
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

        /// Looks every function up in advance. Many are called in signal handlers or after `vfork`, where `dlsym` is
        /// not safe.
        pub fn resolve_all() {
            $(resolve(&$name::ADDRESS, $name::NAME);)*
        }
    };
}

real_functions! {
    pthread_create(thread: *mut pthread_t, attributes: *const pthread_attr_t, routine: usize, argument: *mut c_void) -> c_int;
    thrd_create(thread: *mut pthread_t, routine: usize, argument: *mut c_void) -> c_int;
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
