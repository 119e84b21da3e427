//! Telling whether a thread is asleep, and having the probe sample it.

use tickscope_probe::{MAX_SHARE, ThreadHandle, count, sample_for_session, sys};
use tickscope_wire::Counter;
use tickscope_wire::event::ThreadKey;

use super::clocks::thread_cpu_ns;
use super::thread_list::open_thread;
use super::waits::is_in_a_wait;
use crate::absent::SchedulerTotals;

/// A thread's name is read at samples 1, 2, 4 and so on, and then at this interval.
const NAME_EVERY: u32 = 256;

/// The interrupter's view of one thread.
#[derive(Default)]
pub struct Activity {
    thread: Option<ThreadHandle>,
    key: ThreadKey,
    /// The thread's CPU clock as it was last seen, and when that last moved.
    cpu_ns: Option<u64>,
    moved_at_ns: u64,
    /// The CPU clock that the last sample carried, and when that was taken.
    last_reading: Option<(u64, u64)>,
    samples: u32,
    last_cost_ns: u64,
    /// The thread is left alone until this time.
    rest_until: u64,
}

impl Activity {
    pub fn new(_pid: u32, _tid: u32, key: ThreadKey) -> Self {
        Self { thread: open_thread(key), key, ..Self::default() }
    }

    /// Whether the thread is running or ready to run, or failing that whether its clock has lately moved.
    pub fn is_awake(&mut self) -> Option<bool> {
        // A thread that has ended has to be tried, for the interrupter to learn of its end.
        let thread = self.thread.as_ref().filter(|thread| thread.is_alive())?;
        if let Some(is_waiting) = thread.is_waiting() {
            return Some(!is_waiting);
        }
        let cpu_ns = thread_cpu_ns(thread.handle());
        let now_ns = sys::now_ns();
        if cpu_ns != self.cpu_ns {
            self.cpu_ns = cpu_ns;
            self.moved_at_ns = now_ns;
        }
        Some(now_ns - self.moved_at_ns < 2 * sys::kernel_tick_ns())
    }

    pub fn timeslices(&mut self) -> Option<u64> {
        None
    }

    /// Suspending a sleeper moves its clock, so nothing shows that it has slept on.
    pub fn scheduler_totals(&mut self) -> Option<SchedulerTotals> {
        None
    }

    pub fn blocks_signal(&self, _signal: i32) -> bool {
        false
    }

    /// Takes a sample. Returns false if the thread is gone.
    pub fn interrupt(&mut self, _signal: i32, _value: u64) -> bool {
        let Some(thread) = &mut self.thread else { return false };
        if self.key.tid == sys::tid() || !thread.is_alive() {
            return false;
        }
        if sys::now_ns() < self.rest_until {
            count(Counter::SkippedThrottled, 1);
            return true;
        }
        self.samples = self.samples.wrapping_add(1);
        let is_name_due = self.samples.is_power_of_two() || self.samples.is_multiple_of(NAME_EVERY);
        let new_name = is_name_due.then(|| thread.name());
        let mut weight_ns = thread_cpu_ns(thread.handle()).unwrap_or(0);
        let was_waiting = thread.is_waiting() == Some(true);
        let began = sys::now_ns();
        // A clock that moves only at kernel ticks would give all the time to the samples just after them. No thread runs
        // faster than time.
        if let Some((last_ns, at_ns)) = self.last_reading {
            weight_ns = weight_ns.min(last_ns + (began - at_ns));
        }
        self.last_reading = Some((weight_ns, began));
        let is_asleep = |pc| was_waiting || is_in_a_wait(pc);
        let cost_ns = sample_for_session(thread, self.key, new_name, began, weight_ns, is_asleep);
        // The lesser of two costs rarely holds time spent preempted.
        self.rest_until = began + cost_ns.min(std::mem::replace(&mut self.last_cost_ns, cost_ns)) * MAX_SHARE;
        true
    }
}
