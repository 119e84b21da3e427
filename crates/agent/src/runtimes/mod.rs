//! The agent switches on what a runtime needs to name its code, just before its `main`.
//!
//! Doing it here, and not in `record`'s environment, reaches runtimes behind any wrapper, and no other program.

mod buffer;
mod java;
mod jvmti;
mod node;
mod setup;
pub mod v8_profiler;

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::modules::exported;
use tickscope_probe::{self as probe, sys};
use tickscope_wire::Invitation;
use tickscope_wire::runtimes::{DART_OPTION, Runtime, SwitchedOn};

use self::setup::{claim, is_option};
use crate::support::{Strings, c_strings};

static SWITCHED_ON: AtomicU64 = AtomicU64::new(0);

/// The program's `argc` and `argv`.
#[repr(C)]
pub struct Arguments {
    count: c_int,
    list: Strings,
}

/// # Safety
///
/// The arguments are the program's, libc has taken up the environment, and `main` has not begun.
pub unsafe fn before_main(invitation: &Invitation, arguments: &mut Arguments) {
    if invitation.runtime_options {
        // SAFETY: passed on to the caller.
        unsafe { prepare(arguments) };
    }
}

unsafe fn prepare(arguments: &mut Arguments) {
    // SAFETY: passed on to the caller.
    sys::keeping_errno(|| unsafe {
        if !probe::is_sampling() {
            // The recording has ended, and nobody would remove the file.
            return;
        }
        let words = c_strings(arguments.list).map(CStr::to_bytes);
        let _no_sampling = probe::heap::NoSampling::begin();
        let name = probe::executable::base_name(words.clone().next().unwrap_or_default());
        let switched_on = if node::is_here() {
            node::switch_on(words)
        } else if exported(c"JLI_Launch").is_some() {
            java::switch_on(words)
        } else if matches!(name, b"dart" | b"dartvm") && exported(c"Dart_Initialize").is_some() {
            dart(arguments)
        } else {
            None
        };
        SWITCHED_ON.store(switched_on.unwrap_or_default().to_word(), Relaxed);
        tell_collector();
    });
}

/// A forked child writes files of its own in the same way.
pub fn tell_collector() {
    let switched_on = SwitchedOn::from_word(SWITCHED_ON.load(Relaxed));
    if switched_on != SwitchedOn::default() {
        probe::with_arena(|arena| arena.set_switched_on(switched_on));
    }
}

/// Dart reads no options from the environment.
unsafe fn dart(arguments: &mut Arguments) -> Option<SwitchedOn> {
    // SAFETY: passed on to the caller. The new list has room for all the pointers, and stays for good.
    unsafe {
        let words = c_strings(arguments.list);
        let is_users =
            |word: &CStr| word != DART_OPTION && is_option(word.to_bytes(), DART_OPTION.to_bytes());
        if words.clone().any(|word| is_users(word) || is_option(word.to_bytes(), b"--generate-perf-jitdump"))
        {
            return None;
        }
        let caused_perf_map = claim(b"/tmp/perf-", b".map");
        let rest = words.clone().skip(1).filter(|&word| word != DART_OPTION);
        let all = words.clone().take(1).chain(caused_perf_map.then_some(DART_OPTION)).chain(rest);
        let count = all.clone().count();
        let list = core::ptr::NonNull::new(libc::calloc(count.checked_add(1)?, size_of::<usize>()))?
            .cast::<*const c_char>();
        for (index, word) in all.enumerate() {
            list.add(index).write(word.as_ptr());
        }
        *arguments = Arguments { count: count as c_int, list: list.as_ptr() };
        Some(SwitchedOn {
            runtime: Some(Runtime::Dart),
            caused_perf_map,
            was_blocked: !caused_perf_map,
            ..SwitchedOn::default()
        })
    }
}
