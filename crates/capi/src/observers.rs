//! Exports the functions that tell perf, gdb or the runtime's own callback of generated code.

use std::ffi::{CString, c_char, c_void};
use std::io;
use std::sync::Mutex;

use library::{CodeEvent, CodeLog, CodeObserver, Observer};

use crate::arguments::{deliver, path, required};
use crate::handles::OBSERVERS;
use crate::status::{Outcome, guarded, invalid, tickscope_status};
use crate::strings::c_string;
use crate::writer::{Output, tickscope_write};

/// A running code log or callback, which is told of all generated code. It needs no session.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_observer {
    pub id: u64,
}

/// Names for `perf report`, in /tmp/perf-PID.map.
pub const TICKSCOPE_CODE_LOG_PERF_MAP: u32 = 0;
/// Code, lines and moves for `perf inject --jit`, in jit-PID.dump.
pub const TICKSCOPE_CODE_LOG_JITDUMP: u32 = 1;
/// Names in gdb's backtraces. It writes no file.
pub const TICKSCOPE_CODE_LOG_GDB: u32 = 2;
/// V8's low-level log, in code-PID.log.ll.
pub const TICKSCOPE_CODE_LOG_LOW_LEVEL: u32 = 3;
/// One ELF file of symbols, code-PID.elf, written at the end.
pub const TICKSCOPE_CODE_LOG_ELF_SYMBOLS: u32 = 4;

/// Starts an observer, and gives its handle to `out`. If `out` is null, the observer runs until the process exits.
unsafe fn start_into(out: *mut tickscope_observer, start: impl FnOnce() -> Outcome<Observer>) -> Outcome {
    if out.is_null() {
        start()?.keep();
        return Ok(());
    }
    // SAFETY: the pointer is valid.
    unsafe { deliver(out, || Ok(tickscope_observer { id: OBSERVERS.add(Mutex::new(Some(start()?))) })) }
}

/// Starts a `TICKSCOPE_CODE_LOG_` log. `file` can be null, for the log's usual file. If `out` is null, the log goes on
/// until the process exits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_code_log_start(
    log: u32,
    file: *const c_char,
    out: *mut tickscope_observer,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe {
        start_into(out, || {
            let log = match log {
                TICKSCOPE_CODE_LOG_PERF_MAP => CodeLog::PerfMap,
                TICKSCOPE_CODE_LOG_JITDUMP => CodeLog::Jitdump,
                TICKSCOPE_CODE_LOG_GDB => CodeLog::Gdb,
                TICKSCOPE_CODE_LOG_LOW_LEVEL => CodeLog::LowLevel,
                TICKSCOPE_CODE_LOG_ELF_SYMBOLS => CodeLog::ElfSymbols,
                _ => return Err(invalid("the log is unknown; use a TICKSCOPE_CODE_LOG_ constant")),
            };
            Ok(if file.is_null() { log.start() } else { log.start_at(path(file)?) }?)
        })
    })
}

/// Redirects the code logs that start from now on to these callbacks, which any thread can call. `open` is given `data`
/// and a path, and returns the stream that `write` and `close` are given, or null if it fails. Each record is one
/// write. `close` can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_set_code_log_output(
    open: Option<unsafe extern "C" fn(data: *mut c_void, path: *const c_char) -> *mut c_void>,
    write: tickscope_write,
    close: Option<unsafe extern "C" fn(stream: *mut c_void)>,
    data: *mut c_void,
) -> tickscope_status {
    guarded(|| {
        let (Some(open), Some(write)) = (open, write) else {
            return Err(invalid("`open` or `write` is null; both are required"));
        };
        let output = Output { open, write, close, data: data as usize };
        library::set_code_log_output(move |path| {
            output.open(&CString::new(path.as_os_str().as_encoded_bytes())?)
        });
        Ok(())
    })
}

pub const TICKSCOPE_CODE_EVENT_CREATED: u32 = 0;
pub const TICKSCOPE_CODE_EVENT_MOVED: u32 = 1;
pub const TICKSCOPE_CODE_EVENT_RETIRED: u32 = 2;

/// A change to a piece of generated code. The event is valid only during the call. Texts are empty where there is none.
#[repr(C)]
pub struct tickscope_code_event {
    pub size: usize,
    /// A `TICKSCOPE_CODE_EVENT_` constant.
    pub what: u32,
    pub line: u32,
    /// The code's id, which stays the same when the code moves.
    pub id: u64,
    pub time_ns: u64,
    pub address: u64,
    pub length: usize,
    /// The address that the code came from, for a move.
    pub old_address: u64,
    pub name: *const c_char,
    pub tier: *const c_char,
    pub file: *const c_char,
    /// The machine code, or null if the runtime did not give it.
    pub bytes: *const u8,
}

/// An observer that passes each event on to C.
struct Callback {
    function: unsafe extern "C" fn(*mut c_void, *const tickscope_code_event),
    /// The caller's pointer, as a number so that threads can share it.
    data: usize,
}

impl Callback {
    fn notify(&self, what: u32, code: CodeEvent<'_>, old_address: u64) -> io::Result<()> {
        let addresses = code.addresses();
        let (file, line) = code.source();
        let [name, tier, file] = [code.name(), code.tier(), file].map(c_string);
        let event = tickscope_code_event {
            size: size_of::<tickscope_code_event>(),
            what,
            line,
            id: code.id(),
            time_ns: code.time().as_nanos(),
            address: addresses.start,
            length: (addresses.end - addresses.start) as usize,
            old_address,
            name: name.as_ptr(),
            tier: tier.as_ptr(),
            file: file.as_ptr(),
            bytes: if code.bytes().is_empty() { std::ptr::null() } else { code.bytes().as_ptr() },
        };
        // SAFETY: the caller gave the function to be called with its data, and the event outlives the call.
        unsafe { (self.function)(self.data as *mut c_void, &event) };
        Ok(())
    }
}

impl CodeObserver for Callback {
    fn created(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        self.notify(TICKSCOPE_CODE_EVENT_CREATED, code, 0)
    }

    fn moved(&mut self, code: CodeEvent<'_>, from: u64) -> io::Result<()> {
        self.notify(TICKSCOPE_CODE_EVENT_MOVED, code, from)
    }

    fn retired(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        self.notify(TICKSCOPE_CODE_EVENT_RETIRED, code, 0)
    }
}

/// Starts an observer. `tell` is called at once for the code that is already there, and then for each change, one call
/// at a time. It must not register, move or retire code, nor start or stop an observer. If `out` is null, the observer
/// runs until the process exits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_observer_start(
    tell: Option<unsafe extern "C" fn(data: *mut c_void, event: *const tickscope_code_event)>,
    data: *mut c_void,
    out: *mut tickscope_observer,
) -> tickscope_status {
    let start = || Ok(Observer::start(Callback { function: required(tell, "tell")?, data: data as usize })?);
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { start_into(out, start) })
}

/// Finishes a log, or stops an observer, and frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_observer_stop(observer: tickscope_observer) -> tickscope_status {
    guarded(|| {
        let slot = OBSERVERS.remove(observer.id)?;
        let observer = slot.lock().ok().and_then(|mut slot| slot.take());
        if let Some(observer) = observer {
            observer.stop()?;
        }
        Ok(())
    })
}
