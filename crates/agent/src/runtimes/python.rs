//! This module switches on CPython's perf trampoline.

use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::modules::{Library, exported};
use tickscope_wire::Counter;
use tickscope_wire::runtimes::{PYTHON_PERF_SUPPORT, Runtime, SwitchedOn};

use super::buffer::Buffer;
use super::setup::{claim, set_variable, variable};
use crate::binding::rebind;
use crate::support::Once;

const VARIABLE: &CStr = c"PYTHONPERFSUPPORT";
/// Through the trampoline, every call counts toward CPython's limit on recursion in C. Before 3.12.3, that allows
/// less than the default recursion limit does.
const FIRST_VERSION: u64 = 0x030c_0300;
const FIRST_WITH_TRAMPOLINE: u64 = 0x030c_0000;

/// That limit lets about 5,000 Python calls through, and less where C lies between them.
const MAX_RECURSION_LIMIT: c_int = 3000;
/// Each call also takes about 500 bytes of its thread's stack.
const MIN_STACK_BYTES: usize = 2 << 20;

type Method = unsafe extern "C" fn(*mut c_void, *mut c_void) -> *mut c_void;

struct Functions {
    set_limit: Method,
    deactivate: Method,
    limit: unsafe extern "C" fn() -> c_int,
    set_stack_size: Method,
    stack_size: unsafe extern "C" fn() -> usize,
}

static FUNCTIONS: Once<Functions> = Once::new();
static WAS_SWITCHED_OFF: AtomicBool = AtomicBool::new(false);

/// A program that means to recurse deeply, or on small stacks, goes on without the trampoline.
unsafe fn set_and_check(
    set: fn(&Functions) -> Method,
    module: *mut c_void,
    given: *mut c_void,
) -> *mut c_void {
    let Some(functions) = FUNCTIONS.get() else { return core::ptr::null_mut() };
    // SAFETY: Python's lock is held. `deactivate` does not look at its module, and returns the immortal `None`.
    unsafe {
        let result = set(functions)(module, given);
        if !result.is_null()
            && ((functions.limit)() > MAX_RECURSION_LIMIT
                || (1..MIN_STACK_BYTES).contains(&(functions.stack_size)()))
        {
            (functions.deactivate)(module, core::ptr::null_mut());
            if !WAS_SWITCHED_OFF.swap(true, Relaxed) {
                tickscope_probe::count(Counter::PythonsSwitchedOff, 1);
            }
        }
        result
    }
}

unsafe extern "C" fn set_limit(module: *mut c_void, limit: *mut c_void) -> *mut c_void {
    // SAFETY: Python calls this as it would `sys.setrecursionlimit`.
    unsafe { set_and_check(|functions| functions.set_limit, module, limit) }
}

unsafe extern "C" fn set_stack_size(module: *mut c_void, size: *mut c_void) -> *mut c_void {
    // SAFETY: Python calls this as it would `_thread.stack_size`.
    unsafe { set_and_check(|functions| functions.set_stack_size, module, size) }
}

/// The place of the function in a `PyMethodDef`, which is a name, a function and flags. `sys`'s are not exported.
fn find_method(python: &Library<'_>, name: &CStr, flags: usize) -> Option<*mut usize> {
    let name = name.to_bytes_with_nul();
    let is_name = |address: usize| {
        let is_readable = |address| {
            python.segment(libc::PT_LOAD, address).is_some_and(|segment| segment.p_flags & libc::PF_R != 0)
        };
        // SAFETY: both ends are in the library's readable memory, which has no gap that short.
        is_readable(address)
            && is_readable(address.wrapping_add(name.len()))
            && unsafe { core::slice::from_raw_parts(address as *const u8, name.len()) } == name
    };
    python.initialised_data().find_map(|words| {
        // SAFETY: the words are the library's, and Python has not started.
        let found = unsafe { &*words }.windows(3).position(|method| {
            matches!(*method, [text, function, kind] if kind == flags && python.holds(function) && is_name(text))
        })?;
        Some(words.cast::<usize>().wrapping_add(found).wrapping_add(1))
    })
}

/// Hooks the functions that set the recursion limit and the stack size. Call it before Python starts.
fn guard_recursion() -> Option<()> {
    const METH_VARARGS: usize = 1;
    const METH_NOARGS: usize = 4;
    const METH_O: usize = 8;
    let (limit, stack_size) = (exported(c"Py_GetRecursionLimit")?, exported(c"PyThread_get_stacksize")?);
    rebind::with_library_at(limit as usize, |python| {
        let place = find_method(&python, c"setrecursionlimit", METH_O)?;
        let size_place = find_method(&python, c"stack_size", METH_VARARGS)?;
        let deactivate = find_method(&python, c"deactivate_stack_trampoline", METH_NOARGS)?;
        // SAFETY: these are the functions' types, and ours do what those that they replace do.
        unsafe {
            FUNCTIONS.set(Functions {
                set_limit: place.cast::<Method>().read(),
                deactivate: deactivate.cast::<Method>().read(),
                limit: core::mem::transmute::<*mut c_void, unsafe extern "C" fn() -> c_int>(limit),
                set_stack_size: size_place.cast::<Method>().read(),
                stack_size: core::mem::transmute::<*mut c_void, unsafe extern "C" fn() -> usize>(stack_size),
            });
            rebind::overwrite(python, size_place, set_stack_size as *const () as usize)?;
            rebind::overwrite(python, place, set_limit as *const () as usize)
        }
    })?
}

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
        if version < FIRST_VERSION {
            return Some(SwitchedOn {
                is_old_python: !is_users || version < FIRST_WITH_TRAMPOLINE,
                ..SwitchedOn::default()
            });
        }
        if is_users || !can_make_code() || guard_recursion().is_none() {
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
