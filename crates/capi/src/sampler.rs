//! Exports the functions that take a sample on demand, and that name its frames.

use std::ffi::{CString, c_char, c_void};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use library::{CodeKind, Frame, IsolateId, Sampler, Stack, Symbol, Symbolizer, ThreadId, Timestamp};

use crate::arguments::{has_size_of, list, required, sized};
use crate::status::{
    TICKSCOPE_INVALID_ARGUMENT, TICKSCOPE_OK, guarded, invalid, status_of, tickscope_status,
};
use crate::strings::c_string;
use crate::tags::{tickscope_isolate, tickscope_state};

/// An address, or an interpreter's function and line. `tickscope_symbolize` reads it.
pub type tickscope_frame = u64;

/// A sample on demand. Set the first three fields, and the others are filled in.
#[repr(C)]
pub struct tickscope_stack {
    pub size: usize,
    /// The caller's buffer of `capacity` frames. Only the first `depth` are written, leaf first.
    pub frames: *mut tickscope_frame,
    pub capacity: usize,
    pub depth: usize,

    pub time_ns: u64,
    pub isolate: tickscope_isolate,
    pub state: tickscope_state,
    /// Whether the stack reaches the thread's first frame.
    pub is_whole: bool,
    /// Whether the stack was cut short because `frames` was full.
    pub is_truncated: bool,
    pub reserved: [u8; 2],
}

/// Checks the caller's struct and empties it. Returns it with its buffer of frames.
unsafe fn open<'a>(stack: *mut tickscope_stack) -> Option<(&'a mut tickscope_stack, &'a mut [Frame])> {
    // SAFETY: the struct is as large as it says, and has room for `capacity` frames, which are transparent words.
    unsafe {
        if !has_size_of(stack) {
            return None;
        }
        let stack = &mut *stack;
        stack.depth = 0;
        if stack.frames.is_null() {
            return None;
        }
        let capacity = stack.capacity.min(isize::MAX as usize / size_of::<Frame>());
        let frames = std::slice::from_raw_parts_mut(stack.frames.cast(), capacity);
        Some((stack, frames))
    }
}

fn fill(out: &mut tickscope_stack, stack: &Stack<'_>) -> tickscope_status {
    out.depth = stack.frames().len();
    out.time_ns = stack.time().as_nanos();
    out.isolate.id = stack.isolate().map_or(0, IsolateId::as_raw);
    out.state = stack.state().as_raw();
    out.is_whole = stack.is_whole();
    out.is_truncated = stack.is_truncated();
    out.reserved = [0; _];
    TICKSCOPE_OK
}

/// Prepares the process for calls from signal handlers. Calls from outside a handler never need this.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_prepare() {
    Sampler::new();
}

/// Samples this thread from the caller up, leaving out the first `skip` machine frames. The call allocates nothing, and
/// needs up to 24 KiB of stack. A signal handler may call this after `tickscope_prepare`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_sample_this_thread(
    skip: usize,
    stack: *mut tickscope_stack,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    let Some((out, frames)) = (unsafe { open(stack) }) else { return TICKSCOPE_INVALID_ARGUMENT };
    fill(out, &Sampler::new().this_thread(skip.saturating_add(1), frames))
}

/// Samples the code that a signal interrupted, from the third argument of an `SA_SIGINFO` handler that is running on
/// this thread. The walk runs on a stack of its own. On Windows, pass an exception's `ContextRecord`, and allow 24 KiB
/// of stack. Call `tickscope_prepare` beforehand.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_sample_context(
    context: *const c_void,
    stack: *mut tickscope_stack,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    unsafe {
        let Some((out, frames)) = open(stack) else { return TICKSCOPE_INVALID_ARGUMENT };
        if context.is_null() {
            return TICKSCOPE_INVALID_ARGUMENT;
        }
        match Sampler::new().context(context, frames) {
            Ok(stack) => fill(out, &stack),
            Err(error) => status_of(&error),
        }
    }
}

/// Reads the clock that all times are on: `CLOCK_MONOTONIC`, or on Windows `QueryPerformanceCounter`. A signal handler
/// may call this.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_now_ns() -> u64 {
    Timestamp::now().as_nanos()
}

/// Returns the calling thread's number, as `gettid` or `GetCurrentThreadId` gives it. A signal handler may call this.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_thread_id() -> u64 {
    ThreadId::current().as_raw()
}

/// Samples any thread of this process, by sending it the sampling signal and waiting for its answer. The signal is
/// `SIGURG`, or `SIGWINCH` if the process has Go's runtime. A system call that the thread is in can fail with `EINTR`.
/// On Windows the thread is suspended instead: no call fails, and there is no timeout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_sample_thread(
    thread: u64,
    timeout_ns: u64,
    stack: *mut tickscope_stack,
) -> tickscope_status {
    guarded(|| {
        // SAFETY: the pointer is null or valid.
        let opened = unsafe { open(stack) };
        let (out, frames) =
            opened.ok_or_else(|| invalid("`stack` is null, or its `size` or `frames` is not set"))?;
        let timeout = Duration::from_nanos(timeout_ns);
        fill(out, &Sampler::new().thread(ThreadId::from_raw(thread), timeout, frames)?);
        Ok(())
    })
}

pub const TICKSCOPE_CODE_KIND_UNKNOWN: u32 = 0;
pub const TICKSCOPE_CODE_KIND_NATIVE: u32 = 1;
/// The code is generated or interpreted.
pub const TICKSCOPE_CODE_KIND_GUEST: u32 = 2;
/// The code was generated, and has since been retired.
pub const TICKSCOPE_CODE_KIND_COLLECTED: u32 = 3;

/// A frame with its names. It is valid only during the visit. Texts are empty, and numbers zero, where they are not
/// known.
#[repr(C)]
pub struct tickscope_symbol {
    pub size: usize,
    pub name: *const c_char,
    pub tier: *const c_char,
    pub module: *const c_char,
    pub file: *const c_char,
    pub address: u64,
    pub line: u32,
    pub kind: u32,
    /// Whether this function is inlined into the next frame.
    pub is_inlined: bool,
    pub reserved: [u8; 7],
}

/// A symbol with the texts that it points to.
pub(crate) struct CSymbol {
    symbol: tickscope_symbol,
    _texts: [CString; 4],
}

impl CSymbol {
    pub fn as_ptr(&self) -> *const tickscope_symbol {
        &self.symbol
    }
}

impl From<Symbol> for CSymbol {
    fn from(Symbol { name, kind, tier, module, file, line, address, is_inlined, .. }: Symbol) -> Self {
        let texts = [name, tier, module, file].map(|text| c_string(&text));
        let [name, tier, module, file] = texts.each_ref().map(|text| text.as_ptr());
        let kind = match kind {
            CodeKind::Native => TICKSCOPE_CODE_KIND_NATIVE,
            CodeKind::Guest => TICKSCOPE_CODE_KIND_GUEST,
            CodeKind::Collected => TICKSCOPE_CODE_KIND_COLLECTED,
            _ => TICKSCOPE_CODE_KIND_UNKNOWN,
        };
        let size = size_of::<tickscope_symbol>();
        let reserved = [0; _];
        let symbol =
            tickscope_symbol { size, name, tier, module, file, address, line, kind, is_inlined, reserved };
        Self { symbol, _texts: texts }
    }
}

/// Visits the names of a sample's frames, leaf first, including those of inlined functions. Generated code is named
/// as it was at the sample's time. Symbols are read at first use, and kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_symbolize(
    stack: *const tickscope_stack,
    visit: Option<unsafe extern "C" fn(data: *mut c_void, symbol: *const tickscope_symbol)>,
    data: *mut c_void,
) -> tickscope_status {
    static SYMBOLIZER: LazyLock<Mutex<Symbolizer>> = LazyLock::new(Mutex::default);
    // SAFETY: the pointers are null or valid, frames are transparent words, and `visit` is there to be called.
    guarded(|| unsafe {
        let stack = sized(stack, "stack")?;
        let visit = required(visit, "visit")?;
        let frames = list(stack.frames.cast::<Frame>(), stack.depth.min(stack.capacity), "frames")?;
        let time = Timestamp::from_nanos(stack.time_ns);
        let name_all = |symbolizer: &mut Symbolizer| -> Vec<Symbol> {
            frames.iter().flat_map(|&frame| symbolizer.frame(frame, time)).collect()
        };
        // Waiting for the lock could last for ever, in a child that was forked while another thread held it.
        let symbols = match SYMBOLIZER.try_lock() {
            Ok(mut shared) => name_all(&mut shared),
            Err(_) => name_all(&mut Symbolizer::new()),
        };
        for symbol in symbols {
            visit(data, CSymbol::from(symbol).as_ptr());
        }
        Ok(())
    })
}
