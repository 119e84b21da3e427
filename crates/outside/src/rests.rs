//! Writing the time that threads spend asleep and in the run queue. A sleeper's one sample stands for its whole *rest*.

use tickscope_probe::sys;
use tickscope_wire::event::{Source, WallTime};
use tickscope_wire::{Wait, WaitState};

use crate::rounds::GATHERING_NS;
use crate::sampler::{Purpose, Sampler};
use crate::thread::{Rest, WallClock};

/// The end of a rest may turn out to have been spent in the run queue, so this much stays unwritten until then.
const HELD_BACK_NS: u64 = 10_000_000;

impl WallClock {
    pub fn rest_until(&mut self, time_ns: u64) {
        if let Some(rest) = &mut self.rest {
            rest.wall_ns += time_ns.saturating_sub(self.seen_ns);
            self.seen_ns = self.seen_ns.max(time_ns);
        }
    }
}

impl Sampler {
    pub fn write_wall_time(&mut self, tid: u32, event: WallTime) -> Option<()> {
        let address = if self.options.locks { event.wait.address } else { 0 };
        let event = WallTime { wait: Wait { address, ..event.wait }, ..event };
        self.open_lane(self.threads.get(&tid)?.task)?;
        let lane = self.parts(tid)?.1.lane.as_mut()?;
        lane.write(|writer, ring| event.write(writer, ring))
    }

    pub fn write_rest_if_over(&mut self, tid: u32, gathering_ns: u64) -> Option<()> {
        let is_due = self.threads.get(&tid)?.wall.rest.as_ref()?.wall_ns >= gathering_ns;
        if is_due { self.write_rest(tid, HELD_BACK_NS) } else { None }
    }

    /// Writes all of a rest so far but its last `kept_ns`.
    fn write_rest(&mut self, tid: u32, kept_ns: u64) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        let Rest { wait, wall_ns, blame, .. } = thread.wall.rest.as_mut()?;
        let (time_ns, amount_ns) =
            (thread.wall.seen_ns.saturating_sub(kept_ns), wall_ns.saturating_sub(kept_ns));
        let own = WallTime { thread: thread.key, time_ns, amount_ns, wait: *wait, running_since_ns: None };
        for (wait, amount_ns) in std::mem::take(blame) {
            self.write_wall_time(tid, WallTime { amount_ns, wait, ..own });
        }
        if amount_ns > 0 {
            self.write_wall_time(tid, own)?;
            self.threads.get_mut(&tid)?.wall.rest.as_mut()?.wall_ns -= amount_ns;
        }
        Some(())
    }

    /// The thread has run, or has ended.
    pub fn end_rest(&mut self, tid: u32) -> Option<()> {
        let (is_dump, period_ns, last_round_ns) =
            (self.options.purpose == Purpose::Dump, self.options.period_ns, self.last_round_ns);
        let thread = self.threads.get_mut(&tid)?;
        if thread.wall.rest.as_ref()?.mark.is_none() {
            thread.wall.rest_until(last_round_ns);
        }
        // Nothing tells of a waking, only of the turn on a processor that follows it.
        let queued_ns = if is_dump { 0 } else { thread.take_queued_ns() };
        thread.wall.queued_ns += queued_ns;
        let waking_ns = queued_ns.min(thread.wall.rest.as_ref()?.wall_ns);
        self.write_rest(tid, waking_ns);
        let thread = self.threads.get_mut(&tid)?;
        let lasted_ns = thread.wall.seen_ns.saturating_sub(thread.wall.rest.take()?.since_ns);
        self.pace.watched.insert(tid);
        if thread.wall.queued_ns >= period_ns {
            let (time_ns, amount_ns) = (thread.wall.seen_ns, std::mem::take(&mut thread.wall.queued_ns));
            let wait = Wait::of(WaitState::RunQueue);
            let event = WallTime { thread: thread.key, time_ns, amount_ns, wait, running_since_ns: None };
            self.write_wall_time(tid, event);
        }
        // The brief sleeps that come after a long one may be quite others than those before it.
        if lasted_ns >= GATHERING_NS {
            self.write_unread(tid, 1);
        }
        Some(())
    }

    /// Writes the time asleep that no sample has taken, with no stack, if it has come to `least_ns`.
    pub fn write_unread(&mut self, tid: u32, least_ns: u64) -> Option<()> {
        if self.options.purpose == Purpose::Dump {
            return None;
        }
        let thread = self.threads.get_mut(&tid)?;
        let (key, amount_ns, time_ns) = (thread.key, thread.wall.unread.take_all(least_ns)?, sys::now_ns());
        self.write(tid, time_ns, Source::Asleep, 0, None)?;
        let wait = Wait::of(WaitState::Other);
        self.write_wall_time(tid, WallTime { thread: key, time_ns, amount_ns, wait, running_since_ns: None })
    }

    /// Gives a thread's time in the run queue, once that makes a period, to the stack that it is running.
    pub fn note_queued(&mut self, tid: u32, time_ns: u64) -> Option<()> {
        let options = self.options;
        let thread =
            self.threads.get_mut(&tid).filter(|_| options.wall_clock && options.purpose != Purpose::Dump)?;
        thread.wall.queued_ns += thread.take_queued_ns();
        if thread.wall.queued_ns < options.period_ns {
            return None;
        }
        let (amount_ns, wait) = (std::mem::take(&mut thread.wall.queued_ns), Wait::of(WaitState::RunQueue));
        let event =
            WallTime { thread: thread.key, time_ns, amount_ns, wait, running_since_ns: Some(time_ns) };
        self.write_wall_time(tid, event)
    }

    /// Writes all that is known, with the time until now of those that sleep on.
    pub fn write_rests(&mut self, now_ns: u64) {
        for tid in Vec::from_iter(self.threads.keys().copied()) {
            if let Some(thread) = self.threads.get_mut(&tid)
                && let Some(Rest { mark, .. }) = thread.wall.rest
                && (mark.is_none() || mark == thread.activity.scheduler_totals())
            {
                thread.wall.rest_until(now_ns);
            }
            self.write_rest(tid, 0);
            self.write_held(tid, u64::MAX);
            self.write_unread(tid, 1);
        }
    }
}
