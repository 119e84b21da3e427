//! These interposers pass the agent on through every way of starting a program. All are needed, because glibc's
//! functions call each other internally.

mod environment;
mod next_program;

use core::ffi::{c_char, c_int};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use libc::{pid_t, posix_spawn_file_actions_t, posix_spawnattr_t};
use tickscope_probe::{Thread, modules};

use self::environment::carrying_agent;
use self::next_program::NextProgram;
use crate::arch;
use crate::binding::real;
use crate::support::{Strings, environ};

/// The address of glibc's flag that there has only ever been one thread.
static IS_SINGLE_THREADED: AtomicPtr<u8> = AtomicPtr::new(core::ptr::null_mut());

pub fn prepare() {
    let flag = modules::exported(c"__libc_single_threaded");
    IS_SINGLE_THREADED.store(flag.unwrap_or_default().cast(), Relaxed);
}

/// Runs `system` or `popen`, which use the process's own environment. That can be changed for a moment only if no other
/// thread would see it.
unsafe fn through_a_shell<T>(start: impl Fn() -> T) -> T {
    // SAFETY: the flag is null or libc's, and the environment is of the same form and is put back.
    unsafe {
        // A handler may jump out of the call, so the new environment must not be on the stack.
        let has_signal_stack = Thread::current().is_some_and(|thread| thread.signal_stack().is_some());
        if !has_signal_stack || IS_SINGLE_THREADED.load(Relaxed).as_ref().is_none_or(|&flag| flag == 0) {
            return start();
        }
        carrying_agent(NextProgram::at(c"/bin/sh".as_ptr()), environ, |variables| {
            let own = core::ptr::replace(&raw mut environ, variables);
            let result = start();
            environ = own;
            result
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn system(command: *const c_char) -> c_int {
    // SAFETY: the program's argument is passed on.
    unsafe { through_a_shell(|| real::system(command)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn popen(command: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    // SAFETY: the program's arguments are passed on.
    unsafe { through_a_shell(|| real::popen(command, mode)) }
}

/// Defines the interposers that take an environment. It comes at the `;` in each list of arguments.
macro_rules! interpose {
    ($($name:ident($($before:ident: $type:ty),*; $($after:ident: $after_type:ty)?) runs $program:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($before: $type,)* variables: Strings $(, $after: $after_type)?) -> c_int {
            // SAFETY: the program's arguments are passed on, with an environment of the same form.
            unsafe { carrying_agent($program, variables, |variables| real::$name($($before,)* variables $(, $after)?)) }
        }
    )*};
}

interpose! {
    execve(path: *const c_char, arguments: Strings;) runs NextProgram::at(path);
    execvpe(file: *const c_char, arguments: Strings;) runs NextProgram::Searched(file);
    fexecve(file: c_int, arguments: Strings;) runs NextProgram::At(file, c"".as_ptr());
    execveat(folder: c_int, path: *const c_char, arguments: Strings; flags: c_int) runs NextProgram::At(folder, path);
    posix_spawn(pid: *mut pid_t, path: *const c_char, actions: *const posix_spawn_file_actions_t,
        attributes: *const posix_spawnattr_t, arguments: Strings;) runs NextProgram::at(path);
    posix_spawnp(pid: *mut pid_t, file: *const c_char, actions: *const posix_spawn_file_actions_t,
        attributes: *const posix_spawnattr_t, arguments: Strings;) runs NextProgram::Searched(file);
}

arch::variadic_interposer!(execl, by_path);
arch::variadic_interposer!(execlp, by_search);
arch::variadic_interposer!(execle, with_trailing_variables);

unsafe extern "C" fn by_path(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the program's arguments are passed on, with its environment.
    unsafe {
        carrying_agent(NextProgram::at(path), environ, |variables| real::execve(path, arguments, variables))
    }
}

unsafe extern "C" fn by_search(file: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the program's arguments are passed on, with its environment.
    unsafe {
        carrying_agent(NextProgram::Searched(file), environ, |variables| {
            real::execvpe(file, arguments, variables)
        })
    }
}

/// In `execle`, the environment follows the null that ends the arguments.
unsafe extern "C" fn with_trailing_variables(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: that is the form in which the program passes them.
    unsafe {
        let mut last = arguments;
        while !last.read().is_null() {
            last = last.add(1);
        }
        carrying_agent(NextProgram::at(path), last.add(1).read().cast(), |variables| {
            real::execve(path, arguments, variables)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execv(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { by_path(path, arguments) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execvp(file: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { by_search(file, arguments) }
}
