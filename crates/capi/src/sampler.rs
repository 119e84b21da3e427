//! Samples on demand, and their names.

use std::ffi::{CString, c_char, c_void};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use library::{CodeKind, Frame, IsolateId, Sampler, Stack, Symbol, Symbolizer, ThreadId, Timestamp};

use crate::arguments::{c_string, has_size_of};
use crate::status::{
    TICKSCOPE_INVALID_ARGUMENT, TICKSCOPE_OK, guarded, invalid, status_of, tickscope_status,
};
use crate::tags::{tickscope_isolate, tickscope_state};

/// An address, or an interpreter's function and line. `tickscope_symbolize` reads it.
pub type tickscope_frame = u64;

/// A sample on demand. Set the first three fields, and the others are filled in.
#[repr(C)]
pub struct tickscope_stack {
    pub size: usize,
    /// Leaf first. Only the first `depth` are written.
    pub frames: *mut tickscope_frame,
    pub capacity: usize,
    pub depth: usize,

    pub time_ns: u64,
    pub isolate: tickscope_isolate,
    pub state: tickscope_state,
    /// It reaches the thread's first frame.
    pub is_whole: bool,
    /// It was cut because `frames` was full.
    pub is_truncated: bool,
    pub reserved: [u8; 2],
}

unsafe fn open<'a>(stack: *mut tickscope_stack) -> Option<(&'a mut tickscope_stack, &'a mut [Frame])> {
    // SAFETY: the struct is as large as it says and has room for that many frames, which are transparent words.
    unsafe {
        let stack = has_size_of(stack).then(|| &mut *stack)?;
        stack.depth = 0;
        let frames = (!stack.frames.is_null()).then(|| {
            std::slice::from_raw_parts_mut(stack.frames.cast(), stack.capacity.min(isize::MAX as usize / 8))
        })?;
        Some((stack, frames))
    }
}

fn fill(out: &mut tickscope_stack, stack: &Stack<'_>) -> tickscope_status {
    (out.depth, out.time_ns, out.state) =
        (stack.frames().len(), stack.time().as_nanos(), stack.state().as_raw());
    (out.is_whole, out.is_truncated, out.reserved) = (stack.is_whole(), stack.is_truncated(), [0; _]);
    out.isolate.id = stack.isolate().map_or(0, IsolateId::as_raw);
    TICKSCOPE_OK
}

/// Makes the process ready for calls from signal handlers. Outside handlers it is never needed.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_prepare() {
    Sampler::new();
}

/// Samples this thread from the caller up, leaving out the first `skip` machine frames. It allocates nothing, and needs
/// up to 24 KiB of stack. A signal handler may call it after `tickscope_prepare`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_sample_this_thread(
    skip: usize,
    stack: *mut tickscope_stack,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    let Some((out, frames)) = (unsafe { open(stack) }) else { return TICKSCOPE_INVALID_ARGUMENT };
    fill(out, &Sampler::new().this_thread(skip.saturating_add(1), frames))
}

/// Samples the code that a signal interrupted, from the third argument of an `SA_SIGINFO` handler that is running on this
/// thread. It runs on a stack of its own. On Windows give it an exception's `ContextRecord`, and 24 KiB of stack.
/// Call `tickscope_prepare` beforehand.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_sample_context(
    context: *const c_void,
    stack: *mut tickscope_stack,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    unsafe {
        let Some((out, frames)) = open(stack).filter(|_| !context.is_null()) else {
            return TICKSCOPE_INVALID_ARGUMENT;
        };
        Sampler::new()
            .context(context, frames)
            .map_or_else(|error| status_of(&error), |stack| fill(out, &stack))
    }
}

/// The clock of every time: `CLOCK_MONOTONIC`, or on Windows `QueryPerformanceCounter`. A signal handler may call it.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_now_ns() -> u64 {
    Timestamp::now().as_nanos()
}

/// The calling thread's number, which is that of `gettid` or `GetCurrentThreadId`. A signal handler may call it.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_thread_id() -> u64 {
    ThreadId::current().as_raw()
}

/// Samples any thread of this process, by sending it `SIGURG` and waiting. A system call that it is in can fail with `EINTR`.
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
        fill(
            out,
            &Sampler::new().thread(ThreadId::from_raw(thread), Duration::from_nanos(timeout_ns), frames)?,
        );
        Ok(())
    })
}

pub const TICKSCOPE_CODE_KIND_UNKNOWN: u32 = 0;
pub const TICKSCOPE_CODE_KIND_NATIVE: u32 = 1;
/// Generated or interpreted.
pub const TICKSCOPE_CODE_KIND_GUEST: u32 = 2;
/// Generated, and since retired.
pub const TICKSCOPE_CODE_KIND_COLLECTED: u32 = 3;

/// It is valid only during the visit. Texts are empty, and numbers zero, where they are not known.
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
    /// It is inlined into the next.
    pub is_inlined: bool,
    pub reserved: [u8; 7],
}

/// A symbol with the texts that it points to.
pub struct CSymbol {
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
        Self {
            symbol: tickscope_symbol {
                size,
                name,
                tier,
                module,
                file,
                address,
                line,
                kind,
                is_inlined,
                reserved: [0; _],
            },
            _texts: texts,
        }
    }
}

/// Visits the names of a sample's frames, leaf first, with those of inlined functions among them. Generated code is named
/// as it was at the sample's time. Symbols are read at first use, and kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_symbolize(
    stack: *const tickscope_stack,
    visit: Option<unsafe extern "C" fn(data: *mut c_void, symbol: *const tickscope_symbol)>,
    data: *mut c_void,
) -> tickscope_status {
    static SYMBOLIZER: LazyLock<Mutex<Symbolizer>> = LazyLock::new(Mutex::default);
    // SAFETY: the pointers are null or valid, frames are transparent words, and the caller gave `visit` for us to call in this way.
    guarded(|| unsafe {
        let (stack, visit) = (
            crate::arguments::sized(stack, "stack")?,
            visit.ok_or_else(|| invalid("`visit` is null; it is required"))?,
        );
        let frames =
            crate::arguments::list(stack.frames.cast::<Frame>(), stack.depth.min(stack.capacity), "frames")?;
        let name_all = |symbolizer: &mut Symbolizer| -> Vec<Symbol> {
            frames
                .iter()
                .flat_map(|&frame| symbolizer.frame(frame, Timestamp::from_nanos(stack.time_ns)))
                .collect()
        };
        // Waiting could be for good, in a child that was forked while another thread had it.
        let symbols = SYMBOLIZER
            .try_lock()
            .map_or_else(|_| name_all(&mut Symbolizer::new()), |mut kept| name_all(&mut kept));
        symbols.into_iter().for_each(|symbol| visit(data, CSymbol::from(symbol).as_ptr()));
        Ok(())
    })
}
