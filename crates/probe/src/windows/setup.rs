//! Getting the probe ready for its first sample.

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};

use super::{clocks, modules, session_sample, sys};
use crate::link;

/// Learns what a walk needs to know about the process. Call it once.
pub fn prepare() {
    sys::keeping_errno(|| {
        // The loader will call us for good, so the library that holds us must stay.
        let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
        // SAFETY: with that flag the name is any address in the module, and the handle goes to a temporary.
        unsafe { GetModuleHandleExW(flags, prepare as *const u16, &mut std::ptr::null_mut()) };
        modules::learn();
        clocks::calibrate();
        session_sample::learn_waits();
        link::get();
    });
}
