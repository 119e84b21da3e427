//! Samples on demand.

use std::ffi::c_void;
use std::time::Duration;

use tickscope_os as os;
use tickscope_probe::{self as probe, Captured, RequestError};
use tickscope_wire::event::{self, WalkEnd};

use crate::{Error, ErrorKind, Function, IsolateId, Result, State, ThreadId, Timestamp};

/// A frame of a sample on demand: an address, or an interpreter's function and line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Frame(u64);

impl Frame {
    pub(crate) fn raw(self) -> event::Frame {
        event::Frame(self.0)
    }

    /// An address in the instruction that was running or calling, unless the frame is an interpreter's.
    pub fn address(self) -> Option<u64> {
        self.interpreted().is_none().then(|| self.raw().address())
    }

    /// The function and line, if the frame is an interpreter's.
    pub fn interpreted(self) -> Option<(Function, u32)> {
        self.raw().as_interpreted().map(|(function, line)| (Function::from_raw(function), line))
    }
}

/// A sample on demand. Its frames are at the start of the buffer that it was taken into.
#[derive(Clone, Copy, Debug)]
pub struct Stack<'a> {
    frames: &'a [Frame],
    captured: Captured,
}

impl<'a> Stack<'a> {
    #[inline]
    fn new(buffer: &'a [Frame], captured: Captured) -> Self {
        Self { frames: buffer.get(..captured.depth).unwrap_or_default(), captured }
    }

    /// Leaf first.
    pub fn frames(&self) -> &'a [Frame] {
        self.frames
    }

    /// Whether it reaches the thread's first frame.
    pub fn is_whole(&self) -> bool {
        self.captured.end == WalkEnd::Root
    }

    /// Whether it was cut because the buffer was full.
    pub fn is_truncated(&self) -> bool {
        self.captured.end == WalkEnd::Depth
    }

    /// When it was taken.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_nanos(self.captured.time_ns)
    }

    /// The isolate that the thread was in.
    pub fn isolate(&self) -> Option<IsolateId> {
        IsolateId::from_raw(self.captured.tags.isolate)
    }

    /// The thread's state.
    pub fn state(&self) -> State {
        State::from_raw(self.captured.tags.state)
    }
}

/// Takes samples now, straight into the caller's buffer. It needs no session, and disturbs none.
///
/// No method allocates, and none touches more of the buffer than the frames that it writes.
///
/// ```
/// use tickscope::{Frame, Sampler, Symbolizer};
///
/// let mut buffer = [Frame::default(); 128];
/// let stack = Sampler::new().this_thread(0, &mut buffer);
/// for symbol in Symbolizer::new().stack(&stack) {
///     println!("{} at {}:{}", symbol.name, symbol.file, symbol.line);
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Sampler(());

impl Default for Sampler {
    fn default() -> Self {
        Self::new()
    }
}

#[inline(always)]
fn as_words(frames: &mut [Frame]) -> &mut [u64] {
    // SAFETY: a `Frame` is a transparent `u64`, of any value.
    unsafe { std::slice::from_raw_parts_mut(frames.as_mut_ptr().cast(), frames.len()) }
}

impl Sampler {
    /// Makes the process ready. Call it outside signal handlers; after the first time it costs next to nothing.
    pub fn new() -> Self {
        os::prepare_once();
        Self(())
    }

    /// Samples the calling thread from the caller up, leaving out the first `skip` machine frames.
    /// Inlined calls and an interpreter's frames do not count toward `skip`.
    ///
    /// A signal handler may call it. It needs up to 24 KiB of stack.
    #[inline(never)]
    pub fn this_thread<'a>(&self, skip: usize, buffer: &'a mut [Frame]) -> Stack<'a> {
        let captured = match probe::IS_SUPPORTED {
            true => probe::sample_here(skip.saturating_add(1), as_words(buffer)),
            false => Captured { end: WalkEnd::NoUnwindInfo, ..Captured::default() },
        };
        Stack::new(buffer, captured)
    }

    /// Samples the code that a signal or an exception interrupted. On Linux it runs on a stack of its own, so the
    /// handler's can be small, and fails with [`ErrorKind::Busy`] if more than 32 such samples are being taken at once.
    /// On Windows it needs up to 24 KiB of stack. Its errors allocate nothing.
    ///
    /// # Safety
    ///
    /// `context` is the third argument of an `SA_SIGINFO` handler that is running on this thread. On Windows it is the
    /// `ContextRecord` of an exception that this thread is handling.
    pub unsafe fn context<'a>(&self, context: *const c_void, buffer: &'a mut [Frame]) -> Result<Stack<'a>> {
        Error::unless_supported()?;
        // SAFETY: passed on to the caller.
        let captured = unsafe { probe::sample_context(context, as_words(buffer)) };
        captured
            .map(|captured| Stack::new(buffer, captured))
            .ok_or_else(|| Error::new(ErrorKind::Busy, "too many samples are being taken at once; try again"))
    }

    /// Samples any thread of this process, by sending it the sampling signal and waiting for its answer.
    /// If the thread is waiting in a system call, that call can fail with `EINTR`. On Windows the thread is
    /// suspended instead: no call fails, and there is no timeout.
    ///
    /// It fails with [`ErrorKind::ThreadGone`], [`ErrorKind::SignalBlocked`] or [`ErrorKind::TimedOut`].
    pub fn thread<'a>(
        &self,
        thread: ThreadId,
        timeout: Duration,
        buffer: &'a mut [Frame],
    ) -> Result<Stack<'a>> {
        Error::unless_supported()?;
        crate::engine::claim_signal()?;
        let (tid, timeout_ns) =
            (thread.as_raw().try_into().unwrap_or(0), timeout.as_nanos().try_into().unwrap_or(u64::MAX));
        match probe::sample_thread(tid, timeout_ns, as_words(buffer)) {
            Ok(captured) => Ok(Stack::new(buffer, captured)),
            Err(RequestError::ThreadGone) => Err(Error::new(ErrorKind::ThreadGone, "the thread has ended")),
            Err(RequestError::SignalBlocked) => Err(Error::new(
                ErrorKind::SignalBlocked,
                "the thread blocks SIGURG, or SIGWINCH if the process has Go; unblock that on threads that are to be sampled",
            )),
            Err(RequestError::TimedOut) => Err(Error::new(
                ErrorKind::TimedOut,
                "the thread did not answer in time; try a longer timeout",
            )),
            Err(RequestError::Refused(error)) => Err(Error::refused("interrupt the thread", error)),
        }
    }
}
