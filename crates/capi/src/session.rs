//! Exports the functions that start, control and stop sessions.

use std::ffi::{c_char, c_void};
use std::sync::RwLock;

use library::{Clock, Engine, Options, Session};

use crate::arguments::{deliver, path, sized};
use crate::handles::SESSIONS;
use crate::profile::{format_of, keep_profile, tickscope_profile};
use crate::status::{Outcome, guarded, invalid, tickscope_status};
use crate::strings::c_string;
use crate::writer::{Output, tickscope_write};

/// A session samples every thread of the process until it is stopped.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_session {
    pub id: u64,
}

pub const TICKSCOPE_CLOCK_CPU: u32 = 0;
/// All of each thread's time. No system call is disturbed.
pub const TICKSCOPE_CLOCK_WALL: u32 = 1;

pub const TICKSCOPE_ENGINE_AUTO: u32 = 0;
pub const TICKSCOPE_ENGINE_PERF: u32 = 1;
pub const TICKSCOPE_ENGINE_CPU_TIMER: u32 = 2;
/// This engine reaches any rate without perf, but system calls can fail with EINTR. It is the only engine on Windows,
/// where no call fails.
pub const TICKSCOPE_ENGINE_INTERRUPTER: u32 = 3;

/// Sample threads only while they are inside an isolate.
pub const TICKSCOPE_OPTION_ISOLATES_ONLY: u64 = 1;
/// Give each isolate a window of its own.
pub const TICKSCOPE_OPTION_WINDOW_PER_ISOLATE: u64 = 2;
/// Let `TICKSCOPE_*` variables replace these settings.
pub const TICKSCOPE_OPTION_USE_ENVIRONMENT: u64 = 4;
/// Sample allocations alone, with no timer and no signal.
pub const TICKSCOPE_OPTION_NO_CPU: u64 = 8;

/// A `heap_interval` that is cheap enough to leave on.
pub const TICKSCOPE_DEFAULT_HEAP_INTERVAL: u64 = 524288;
const _: () = assert!(TICKSCOPE_DEFAULT_HEAP_INTERVAL == Options::DEFAULT_HEAP_INTERVAL);

/// The settings of a session. A field that is zero has its default.
#[repr(C)]
pub struct tickscope_options {
    pub size: usize,
    /// Samples per second of each thread's time, up to 10,000. The default is 1,000.
    pub rate: u32,
    /// The most frames in a stack, up to 65,536. The default is 1,024.
    pub depth: u32,
    /// A `TICKSCOPE_CLOCK_` constant.
    pub clock: u32,
    /// A `TICKSCOPE_ENGINE_` constant.
    pub engine: u32,
    /// Any `TICKSCOPE_OPTION_` flags.
    pub flags: u64,
    /// Keep only this many of the newest samples. The default is to keep all.
    pub window: usize,
    /// Write each isolate's profile to this directory when the isolate shuts down, and the whole profile when the
    /// session ends.
    pub directory: *const c_char,
    /// In place of a directory, write the profiles through these callbacks, which any thread can call. `open` is given
    /// `data` and a file name, and returns the stream that `write` and `close` are given, or null if it fails. `close`
    /// can be null.
    pub open: Option<unsafe extern "C" fn(data: *mut c_void, name: *const c_char) -> *mut c_void>,
    pub write: tickscope_write,
    pub close: Option<unsafe extern "C" fn(stream: *mut c_void)>,
    pub data: *mut c_void,
    /// Sample the allocations that are reported to heaps, once in this many bytes on average. 1 records them all.
    pub heap_interval: u64,
    /// How many sampled allocations can be live at once. The default is enough for a heap of 128 GiB, up to 16 million
    /// allocations.
    pub heap_blocks: u32,
    /// The `TICKSCOPE_FORMAT_` format of the profiles that are written at shutdown.
    pub format: u32,
}

unsafe fn options_from(given: &tickscope_options) -> Outcome<Options> {
    let unknown = |field: &str| {
        invalid(format!("`{field}` has a value that this library does not know; use the header's constants"))
    };
    let clock = match given.clock {
        TICKSCOPE_CLOCK_CPU => Clock::Cpu,
        TICKSCOPE_CLOCK_WALL => Clock::Wall,
        _ => return Err(unknown("clock")),
    };
    let engine = match given.engine {
        TICKSCOPE_ENGINE_AUTO => Engine::Auto,
        TICKSCOPE_ENGINE_PERF => Engine::Perf,
        TICKSCOPE_ENGINE_CPU_TIMER => Engine::CpuTimer,
        TICKSCOPE_ENGINE_INTERRUPTER => Engine::Interrupter,
        _ => return Err(unknown("engine")),
    };
    let has = |flag: u64| given.flags & flag != 0;
    if has(!(TICKSCOPE_OPTION_ISOLATES_ONLY
        | TICKSCOPE_OPTION_WINDOW_PER_ISOLATE
        | TICKSCOPE_OPTION_USE_ENVIRONMENT
        | TICKSCOPE_OPTION_NO_CPU))
    {
        return Err(unknown("flags"));
    }
    let mut options = Options::new()
        .clock(clock)
        .engine(engine)
        .format(format_of(given.format)?)
        .heap_interval(given.heap_interval)
        .cpu(!has(TICKSCOPE_OPTION_NO_CPU))
        .isolates_only(has(TICKSCOPE_OPTION_ISOLATES_ONLY));
    if given.heap_blocks != 0 {
        options = options.heap_blocks(given.heap_blocks);
    }
    if given.rate != 0 {
        options = options.rate(given.rate);
    }
    if given.depth != 0 {
        options = options.depth(given.depth);
    }
    if has(TICKSCOPE_OPTION_WINDOW_PER_ISOLATE) {
        options = options.window_per_isolate(given.window);
    } else if given.window != 0 {
        options = options.window(given.window);
    }
    options = match (given.directory.is_null(), given.open, given.write) {
        (true, None, None) => options,
        // SAFETY: a directory that is not null is a C string.
        (false, None, None) => options.directory(unsafe { path(given.directory) }?),
        (true, Some(open), Some(write)) => {
            let output = Output { open, write, close: given.close, data: given.data as usize };
            options.output(move |name| output.open(&c_string(name)))
        }
        _ => return Err(invalid("give either `directory`, or both `open` and `write`")),
    };
    Ok(if has(TICKSCOPE_OPTION_USE_ENVIRONMENT) { options.with_env()? } else { options })
}

fn keep(session: Session) -> tickscope_session {
    tickscope_session { id: SESSIONS.add(RwLock::new(Some(session))) }
}

pub(crate) fn with_session<T>(
    session: tickscope_session,
    work: impl FnOnce(&Session) -> library::Result<T>,
) -> Outcome<T> {
    Ok(SESSIONS.with(session.id, work)??)
}

/// Starts sampling every thread of the process. `options` can be null. Sessions can overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_start(
    options: *const tickscope_options,
    out: *mut tickscope_session,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe {
        deliver(out, || {
            let options =
                if options.is_null() { Options::new() } else { options_from(sized(options, "options")?)? };
            Ok(keep(options.start()?))
        })
    })
}

/// Starts a session if `TICKSCOPE_DIR` or `TICKSCOPE_PROFILE=1` is set. Otherwise the handle's id is zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_start_from_env(out: *mut tickscope_session) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, || Ok(Session::from_env()?.map(keep).unwrap_or_default())) })
}

/// Stops recording anything but frees, until the session is resumed.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_session_pause(session: tickscope_session) -> tickscope_status {
    guarded(|| with_session(session, Session::pause))
}

/// Records again. One call undoes any number of pauses.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_session_resume(session: tickscope_session) -> tickscope_status {
    guarded(|| with_session(session, Session::resume))
}

/// Forgets what the session has kept so far, except for allocations that are still live. Sampling goes on.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_session_clear(session: tickscope_session) -> tickscope_status {
    guarded(|| with_session(session, Session::clear))
}

/// Makes a profile of what the session has kept so far. Sampling goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_snapshot(
    session: tickscope_session,
    out: *mut tickscope_profile,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, || with_session(session, Session::snapshot).map(keep_profile)) })
}

/// Makes a profile of only the sampled allocations that are live now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_live_heap(
    session: tickscope_session,
    out: *mut tickscope_profile,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, || with_session(session, Session::live_heap).map(keep_profile)) })
}

/// Ends and frees the session, and gives its profile unless `out` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_stop(
    session: tickscope_session,
    out: *mut tickscope_profile,
) -> tickscope_status {
    let take = || SESSIONS.take(session.id);
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe {
        if out.is_null() { take().map(drop) } else { deliver(out, || Ok(keep_profile(take()?.stop()?))) }
    })
}

/// Starts sampling the calling thread at once. A session finds a new thread within about 20 ms by itself.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_register_thread() {
    guarded(|| {
        library::register_thread();
        Ok(())
    });
}
