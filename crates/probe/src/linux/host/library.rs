//! Setting the probe up inside a program that links it.

use std::io;
use std::sync::Once;

use super::super::{after_fork, install, prepare, signal};

/// Makes samples on demand possible.
pub fn prepare_once() {
    extern "C" fn in_child() {
        // SAFETY: this is a new child, and the maker of a roster promises to leave its parent's sinks alone.
        unsafe { after_fork() };
    }
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        prepare();
        // SAFETY: `in_child` does only what a signal handler may.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    });
}

/// Also installs the signal handler, or puts it back if the program has replaced it.
pub fn claim_signal() -> io::Result<()> {
    static PINNED: Once = Once::new();
    prepare_once();
    PINNED.call_once(stay_loaded);
    Ok(install(signal::DEFAULT)?)
}

/// The handler stays for good, so the library that holds it must too. This fails, harmlessly, for a program.
fn stay_loaded() {
    // SAFETY: `info` is writable and its name, where there is one, is a C string.
    unsafe {
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        if libc::dladdr(stay_loaded as *const _, &mut info) != 0
            && libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE)
                .is_null()
        {
            libc::dlerror();
        }
    }
}
