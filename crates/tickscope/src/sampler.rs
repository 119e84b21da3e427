//! A [`Sampler`] takes one sample on demand, without a session.

use std::ffi::c_void;
use std::time::Duration;

use tickscope_probe::{self as probe, Captured, RequestError};
use tickscope_wire::event::{self, WalkEnd};

use crate::error::{Error, ErrorKind, Result};
use crate::ids::{IsolateId, ThreadId};
use crate::runtime::interpreter::Function;
use crate::runtime::state::State;
use crate::time::Timestamp;

/// A frame of a sample on demand: an address, or an interpreter's function and line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Frame(u64);

impl Frame {
    pub(crate) fn raw(self) -> event::Frame {
        event::Frame(self.0)
    }

    /// Returns an address in the instruction that was running or calling, or `None` for an interpreter's frame.
    pub fn address(self) -> Option<u64> {
        self.interpreted().is_none().then(|| self.raw().address())
    }

    /// Returns the function and line, if the frame is an interpreter's.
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

    /// Returns the frames, leaf first.
    pub fn frames(&self) -> &'a [Frame] {
        self.frames
    }

    /// Returns whether the stack reaches the thread's first frame.
    pub fn is_whole(&self) -> bool {
        self.captured.end == WalkEnd::Root
    }

    /// Returns whether the stack was cut short because the buffer was full.
    pub fn is_truncated(&self) -> bool {
        self.captured.end == WalkEnd::Depth
    }

    /// Returns the time when the sample was taken.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_nanos(self.captured.time_ns)
    }

    /// Returns the isolate that the thread was in.
    pub fn isolate(&self) -> Option<IsolateId> {
        IsolateId::from_raw(self.captured.tags.isolate)
    }

    /// Returns the state that the thread was in.
    pub fn state(&self) -> State {
        State::from_raw(self.captured.tags.state)
    }
}

/// Takes samples on demand, straight into the caller's buffer. A sampler needs no session, and disturbs none.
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
    // SAFETY: a `Frame` is a transparent `u64`, and any value is valid.
    unsafe { std::slice::from_raw_parts_mut(frames.as_mut_ptr().cast(), frames.len()) }
}

impl Sampler {
    /// Prepares the process for sampling. Make the first call outside any signal handler; later calls cost next to
    /// nothing.
    pub fn new() -> Self {
        crate::engine::prepare();
        Self(())
    }

    /// Samples the calling thread from the caller up, leaving out the first `skip` machine frames.
    /// Inlined calls and an interpreter's frames do not count toward `skip`.
    ///
    /// A signal handler may call this. The call needs up to 24 KiB of stack.
    #[inline(never)]
    pub fn this_thread<'a>(&self, skip: usize, buffer: &'a mut [Frame]) -> Stack<'a> {
        let captured = if probe::IS_SUPPORTED {
            probe::sample_here(skip.saturating_add(1), as_words(buffer))
        } else {
            Captured { end: WalkEnd::NoUnwindInfo, ..Captured::default() }
        };
        Stack::new(buffer, captured)
    }

    /// Samples the code that a signal or an exception interrupted. On Linux the walk runs on a stack of its own, so the
    /// handler's stack can be small, and the call fails with [`ErrorKind::Busy`] if more than 32 such samples are being
    /// taken at once. On Windows the call needs up to 24 KiB of stack. Its errors allocate nothing.
    ///
    /// # Safety
    ///
    /// `context` is the third argument of an `SA_SIGINFO` handler that is running on this thread. On Windows it is the
    /// `ContextRecord` of an exception that this thread is handling.
    pub unsafe fn context<'a>(&self, context: *const c_void, buffer: &'a mut [Frame]) -> Result<Stack<'a>> {
        Error::unless_supported()?;
        // SAFETY: the caller promises that `context` belongs to a handler that is running on this thread.
        let captured = unsafe { probe::sample_context(context, as_words(buffer)) };
        captured
            .map(|captured| Stack::new(buffer, captured))
            .ok_or_else(|| Error::new(ErrorKind::Busy, "too many samples are being taken at once; try again"))
    }

    /// Samples any thread of this process, by sending it the sampling signal and waiting for its answer.
    /// If the thread is waiting in a system call, that call can fail with `EINTR`. On Windows the thread is
    /// suspended instead: no call fails, and there is no timeout.
    ///
    /// The call can fail with [`ErrorKind::ThreadGone`], [`ErrorKind::SignalBlocked`] or [`ErrorKind::TimedOut`].
    pub fn thread<'a>(
        &self,
        thread: ThreadId,
        timeout: Duration,
        buffer: &'a mut [Frame],
    ) -> Result<Stack<'a>> {
        Error::unless_supported()?;
        crate::engine::claim_signal()?;
        let tid = thread.as_raw().try_into().unwrap_or(0);
        let timeout_ns = timeout.as_nanos().try_into().unwrap_or(u64::MAX);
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
