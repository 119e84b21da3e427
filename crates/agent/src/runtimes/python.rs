//! Switching on CPython's perf trampoline.

use core::ffi::CStr;

use tickscope_probe::modules::exported;
use tickscope_wire::runtimes::{PYTHON_PERF_SUPPORT, Runtime, SwitchedOn};

use super::{claim, set_variable, variable};
use crate::buffer::Buffer;

const VARIABLE: &CStr = c"PYTHONPERFSUPPORT";
/// Through the trampoline, every call counts toward CPython's limit on recursion in C. Before 3.12.3, that allows
/// less than the default recursion limit does.
const FIRST_VERSION: u64 = 0x030c_0300;

pub(super) fn version() -> Option<u64> {
    // SAFETY: a `Py_Version` is a number.
    exported(c"Py_Version").map(|version| unsafe { version.cast::<u64>().read() })
}

/// Removes what a parent's agent set.
///
/// # Safety
///
/// Nothing else is using the environment.
pub(super) unsafe fn switch_off() {
    // SAFETY: passed on to the caller.
    unsafe {
        if variable(VARIABLE) == Some(PYTHON_PERF_SUPPORT.as_bytes()) {
            set_variable(VARIABLE, Buffer::new());
        }
    }
}

/// Python does not start if it cannot, as under systemd's `MemoryDenyWriteExecute`.
fn can_make_code() -> bool {
    let (writable, private) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the page is new, and is not used.
    unsafe {
        let page = libc::mmap(core::ptr::null_mut(), 1, writable, private, -1, 0);
        page != libc::MAP_FAILED && {
            let can = libc::mprotect(page, 1, libc::PROT_READ | libc::PROT_EXEC) == 0;
            libc::munmap(page, 1);
            can
        }
    }
}

/// # Safety
///
/// Python has not started, and nothing else is using the environment.
pub(super) unsafe fn switch_on<'a>(
    version: u64,
    arguments: impl Iterator<Item = &'a [u8]> + Clone,
) -> Option<SwitchedOn> {
    let mut pairs = arguments.clone().zip(arguments.skip(1));
    let by_option = pairs
        .any(|(before, word)| word.starts_with(b"-Xperf") || (before == b"-X" && word.starts_with(b"perf")));
    // SAFETY: passed on to the caller.
    unsafe {
        switch_off();
        let is_users = by_option || variable(VARIABLE).or(variable(c"PYTHON_PERF_JIT_SUPPORT")).is_some();
        if is_users || version < FIRST_VERSION || !can_make_code() {
            return None;
        }
        let caused_perf_map = claim(b"/tmp/perf-", b".map");
        set_variable(VARIABLE, Buffer::of(caused_perf_map.then_some(PYTHON_PERF_SUPPORT.as_bytes())))?;
        Some(SwitchedOn {
            runtime: Some(Runtime::Python),
            caused_perf_map,
            was_blocked: !caused_perf_map,
            ..SwitchedOn::default()
        })
    }
}
