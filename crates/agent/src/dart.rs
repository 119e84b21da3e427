//! The agent has Dart write a perf map, by adding an option to its arguments just before its `main`.
//!
//! Dart reads no options from the environment. Doing it here reaches Dart behind any wrapper, and no other program.

use core::ffi::{CStr, c_char, c_int};

use tickscope_probe::modules::exported;
use tickscope_probe::{self as probe, sys};
use tickscope_wire::dart::DartLog;

use crate::support::{Strings, Text, c_strings};

/// It is spelled in a way of our own, so that a child's agent can tell it from the user's.
const OPTION: &CStr = c"--generate-perf_events-symbols";

/// The program's `argc` and `argv`.
#[repr(C)]
pub struct Arguments {
    count: c_int,
    list: Strings,
}

/// Does nothing unless the program is Dart.
///
/// # Safety
///
/// The arguments are the program's, and `main` has not begun.
pub unsafe fn switch_on(arguments: &mut Arguments) {
    // SAFETY: passed on to the caller.
    let words = unsafe { c_strings(arguments.list) };
    let name = probe::executable::base_name(words.clone().next().unwrap_or_default().to_bytes());
    let is_dart = matches!(name, b"dart" | b"dartvm") && exported(c"Dart_Initialize").is_some();
    // Once the recording has ended, nobody would remove the file.
    if !is_dart || !probe::is_sampling() || words.clone().any(is_users_option) {
        return;
    }
    let log = if claim_perf_map().is_some() { DartLog::Caused } else { DartLog::Blocked };
    probe::with_arena(|arena| arena.set_dart_log(log));
    let rest = words.clone().skip(1).filter(|&word| word != OPTION);
    let all = words.take(1).chain((log == DartLog::Caused).then_some(OPTION)).chain(rest);
    if let Some(new) = list_of(all) {
        *arguments = new;
    }
}

fn is_users_option(word: &CStr) -> bool {
    // Dart reads `_` as `-`.
    let plain = word.to_bytes().iter().map(|&byte| if byte == b'_' { b'-' } else { byte });
    let options = ["--generate-perf-events-symbols", "--generate-perf-jitdump"];
    word != OPTION && options.iter().any(|option| plain.clone().eq(option.bytes()))
}

/// The list is never freed.
fn list_of<'a>(words: impl Iterator<Item = &'a CStr> + Clone) -> Option<Arguments> {
    let _no_sampling = probe::heap::NoSampling::begin();
    let count = words.clone().count();
    // SAFETY: the list has room for all the pointers, and for a null one after them.
    unsafe {
        let list = core::ptr::NonNull::new(libc::calloc(count.checked_add(1)?, size_of::<usize>()))?
            .cast::<*const c_char>();
        for (index, word) in words.enumerate() {
            list.add(index).write(word.as_ptr());
        }
        Some(Arguments { count: count as c_int, list: list.as_ptr() })
    }
}

fn perf_map_path() -> Option<Text<32>> {
    let pid = sys::pid();
    let digits = (0..=pid.checked_ilog10()?).rev().filter_map(|place| {
        let digit = pid.checked_div(10_u32.pow(place))? % 10;
        b"0123456789".get(digit as usize).map(core::slice::from_ref)
    });
    Text::join([&b"/tmp/perf-"[..]].into_iter().chain(digits).chain([&b".map"[..]]))
}

/// Makes a file that only we can write, in place of a stale one of ours. Dart would write through whatever stood there.
fn claim_perf_map() -> Option<()> {
    // The map could reach such a limit, and the kernel would then end the program.
    if sys::soft_limit(libc::RLIMIT_FSIZE) != Some(libc::RLIM_INFINITY) {
        return None;
    }
    let path = perf_map_path()?;
    let status = sys::file_status(libc::AT_FDCWD, path.as_c_str(), libc::AT_SYMLINK_NOFOLLOW);
    let path = path.as_c_str().as_ptr();
    // SAFETY: the path is a C string, and the descriptor is new.
    unsafe {
        if let Ok(status) = status
            && status.st_uid == libc::geteuid()
            && status.st_mode & libc::S_IFMT == libc::S_IFREG
        {
            libc::unlink(path);
        }
        let file = libc::open(path, libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL | libc::O_CLOEXEC, 0o600);
        (file >= 0 && libc::close(file) == 0).then_some(())
    }
}
