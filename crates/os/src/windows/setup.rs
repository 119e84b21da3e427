//! Setting the probe up inside a program that links it, and following that program to its exit.

use std::io;
use std::sync::Once;

use tickscope_probe::{link, modules, sys};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};

use super::{clocks, waits};

/// Makes samples possible.
pub fn prepare_once() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| sys::keeping_errno(prepare));
}

fn prepare() {
    // The loader will call us for good, so the library that holds us must stay.
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: with that flag the name is any address in the module, and the handle goes to a temporary.
    unsafe { GetModuleHandleExW(flags, prepare_once as *const u16, &mut std::ptr::null_mut()) };
    modules::learn();
    clocks::calibrate();
    waits::learn();
    link::get();
}

/// There is no signal to claim, so this only prepares the probe.
pub fn claim_signal() -> io::Result<()> {
    prepare_once();
    Ok(())
}

/// Has the C library call `run` as the process exits. `ExitProcess` alone does not call it.
pub fn at_exit(run: extern "C" fn()) {
    unsafe extern "C" {
        safe fn atexit(run: extern "C" fn()) -> i32;
    }
    atexit(run);
}

/// Whether the system has ended all other threads, wherever they were, as it does before it runs a library's destructors.
pub fn others_were_killed() -> bool {
    #[link(name = "ntdll", kind = "raw-dylib")]
    unsafe extern "system" {
        safe fn RtlDllShutdownInProgress() -> u8;
    }
    RtlDllShutdownInProgress() != 0
}
