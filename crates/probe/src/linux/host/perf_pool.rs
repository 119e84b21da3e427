//! The perf events of one process's threads.

use std::collections::HashMap;

use tickscope_wire::Counter;
use tickscope_wire::event::ThreadKey;

use super::super::sys;
use super::perf::{PerfEvent, PerfOpener};

pub struct PerfPool {
    pid: u32,
    /// The process has ids of its own, which are not the ones that we have to give the kernel.
    in_other_namespace: bool,
    /// With each thread's id in our namespace.
    threads: HashMap<ThreadKey, (u32, Option<PerfEvent>)>,
}

impl PerfPool {
    /// `own_pid` is what the process takes its id to be.
    pub fn new(pid: u32, own_pid: u32) -> Self {
        Self { pid, in_other_namespace: pid != own_pid, threads: HashMap::new() }
    }

    /// Takes note of a thread, and gives it an event if there is an opener. Returns what to count, the first time.
    pub fn add(
        &mut self,
        key: ThreadKey,
        opener: Option<&mut PerfOpener>,
        period_ns: u64,
    ) -> Option<Counter> {
        if self.threads.contains_key(&key) {
            return None;
        }
        let tid = if self.in_other_namespace { self.translate(key.tid).unwrap_or(0) } else { key.tid };
        // The id comes from memory that the process can write, and we must signal nobody else.
        let is_ours = || sys::thread_exists(self.pid, tid);
        let opened =
            opener.filter(|_| is_ours()).map(|opener| opener.open(tid, period_ns)).filter(|_| is_ours());
        let counter = match &opened {
            Some(Ok(_)) => Some(Counter::ThreadsWithPerf),
            Some(Err(error)) if error.raw_os_error() != Some(libc::ESRCH) && !self.is_exiting(tid) => {
                Some(Counter::ThreadsWithoutPerf)
            }
            _ => None,
        };
        self.threads.insert(key, (tid, opened.and_then(Result::ok)));
        counter
    }

    /// A thread's id in our namespace.
    pub fn outer_tid(&self, key: ThreadKey) -> Option<u32> {
        self.threads.get(&key).map(|&(tid, _)| tid)
    }

    /// Lets go of the threads that have ended, and returns them.
    pub fn sweep(&mut self) -> Vec<ThreadKey> {
        self.threads
            .extract_if(|_, (tid, _)| !sys::thread_exists(self.pid, *tid))
            .map(|(key, _)| key)
            .collect()
    }

    pub fn clear(&mut self) {
        self.threads.clear();
    }

    fn is_exiting(&self, tid: u32) -> bool {
        std::fs::read(format!("/proc/{}/task/{tid}/statm", self.pid))
            .is_ok_and(|sizes| sizes.starts_with(b"0 "))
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
