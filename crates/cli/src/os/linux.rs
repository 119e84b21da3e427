//! This file has what the commands that read recordings need of Linux. `other.rs` has the same names.

#[path = "heap.rs"]
mod heap;

use std::ffi::{OsStr, OsString};
use std::process::Command;

pub fn prepare() {
    heap::grow_in_strides();
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_name_services();
}

/// A static glibc would load the machine's modules for names, which belong to another glibc and can crash it.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn use_built_in_name_services() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            services: *const libc::c_char,
        ) -> libc::c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are C strings, and there is no other thread yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

pub fn takes_colour() -> bool {
    true
}

/// The program that opens an address, if there is a desktop.
pub fn opener() -> Option<OsString> {
    ["DISPLAY", "WAYLAND_DISPLAY"]
        .into_iter()
        .filter_map(std::env::var_os)
        .any(|value| !value.is_empty())
        .then(|| "xdg-open".into())
}

/// The browser runs in a process group of its own, so that Ctrl-C leaves it running.
pub fn browser(program: &OsStr) -> Command {
    let mut command = Command::new(program);
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command
}

/// Whether Ctrl-C or `kill` has sent a signal that is blocked, and that nobody has taken yet.
pub fn is_stop_pending() -> bool {
    // SAFETY: zeros are an empty signal set, and every pointer is to a local.
    unsafe {
        let mut pending = std::mem::zeroed();
        libc::sigpending(&mut pending);
        [libc::SIGINT, libc::SIGTERM].into_iter().any(|signal| libc::sigismember(&pending, signal) == 1)
    }
}

/// Waits for Ctrl-C.
pub struct Stop(libc::sigset_t);

impl Stop {
    /// The server's threads have every signal blocked already.
    pub fn catch() -> Self {
        // SAFETY: zeros are an empty signal set, and every pointer is to a local or null.
        unsafe {
            let mut signals = std::mem::zeroed();
            libc::sigaddset(&mut signals, libc::SIGINT);
            libc::sigaddset(&mut signals, libc::SIGTERM);
            libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
            Self(signals)
        }
    }

    pub fn wait(&self) {
        // SAFETY: the set has been filled in, and the number goes to a temporary.
        unsafe { libc::sigwait(&self.0, &mut 0) };
    }
}
