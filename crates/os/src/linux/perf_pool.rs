//! Deciding which of a process's threads have a perf event, and keeping those events.

use std::collections::{HashMap, VecDeque};

use tickscope_probe::sys;
use tickscope_wire::Counter;
use tickscope_wire::event::{ThreadKey, TimerChoice};

use super::perf_opener::{PerfEvent, PerfOpener};

/// A thread gets an event this long after we hear of it. An event would cost a brief thread more than it gave.
const OPEN_DELAY_NS: u64 = 2_500_000;

pub struct PerfPool {
    pid: u32,
    signal: i32,
    /// The process has ids of its own, which are not the ones that we have to give the kernel.
    in_other_namespace: bool,
    threads: HashMap<ThreadKey, PooledThread>,
    /// The threads that are to get an event, each with the time at which it is due.
    waiting: VecDeque<(u64, ThreadKey)>,
}

#[derive(Default)]
struct PooledThread {
    /// The thread's id in our namespace.
    tid: u32,
    event: Option<PerfEvent>,
    /// False while the thread is only known to allocate.
    is_timed: bool,
    /// The thread's latest report of whether it switches too often for an event.
    choice: Option<TimerChoice>,
    /// The thread has been counted as one that was given or refused an event.
    is_counted: bool,
}

impl PerfPool {
    /// `own_pid` is what the process takes its id to be.
    pub fn new(pid: u32, own_pid: u32, signal: i32) -> Self {
        let in_other_namespace = pid != own_pid;
        Self { pid, signal, in_other_namespace, threads: HashMap::new(), waiting: VecDeque::new() }
    }

    fn thread(&mut self, key: ThreadKey) -> &mut PooledThread {
        self.threads.entry(key).or_insert_with(|| {
            let tid =
                if self.in_other_namespace { outer_tid(self.pid, key.tid).unwrap_or(0) } else { key.tid };
            PooledThread { tid, ..PooledThread::default() }
        })
    }

    /// Takes note of a thread, and returns its id in our namespace.
    pub fn add(&mut self, key: ThreadKey, wants_timer: bool) -> u32 {
        let thread = self.thread(key);
        let tid = thread.tid;
        if wants_timer && !std::mem::replace(&mut thread.is_timed, true) {
            self.waiting.push_back((sys::now_ns() + OPEN_DELAY_NS, key));
        }
        tid
    }

    /// Takes note of a thread for [`Self::sweep`]. If it is new, its key has its id in our namespace.
    pub fn add_by_outer_id(&mut self, key: ThreadKey) {
        self.threads.entry(key).or_insert(PooledThread { tid: key.tid, ..PooledThread::default() });
    }

    /// Ends a thread's event, or has it given one again.
    pub fn choose(&mut self, choice: TimerChoice, mut count: impl FnMut(Counter)) {
        let thread = self.thread(choice.thread);
        match thread.choice {
            // A thread's events can come through different lanes, and so out of order.
            Some(last) if last.time_ns > choice.time_ns => return,
            Some(_) => {}
            None => count(Counter::ThreadsSwitchingOften),
        }
        thread.choice = Some(choice);
        if choice.wants_perf {
            self.waiting.push_front((0, choice.thread));
        } else {
            thread.event = None;
        }
    }

    /// Gives events to the threads that are due one, if there is an opener, and says how each went.
    pub fn open_due(
        &mut self,
        opener: Option<&mut PerfOpener>,
        period_ns: u64,
        mut count: impl FnMut(Counter),
    ) {
        let Some(opener) = opener else { return self.waiting.clear() };
        while let Some(&(due_ns, key)) = self.waiting.front()
            && due_ns <= sys::now_ns()
        {
            self.waiting.pop_front();
            let Some(thread) = self.threads.get_mut(&key) else { continue };
            let tid = thread.tid;
            // The id comes from memory that the process can write, and we must signal nobody else.
            let is_ours = || sys::thread_exists(self.pid, tid);
            if thread.event.is_some() || thread.choice.is_some_and(|choice| !choice.wants_perf) || !is_ours()
            {
                continue;
            }
            let counter = match opener.open(tid, period_ns, self.signal) {
                _ if !is_ours() => continue,
                Ok(event) => {
                    thread.event = Some(event);
                    Counter::ThreadsWithPerf
                }
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) || is_exiting(self.pid, tid) => {
                    continue;
                }
                Err(_) => Counter::ThreadsWithoutPerf,
            };
            if !std::mem::replace(&mut thread.is_counted, true) {
                count(counter);
            }
        }
    }

    /// Forgets the threads that have ended, and returns them.
    pub fn sweep(&mut self) -> Vec<ThreadKey> {
        let ended = self.threads.extract_if(|_, thread| !sys::thread_exists(self.pid, thread.tid));
        ended.map(|(key, _)| key).collect()
    }

    pub fn clear(&mut self) {
        self.threads.clear();
    }
}

/// Finds our id for the thread that a process in another namespace knows as `inner_tid`.
fn outer_tid(pid: u32, inner_tid: u32) -> Option<u32> {
    let id_if_matching = |task: std::fs::DirEntry| {
        let status = std::fs::read(task.path().join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        // The line has the thread's id in each namespace, from ours inwards.
        let mut ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?.split_whitespace();
        if ids.clone().next_back()?.parse() != Ok(inner_tid) {
            return None;
        }
        ids.next()?.parse().ok()
    };
    std::fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten().find_map(id_if_matching)
}

/// A thread that is exiting has no memory left.
fn is_exiting(pid: u32, tid: u32) -> bool {
    std::fs::read(format!("/proc/{pid}/task/{tid}/statm")).is_ok_and(|sizes| sizes.starts_with(b"0 "))
}
