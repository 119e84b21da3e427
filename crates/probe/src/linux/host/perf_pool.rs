//! The perf events of one process's threads.

use std::collections::{HashMap, HashSet, VecDeque};

use tickscope_wire::Counter;
use tickscope_wire::event::ThreadKey;

use super::super::sys;
use super::perf::{PerfEvent, PerfOpener};

/// A thread has to live this long after we hear of it. An event would cost a brief one more than it gave.
const PROBATION_NS: u64 = 2_500_000;

pub struct PerfPool {
    pid: u32,
    /// The process has ids of its own, which are not the ones that we have to give the kernel.
    in_other_namespace: bool,
    /// With each thread's id in our namespace.
    threads: HashMap<ThreadKey, (u32, Option<PerfEvent>)>,
    /// Those of them that are only known to allocate.
    untimed: HashSet<ThreadKey>,
    /// Each with the time at which it is due an event.
    waiting: VecDeque<(u64, ThreadKey)>,
}

impl PerfPool {
    /// `own_pid` is what the process takes its id to be.
    pub fn new(pid: u32, own_pid: u32) -> Self {
        Self {
            pid,
            in_other_namespace: pid != own_pid,
            threads: HashMap::new(),
            untimed: HashSet::new(),
            waiting: VecDeque::new(),
        }
    }

    /// Takes note of a thread, and returns its id in our namespace.
    pub fn add(&mut self, key: ThreadKey, wants_timer: bool) -> u32 {
        let known = self.threads.get(&key).map(|&(tid, _)| tid);
        let tid = known.unwrap_or_else(|| {
            if self.in_other_namespace { self.translate(key.tid).unwrap_or(0) } else { key.tid }
        });
        if known.is_none() {
            self.threads.insert(key, (tid, None));
            self.untimed.insert(key);
        }
        if wants_timer && self.untimed.remove(&key) {
            self.waiting.push_back((sys::now_ns() + PROBATION_NS, key));
        }
        tid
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
            let Some((tid, event)) = self.threads.get_mut(&key) else { continue };
            // The id comes from memory that the process can write, and we must signal nobody else.
            let is_ours = || sys::thread_exists(self.pid, *tid);
            match is_ours().then(|| opener.open(*tid, period_ns)).filter(|_| is_ours()) {
                Some(Ok(opened)) => {
                    *event = Some(opened);
                    count(Counter::ThreadsWithPerf);
                }
                Some(Err(error))
                    if error.raw_os_error() != Some(libc::ESRCH) && !is_exiting(self.pid, *tid) =>
                {
                    count(Counter::ThreadsWithoutPerf);
                }
                _ => {}
            }
        }
    }

    /// Lets go of the threads that have ended, and returns them.
    pub fn sweep(&mut self) -> Vec<ThreadKey> {
        self.threads
            .extract_if(|_, (tid, _)| !sys::thread_exists(self.pid, *tid))
            .map(|(key, _)| key)
            .inspect(|key| _ = self.untimed.remove(key))
            .collect()
    }

    pub fn clear(&mut self) {
        self.threads.clear();
        self.untimed.clear();
    }

    fn translate(&self, inner_tid: u32) -> Option<u32> {
        std::fs::read_dir(format!("/proc/{}/task", self.pid)).ok()?.find_map(|task| {
            let status = std::fs::read(task.ok()?.path().join("status")).ok()?;
            let status = String::from_utf8_lossy(&status);
            let mut ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?.split_whitespace();
            (ids.clone().next_back()?.parse() == Ok(inner_tid)).then(|| ids.next()?.parse().ok())?
        })
    }
}

fn is_exiting(pid: u32, tid: u32) -> bool {
    std::fs::read(format!("/proc/{pid}/task/{tid}/statm")).is_ok_and(|sizes| sizes.starts_with(b"0 "))
}
