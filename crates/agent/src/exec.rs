//! Every way of starting a program, each passing the agent on. glibc's call each other internally, so all are needed.

use core::ffi::{c_char, c_int};

use libc::{pid_t, posix_spawn_file_actions_t, posix_spawnattr_t};

use crate::environment::{carrying_agent, environ};
use crate::real::{self, Strings};

macro_rules! interpose {
    ($($name:ident($($before:ident: $type:ty),*; $($after:ident: $after_type:ty)?);)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($before: $type,)* variables: Strings $(, $after: $after_type)?) -> c_int {
            // SAFETY: the program's arguments are passed on, with an environment of the same form.
            unsafe { carrying_agent(variables, |variables| real::$name($($before,)* variables $(, $after)?)) }
        }
    )*};
}

interpose! {
    execve(path: *const c_char, arguments: Strings;);
    execvpe(file: *const c_char, arguments: Strings;);
    fexecve(file: c_int, arguments: Strings;);
    execveat(folder: c_int, path: *const c_char, arguments: Strings; flags: c_int);
    posix_spawn(pid: *mut pid_t, path: *const c_char, actions: *const posix_spawn_file_actions_t,
        attributes: *const posix_spawnattr_t, arguments: Strings;);
    posix_spawnp(pid: *mut pid_t, file: *const c_char, actions: *const posix_spawn_file_actions_t,
        attributes: *const posix_spawnattr_t, arguments: Strings;);
}

pub unsafe extern "C" fn by_path(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the program's arguments are passed on, with its environment.
    unsafe { carrying_agent(environ, |variables| real::execve(path, arguments, variables)) }
}

pub unsafe extern "C" fn by_search(file: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the program's arguments are passed on, with its environment.
    unsafe { carrying_agent(environ, |variables| real::execvpe(file, arguments, variables)) }
}

/// `execle`: the environment follows the null that ends the arguments.
pub unsafe extern "C" fn with_trailing_variables(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: that is the form in which the program passes them.
    unsafe {
        let mut last = arguments;
        while !last.read().is_null() {
            last = last.add(1);
        }
        carrying_agent(last.add(1).read().cast(), |variables| real::execve(path, arguments, variables))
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
