//! Telling whether a thread is asleep, and having the probe sample it.

use tickscope_probe::{SessionState, ThreadHandle, sample_for_session, sys};
use tickscope_wire::event::ThreadKey;

use crate::absent::Mark;

/// The interrupter's view of one thread.
pub struct Activity {
    thread: Option<ThreadHandle>,
    key: ThreadKey,
    /// The thread's CPU clock as it was last seen, and when that last moved.
    cpu_ns: Option<u64>,
    moved_at_ns: u64,
    state: SessionState,
}

impl Activity {
    pub fn new(_pid: u32, _tid: u32, key: ThreadKey) -> Self {
        Self {
            thread: ThreadHandle::with_key(key),
            key,
            cpu_ns: None,
            moved_at_ns: 0,
            state: SessionState::default(),
        }
    }

    /// Whether the thread is running or ready to run, or failing that whether its clock has lately moved.
    pub fn is_awake(&mut self) -> Option<bool> {
        // A thread that has ended has to be tried, for the interrupter to learn of its end.
        let thread = self.thread.as_ref().filter(|thread| thread.is_alive())?;
        if let Some(is_waiting) = thread.is_waiting() {
            return Some(!is_waiting);
        }
        let cpu_ns = thread.cpu_ns();
        let now_ns = sys::now_ns();
        if cpu_ns != self.cpu_ns {
            self.cpu_ns = cpu_ns;
            self.moved_at_ns = now_ns;
        }
        Some(now_ns - self.moved_at_ns < 2 * sys::kernel_tick_ns())
    }

    pub fn turns(&mut self) -> Option<u64> {
        None
    }

    /// Suspending a sleeper moves its clock, so nothing shows that it has slept on.
    pub fn mark(&mut self) -> Option<Mark> {
        None
    }

    pub fn blocks(&self, _signal: i32) -> bool {
        false
    }

    /// Takes a sample. Returns false if the thread is gone.
    pub fn interrupt(&mut self, _signal: i32, _value: u64) -> bool {
        self.thread.as_mut().is_some_and(|thread| sample_for_session(thread, self.key, &mut self.state))
    }
}
