//! These interposers tell the probe when libraries come and go. `dlopen` is left alone, because it
//! searches by its caller's address.

use core::ffi::{c_int, c_void};

use tickscope_probe::{self as probe, modules};

use crate::binding::real;
use crate::fork_gate::apart_from_forks;
use crate::generated;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the program's argument is passed on.
    let status = unsafe { real::dlclose(handle) };
    if probe::is_sampling() && probe::is_owner_process() {
        apart_from_forks(modules::report_unloaded);
    }
    status
}

/// Every library's `_init` calls this if it is defined. That is how an older glibc's list of modules stays current,
/// and how a library that generates code is noticed before it runs.
#[unsafe(no_mangle)]
pub extern "C" fn __gmon_start__() {
    if probe::is_sampling() {
        apart_from_forks(|| {
            modules::refresh_list();
            generated::examine_new_libraries();
        });
    }
}
