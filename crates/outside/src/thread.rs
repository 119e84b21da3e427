//! What the sampler keeps for each thread.

use std::ops::Range;

use tickscope_os::outside::{Sleep, StopTimer, Task};
use tickscope_os::{Activity, SchedulerTotals};
use tickscope_unwind::{Host, Processor, Registers};
use tickscope_wire::Wait;
use tickscope_wire::event::ThreadKey;

use crate::images::LockFunction;
use crate::memory::find_thread_pointer;
use crate::repairs::Repairs;
use crate::stalls::Stalls;
use crate::steal::Steal;
use crate::unread::UnreadSleep;

/// Waking from a sleep or a stop, and coming to the next stop, take less than this.
const WAKING_NS: u64 = 50_000;

pub fn place_of(registers: &Registers) -> [Option<u64>; 2] {
    [Host::PC, Host::SP].map(|number| registers.get(number))
}

/// What perf's records of switches last said.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheduling {
    Unknown,
    Running { since_ns: u64 },
    Preempted,
    Asleep { since_ns: u64 },
}

pub struct Thread {
    pub task: Task,
    pub key: ThreadKey,
    /// As the collector last heard it, and whether it may have changed since.
    pub name: Vec<u8>,
    pub is_renamed: bool,
    pub samples: u64,
    pub thread_pointer: u64,
    pub activity: Activity,
    pub scheduling: Scheduling,
    pub last_sleep: Option<LastSleep>,
    /// For each processor, the event whose samples count. A thread that began while we attached can have two.
    pub events: Vec<(usize, u64)>,
    /// It has been given perf events of its own.
    pub is_attached: bool,
    pub kernel: KernelTime,
    pub stalls: Stalls,
    pub steal: Steal,
    /// The weight of copies that were passed over, for its next stop to take.
    pub carried_ns: u64,
    pub traced: Option<Traced>,
    /// Where it last stopped at a signal, and when we noticed. Samples on the way out of a stop are read only at the next.
    pub last_stops: [Option<([Option<u64>; 2], u64)>; 2],
    /// No new attempt to stop it is made before this time.
    pub retry_ns: u64,
    pub wall: WallClock,
}

/// A sleep that began no later than `since_ns`.
#[derive(Clone, Copy)]
pub enum LastSleep {
    /// From perf's records.
    Ended { since_ns: u64, woke_ns: u64 },
    /// From a round.
    Seen { since_ns: u64, totals: SchedulerTotals },
}

/// For a user to whom perf shows only user mode: the time on a processor that gave no samples.
#[derive(Default)]
pub struct KernelTime {
    pub unsampled_ns: i64,
    /// What `/proc` had of its time in the kernel when we began, plus what has been written since.
    pub written_ns: u64,
}

#[derive(Default)]
pub struct Traced {
    pub timer: Option<StopTimer>,
    /// That of its last timer, whose signal can still be pending.
    pub mark: Option<(i32, i32)>,
    /// When its timer was started, and what the timer's next stop weighs.
    pub since_ns: u64,
    pub weight_ns: u64,
    /// The time in copies since its last stop. It grows if the thread has blocked the timer's signal.
    pub unanswered_ns: u64,
    /// Without perf: its totals when a round found it running, and its CPU clock as of its last sample.
    pub asked: Option<SchedulerTotals>,
    pub charged_cpu_ns: u64,
    pub repairs: Repairs,
}

#[derive(Default)]
pub struct WallClock {
    /// Its time has been accounted for up to here.
    pub seen_ns: u64,
    pub unread: UnreadSleep,
    /// The scheduler's total of its time in the run queue when we last looked, and what of that is in no sample yet.
    pub queued_total_ns: Option<u64>,
    pub queued_ns: u64,
    pub rest: Option<Rest>,
    /// The locks for which others have waited while it ran.
    pub held: Vec<Held>,
}

/// A sleep whose stack is in the thread's last sample.
pub struct Rest {
    /// Without perf, the thread has woken if these have changed.
    pub mark: Option<SchedulerTotals>,
    /// It has been asleep since this time at the latest.
    pub since_ns: u64,
    pub sleep: Option<Sleep>,
    pub lock_function: Option<LockFunction>,
    pub wait: Wait,
    /// The number of rounds in which its lock was looked at.
    pub rounds: u32,
    /// Its time up to here has been offered to the holder of its lock.
    pub blamed_until_ns: u64,
    /// What has not been written yet: its own time, and that of others who wait for each lock that it holds.
    pub wall_ns: u64,
    pub blame: Vec<(Wait, u64)>,
}

/// A stretch in which a thread that was awake held a lock.
pub struct Held {
    pub lock: Wait,
    pub times: Range<u64>,
    pub blame_ns: u64,
}

impl Thread {
    pub fn new(task: Task, serial: u32, time_ns: u64) -> Self {
        let key = ThreadKey { tid: task.tid, serial };
        Self {
            task,
            key,
            name: Vec::new(),
            is_renamed: true,
            samples: 0,
            thread_pointer: 0,
            activity: Activity::new(task.pid, task.tid, key),
            scheduling: Scheduling::Unknown,
            last_sleep: None,
            events: Vec::new(),
            is_attached: false,
            kernel: KernelTime::default(),
            stalls: Stalls::default(),
            steal: Steal::default(),
            carried_ns: 0,
            traced: None,
            last_stops: [None; 2],
            retry_ns: 0,
            wall: WallClock { seen_ns: time_ns, ..WallClock::default() },
        }
    }

    pub fn counts_samples_of(&mut self, cpu: usize, event: u64) -> bool {
        if let Some(&(_, first)) = self.events.iter().find(|known| known.0 == cpu) {
            return first == event;
        }
        self.events.push((cpu, event));
        true
    }

    /// For a thread that has just stopped: when it began the sleep that it woke from, if it has done nothing else since.
    pub fn asleep_since_ns(&mut self) -> Option<u64> {
        match (self.last_sleep?, self.scheduling) {
            (LastSleep::Ended { since_ns, woke_ns }, Scheduling::Asleep { since_ns: stopped_ns }) => {
                (stopped_ns < woke_ns + WAKING_NS).then_some(since_ns)
            }
            (LastSleep::Seen { since_ns, totals }, _) => {
                let now = self.activity.scheduler_totals()?;
                (now.timeslices == totals.timeslices + 1 && now.cpu_ns < totals.cpu_ns + WAKING_NS)
                    .then_some(since_ns)
            }
            _ => None,
        }
    }

    /// Whether a sample in the kernel fell on the way into one of its last stops or out of it. That time is our doing.
    pub fn is_echo_of_stop(&self, registers: &Registers, time_ns: u64) -> bool {
        self.last_stops.into_iter().flatten().any(|(place, noticed_ns)| {
            let has_just_woken = matches!(self.last_sleep, Some(LastSleep::Ended { since_ns, woke_ns })
                if since_ns < noticed_ns + WAKING_NS && time_ns < woke_ns + WAKING_NS);
            place == place_of(registers) && (time_ns <= noticed_ns || has_just_woken)
        })
    }

    /// Whether it has stopped at a signal between its last waking and this time.
    pub fn has_stopped_before(&self, time_ns: u64) -> bool {
        let woke_ns = if let Some(LastSleep::Ended { woke_ns, .. }) = self.last_sleep { woke_ns } else { 0 };
        self.last_stops.iter().flatten().any(|(_, noticed_ns)| (woke_ns..time_ns).contains(noticed_ns))
    }

    /// Zero if it cannot be found.
    pub fn find_thread_pointer(&mut self) -> u64 {
        if self.thread_pointer == 0 {
            self.thread_pointer = find_thread_pointer(self.task).unwrap_or(0);
        }
        self.thread_pointer
    }

    /// Its time in the run queue since the last call.
    pub fn take_queued_ns(&mut self) -> u64 {
        let Some(total_ns) = self.activity.queued_ns() else { return 0 };
        total_ns.saturating_sub(self.wall.queued_total_ns.replace(total_ns).unwrap_or(total_ns))
    }

    pub fn has_timer(&self) -> bool {
        self.traced.as_ref().is_some_and(|traced| traced.timer.is_some())
    }

    /// As of its last switch or kernel tick.
    pub fn cpu_ns(&mut self) -> Option<u64> {
        Some(self.activity.scheduler_totals()?.cpu_ns)
    }
}
