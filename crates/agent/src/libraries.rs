//! These interposers tell the probe when libraries come and go. `dlopen` is left alone, because it
//! searches by its caller's address.

use core::ffi::{c_int, c_void};

use tickscope_probe::{self as probe, modules, sys};

use crate::binding::real;
use crate::generated;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the program's argument is passed on.
    let status = unsafe { real::dlclose(handle) };
    generated::note_unload();
    if probe::is_sampling() && probe::is_owner_process() {
        sys::keeping_errno(modules::report_unloaded);
    }
    status
}

/// Every library's `_init` calls this if it is defined. That is how an older glibc's list of modules stays current,
/// and how a library that generates code is noticed before it runs.
#[unsafe(no_mangle)]
pub extern "C" fn __gmon_start__() {
    if probe::is_sampling() {
        sys::keeping_errno(modules::refresh_list);
        sys::keeping_errno(generated::examine_new_libraries);
    }
}
