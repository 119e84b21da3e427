//! Telling others of generated code.

use std::ffi::{CString, c_char, c_void};
use std::io;

use std::sync::Mutex;

use library::{CodeEvent, CodeLog, CodeObserver, Observer};

use crate::arguments::{c_string, deliver, path};
use crate::handles::Handles;
use crate::profile::{CallbackWriter, tickscope_write};
use crate::status::{Outcome, guarded, invalid, tickscope_status};

pub(crate) static OBSERVERS: Handles<Mutex<Option<Observer>>> = Handles::new("observer");

/// Something that is told of all generated code. It needs no session.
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

unsafe fn hand_over(out: *mut tickscope_observer, start: impl FnOnce() -> Outcome<Observer>) -> Outcome {
    match out.is_null() {
        true => start().map(Observer::keep),
        // SAFETY: the pointer is valid.
        false => unsafe {
            deliver(out, || Ok(tickscope_observer { id: OBSERVERS.add(Mutex::new(Some(start()?))) }))
        },
    }
}

/// `file` can be null, for the usual one. If `out` is null, the log goes on until the process exits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_code_log_start(
    log: u32,
    file: *const c_char,
    out: *mut tickscope_observer,
) -> tickscope_status {
    let logs = [CodeLog::PerfMap, CodeLog::Jitdump, CodeLog::Gdb, CodeLog::LowLevel, CodeLog::ElfSymbols];
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe {
        hand_over(out, || {
            let log = logs
                .get(log as usize)
                .ok_or_else(|| invalid("the log is unknown; use a TICKSCOPE_CODE_LOG_ constant"))?;
            Ok(if file.is_null() { log.start() } else { log.start_at(path(file)?) }?)
        })
    })
}

struct Stream(CallbackWriter);

// SAFETY: the header says that any thread can call the callbacks.
unsafe impl Send for Stream {}

impl io::Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From now on code logs are written through these, which any thread can call. `open` is given `data` and a path, and
/// returns what `write` and `close` are given, or null if it fails. Each record is one write. `close` can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_set_code_log_output(
    open: Option<unsafe extern "C" fn(data: *mut c_void, path: *const c_char) -> *mut c_void>,
    write: tickscope_write,
    close: Option<unsafe extern "C" fn(stream: *mut c_void)>,
    data: *mut c_void,
) -> tickscope_status {
    guarded(|| {
        let ((open, write), data) = (
            open.zip(write).ok_or_else(|| invalid("`open` or `write` is null; both are required"))?,
            data as usize,
        );
        library::set_code_log_output(move |path| {
            let path = CString::new(path.as_os_str().as_encoded_bytes())?;
            // SAFETY: the caller gave it for us to call in this way.
            let stream =
                Some(unsafe { open(data as *mut c_void, path.as_ptr()) }).filter(|stream| !stream.is_null());
            stream
                .map(|stream| Stream(CallbackWriter { write, stream, close }))
                .ok_or_else(|| io::Error::other("the open callback failed"))
        });
        Ok(())
    })
}

pub const TICKSCOPE_CODE_EVENT_CREATED: u32 = 0;
pub const TICKSCOPE_CODE_EVENT_MOVED: u32 = 1;
pub const TICKSCOPE_CODE_EVENT_RETIRED: u32 = 2;

/// It is valid only during the call. Texts are empty where there is none.
#[repr(C)]
pub struct tickscope_code_event {
    pub size: usize,
    pub what: u32,
    pub line: u32,
    /// It stays the same when the code moves.
    pub id: u64,
    pub time_ns: u64,
    pub address: u64,
    pub length: usize,
    /// For a move.
    pub old_address: u64,
    pub name: *const c_char,
    pub tier: *const c_char,
    pub file: *const c_char,
    /// Null if they were not given.
    pub bytes: *const u8,
}

struct Callback(unsafe extern "C" fn(*mut c_void, *const tickscope_code_event), usize);

impl Callback {
    fn tell(&self, what: u32, code: CodeEvent<'_>, old_address: u64) -> io::Result<()> {
        let (addresses, (file, line)) = (code.addresses(), code.source());
        let texts = [code.name(), code.tier(), file].map(c_string);
        let [name, tier, file] = texts.each_ref().map(|text| text.as_ptr());
        let bytes = if code.bytes().is_empty() { std::ptr::null() } else { code.bytes().as_ptr() };
        let (size, id, time_ns, length) = (
            size_of::<tickscope_code_event>(),
            code.id(),
            code.time().as_nanos(),
            (addresses.end - addresses.start) as usize,
        );
        let event = tickscope_code_event {
            size,
            what,
            line,
            id,
            time_ns,
            address: addresses.start,
            length,
            old_address,
            name,
            tier,
            file,
            bytes,
        };
        // SAFETY: the caller gave it for us to call in this way.
        unsafe { self.0(self.1 as *mut c_void, &event) };
        Ok(())
    }
}

impl CodeObserver for Callback {
    fn created(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        self.tell(TICKSCOPE_CODE_EVENT_CREATED, code, 0)
    }

    fn moved(&mut self, code: CodeEvent<'_>, from: u64) -> io::Result<()> {
        self.tell(TICKSCOPE_CODE_EVENT_MOVED, code, from)
    }

    fn retired(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        self.tell(TICKSCOPE_CODE_EVENT_RETIRED, code, 0)
    }
}

/// `tell` is called at once for the code that is already there, and then for each change, one call at a time. It must not
/// register, move or retire code, nor start or stop an observer. `out` can be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_observer_start(
    tell: Option<unsafe extern "C" fn(data: *mut c_void, event: *const tickscope_code_event)>,
    data: *mut c_void,
    out: *mut tickscope_observer,
) -> tickscope_status {
    let start = || {
        Ok(Observer::start(Callback(
            tell.ok_or_else(|| invalid("`tell` is null; it is required"))?,
            data as usize,
        ))?)
    };
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe { hand_over(out, start) })
}

/// Finishes a log, or stops an observer, and frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_observer_stop(observer: tickscope_observer) -> tickscope_status {
    guarded(|| {
        Ok(OBSERVERS
            .remove(observer.id)?
            .lock()
            .ok()
            .and_then(|mut slot| slot.take())
            .map_or(Ok(()), Observer::stop)?)
    })
}
