//! This module switches on V8's perf map and jitdump.
//!
//! Left alone, V8 would put the jitdump and a log that nobody needs in the current folder, and where it cannot write
//! there, would print that log to standard output. So in Node, and only there, its calls that open them come here.

use core::ffi::{CStr, c_char, c_int, c_uint};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::modules::{Library, exported};
use tickscope_wire::runtimes::{NODE_FLAGS, Runtime, SwitchedOn};

use super::setup::{claim, is_option, own_path, variable};
use super::v8_profiler;
use crate::binding::{real, rebind};

const SET_FLAGS: &CStr = c"_ZN2v82V818SetFlagsFromStringEPKc";

static MOVES_JITDUMP: AtomicBool = AtomicBool::new(false);
static DISCARDS_LOG: AtomicBool = AtomicBool::new(false);

/// Versions before 12.22 lack `napi_object_freeze`, and would complain of a flag.
pub(super) fn is_here() -> bool {
    [c"_ZN4node5StartEiPPc", c"napi_object_freeze", SET_FLAGS]
        .into_iter()
        .all(|name| exported(name).is_some())
}

/// The words that may be Node's own. It is not known of every option whether it takes a value, so in doubt there are more.
fn before_script<'a>(
    arguments: impl Iterator<Item = &'a [u8]> + Clone,
) -> impl Iterator<Item = &'a [u8]> + Clone {
    let is_script = |before: &[u8], word: &[u8]| {
        let may_be_value = before.starts_with(b"-") && !before.contains(&b'=');
        let takes_module =
            [&b"-r"[..], b"--require", b"--import"].contains(&before) || before.ends_with(b"loader");
        let is_module = word.ends_with(b"js") || word.ends_with(b"ts");
        !word.starts_with(b"-") && (!may_be_value || (is_module && !takes_module))
    };
    let pairs = arguments.clone().zip(arguments.skip(1));
    pairs.map_while(move |(before, word)| (word != b"--" && !is_script(before, word)).then_some(word))
}

fn starts_like(word: &[u8], start: &[u8]) -> bool {
    word.get(..start.len()).is_some_and(|word| is_option(word, start))
}

/// A single executable's arguments are all the application's, and it can hold a snapshot.
fn is_single_executable() -> bool {
    exported(c"_ZN4node3sea18IsSingleExecutableEv").is_some_and(|function| {
        // SAFETY: this is `node::sea::IsSingleExecutable`, which reads one constant.
        unsafe { core::mem::transmute::<*mut libc::c_void, unsafe extern "C" fn() -> bool>(function)() }
    })
}

/// # Safety
///
/// V8 has not started, and nothing else is using the environment.
pub(super) unsafe fn switch_on<'a>(arguments: impl Iterator<Item = &'a [u8]> + Clone) -> Option<SwitchedOn> {
    let [frames, map, dump] = NODE_FLAGS;
    // SAFETY: passed on to the caller.
    let words = unsafe { variable(c"NODE_OPTIONS") }
        .unwrap_or_default()
        .split(|&byte| byte == b' ')
        .chain(before_script(arguments));
    // V8 refuses a snapshot that was made with other flags.
    let with_snapshots = [&b"--snapshot-blob"[..], b"--build-s", b"--experimental-sea-config"];
    if is_single_executable()
        || words.clone().any(|word| with_snapshots.iter().any(|start| starts_like(word, start)))
    {
        return None;
    }
    let has_own = |flag: &[u8]| words.clone().any(|word| is_option(word, flag));
    let (own_map, own_dump) =
        (has_own(map.to_bytes()) || has_own(b"--perf-basic-prof-only-functions"), has_own(dump.to_bytes()));
    let own_log = words
        .clone()
        .any(|word| [&b"--prof"[..], b"--log", b"--ll"].iter().any(|start| starts_like(word, start)));
    let set_flags = exported(SET_FLAGS)?;
    rebind::with_library_at(set_flags as usize, hook_opens)??;
    v8_profiler::expect(set_flags as usize);
    let caused_perf_map = !own_map && claim(b"/tmp/perf-", b".map");
    let caused_jitdump = !own_dump && claim(b"/tmp/jit-", b".dump");
    MOVES_JITDUMP.store(caused_jitdump, Relaxed);
    DISCARDS_LOG.store(!(own_map || own_dump || own_log), Relaxed);
    for (flag, _) in [(frames, true), (map, caused_perf_map), (dump, caused_jitdump)]
        .into_iter()
        .filter(|&(_, wanted)| wanted)
    {
        // SAFETY: this is `v8::V8::SetFlagsFromString`. The user's own flags are read later, and so win.
        unsafe {
            core::mem::transmute::<*mut libc::c_void, unsafe extern "C" fn(*const c_char)>(set_flags)(
                flag.as_ptr(),
            )
        };
    }
    let was_blocked = !(own_map || caused_perf_map) || !(own_dump || caused_jitdump);
    Some(SwitchedOn { runtime: Some(Runtime::Node), caused_perf_map, caused_jitdump, was_blocked })
}

fn hook_opens(v8: Library<'_>) -> Option<()> {
    rebind::references(&v8).try_for_each(|(name, place)| {
        let hook = match name.to_bytes() {
            b"fopen" | b"fopen64" => open_stream as *const (),
            b"open" | b"open64" => open_file as *const (),
            _ => return Some(()),
        };
        // SAFETY: the hook does what the function does, whose two names are one on a 64-bit machine.
        unsafe { rebind::overwrite(v8, place, hook as usize) }
    })
}

/// Whether a path is `start`, anything without a slash, and then `end`.
unsafe fn is_like(path: *const c_char, start: &[u8], end: &[u8]) -> bool {
    // SAFETY: it is null or a C string.
    let path = unsafe { path.as_ref().map(|path| CStr::from_ptr(path)) }.unwrap_or_default().to_bytes();
    path.strip_prefix(b"./")
        .unwrap_or(path)
        .strip_prefix(start)
        .and_then(|rest| rest.strip_suffix(end))
        .is_some_and(|middle| !middle.contains(&b'/'))
}

unsafe extern "C" fn open_stream(path: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    // SAFETY: V8's arguments are passed on, and the descriptor is new.
    unsafe {
        if DISCARDS_LOG.load(Relaxed) && is_like(path, b"isolate-", b"-v8.log") {
            // V8 insists on a regular file, and does not mind that this one takes no bytes.
            let file = libc::memfd_create(c"v8.log".as_ptr(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING);
            if file >= 0 {
                libc::fcntl(file, libc::F_ADD_SEALS, libc::F_SEAL_GROW);
                return libc::fdopen(file, mode);
            }
        }
        real::fopen64(path, mode)
    }
}

unsafe extern "C" fn open_file(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe {
        // Its other flags vary with the version, and Node 26 ends if this fails.
        if flags & libc::O_CREAT != 0
            && is_like(path, b"jit-", b".dump")
            && MOVES_JITDUMP.swap(false, Relaxed)
        {
            return own_path(b"/tmp/jit-", b".dump")
                .terminated()
                .map_or(-1, |path| real::open64(path.as_ptr(), flags | libc::O_NOFOLLOW, mode));
        }
        real::open64(path, flags, mode)
    }
}
