//! Sessions.

use std::ffi::{c_char, c_void};
use std::io;
use std::sync::{PoisonError, RwLock};

use library::{Clock, Engine, Options, Session};

use crate::arguments::{c_string, deliver, path, sized};
use crate::handles::Handles;
use crate::profile::{CallbackWriter, format_of, keep_profile, tickscope_profile, tickscope_write};
use crate::status::{Outcome, guarded, invalid, tickscope_status};

pub(crate) static SESSIONS: Handles<RwLock<Option<Session>>> = Handles::new("session");

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_session {
    pub id: u64,
}

pub const TICKSCOPE_CLOCK_CPU: u32 = 0;
/// All of each thread's time. It uses the interrupter.
pub const TICKSCOPE_CLOCK_WALL: u32 = 1;

pub const TICKSCOPE_ENGINE_AUTO: u32 = 0;
pub const TICKSCOPE_ENGINE_PERF: u32 = 1;
pub const TICKSCOPE_ENGINE_CPU_TIMER: u32 = 2;
/// Any rate without perf, but system calls can fail with EINTR. It is the only engine on Windows, where none does.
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

#[repr(C)]
pub struct tickscope_options {
    pub size: usize,
    /// Samples per second of each thread's time, up to 10,000. The default is 1,000.
    pub rate: u32,
    /// The most frames in a stack, up to 65,536. The default is 1,024.
    pub depth: u32,
    pub clock: u32,
    pub engine: u32,
    pub flags: u64,
    /// Keep only the newest so many samples. The default is to keep all.
    pub window: usize,
    /// Write each isolate's profile here when it shuts down, and the whole when the session ends.
    pub directory: *const c_char,
    /// Or write them through these, which any thread can call. `open` is given `data` and a file name, and returns
    /// what `write` and `close` are given, or null if it fails. `close` can be null.
    pub open: Option<unsafe extern "C" fn(data: *mut c_void, name: *const c_char) -> *mut c_void>,
    pub write: tickscope_write,
    pub close: Option<unsafe extern "C" fn(stream: *mut c_void)>,
    pub data: *mut c_void,
    /// Sample the allocations that are reported to heaps, one in this many bytes on average. 1 records them all.
    pub heap_interval: u64,
    /// How many sampled allocations can be live at once. The default is enough for 128 GiB, or 16 million.
    pub heap_blocks: u32,
    /// Of the profiles that are written at shutdown.
    pub format: u32,
}

unsafe fn options_from(given: &tickscope_options) -> Outcome<Options> {
    let unknown = |field: &str| {
        invalid(format!("`{field}` has a value that this library does not know; use the header's constants"))
    };
    let clock =
        [Clock::Cpu, Clock::Wall].get(given.clock as usize).copied().ok_or_else(|| unknown("clock"))?;
    let engines = [Engine::Auto, Engine::Perf, Engine::CpuTimer, Engine::Interrupter];
    let engine = engines.get(given.engine as usize).copied().ok_or_else(|| unknown("engine"))?;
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
    options = if given.heap_blocks == 0 { options } else { options.heap_blocks(given.heap_blocks) };
    options = if given.rate == 0 { options } else { options.rate(given.rate) };
    options = if given.depth == 0 { options } else { options.depth(given.depth) };
    options = match (given.window, has(TICKSCOPE_OPTION_WINDOW_PER_ISOLATE)) {
        (0, false) => options,
        (samples, false) => options.window(samples),
        (samples, true) => options.window_per_isolate(samples),
    };
    let (data, close) = (given.data as usize, given.close);
    options = match (given.directory.is_null(), given.open, given.write) {
        (true, None, None) => options,
        // SAFETY: it is a C string.
        (false, None, None) => options.directory(unsafe { path(given.directory) }?),
        (true, Some(open), Some(write)) => options.output(move |name| {
            // SAFETY: the caller gave these for us to call in this way.
            let stream = unsafe { open(data as *mut c_void, c_string(name).as_ptr()) };
            (!stream.is_null())
                .then(|| CallbackWriter { write, stream, close })
                .ok_or_else(|| io::Error::other("the open callback failed"))
        }),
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
    let slot = SESSIONS.get(session.id)?;
    let session = slot.read().unwrap_or_else(PoisonError::into_inner);
    Ok(work(session.as_ref().ok_or_else(|| SESSIONS.stale())?)?)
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

#[unsafe(no_mangle)]
pub extern "C" fn tickscope_session_pause(session: tickscope_session) -> tickscope_status {
    guarded(|| with_session(session, Session::pause))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickscope_session_resume(session: tickscope_session) -> tickscope_status {
    guarded(|| with_session(session, Session::resume))
}

/// Forgets what the session has kept so far, except for allocations that are still live. Sampling goes on.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_session_clear(session: tickscope_session) -> tickscope_status {
    guarded(|| with_session(session, Session::clear))
}

/// What the session has kept so far. Sampling goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_snapshot(
    session: tickscope_session,
    out: *mut tickscope_profile,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, || with_session(session, Session::snapshot).map(keep_profile)) })
}

/// Only the sampled allocations that are live now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_live_heap(
    session: tickscope_session,
    out: *mut tickscope_profile,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { deliver(out, || with_session(session, Session::live_heap).map(keep_profile)) })
}

/// Ends and frees the session. `out` can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_session_stop(
    session: tickscope_session,
    out: *mut tickscope_profile,
) -> tickscope_status {
    let take = || {
        SESSIONS
            .remove(session.id)?
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
            .ok_or_else(|| SESSIONS.stale())
    };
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
