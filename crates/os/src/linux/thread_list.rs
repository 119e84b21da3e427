//! Finding and arming the threads of this process. The library hooks nothing, and so has to look for them.
//!
//! Nothing here opens a file while the threads stay the same. A program that closes all descriptors just as we have one open
//! would lose the file that it next gets under that number.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::collections::{HashMap, HashSet};
use std::io;

use tickscope_probe::{Thread, count, sys};
use tickscope_wire::Counter;
use tickscope_wire::event::ThreadKey;

/// Holds a record for each thread that it has seen, for as long as that thread lives: the thread
/// may have the record's signal stack even after sampling has stopped.
pub struct ThreadList {
    threads: HashMap<u32, ListedThread>,
    /// Threads of the profiler's own.
    ignored: HashSet<u32>,
}

struct ListedThread {
    record: &'static Thread,
    armed: bool,
}

impl ListedThread {
    fn disarm(&mut self) {
        self.record.disarm();
        self.armed = false;
    }
}

impl ThreadList {
    /// # Safety
    ///
    /// This is the process's only thread list. A forked child makes its own, and never uses its parent's
    /// thread list or sinks, nor drops them.
    pub unsafe fn new() -> Self {
        // A thread that forked is still attached to its record.
        let mut threads = HashMap::new();
        if let Some(record) = Thread::survivor_of_fork() {
            threads.insert(sys::pid(), ListedThread { record, armed: false });
        }
        Self { threads, ignored: HashSet::new() }
    }

    /// Keeps one of the profiler's own threads from being sampled.
    pub fn ignore(&mut self, tid: u32) {
        // There are no scans during a pause, and each request to the server has a thread.
        self.ignored.retain(|&earlier| sys::thread_exists(sys::pid(), earlier));
        self.ignored.insert(tid);
        // A scan may have found it first.
        if let Some(thread) = self.threads.get_mut(&tid)
            && thread.armed
        {
            thread.disarm();
        }
    }

    /// Starts a thread's timer, unless it is running. A refusal is counted, once.
    fn arm(&mut self, tid: u32) -> io::Result<()> {
        if self.ignored.contains(&tid) {
            return Ok(());
        }
        let thread = match self.threads.entry(tid) {
            Occupied(place) => place.into_mut(),
            Vacant(place) => {
                let record = Thread::reserve()?;
                // SAFETY: the record is new, and this thread list, the only one, had none for the thread.
                unsafe { record.assign(tid) };
                place.insert(ListedThread { record, armed: false })
            }
        };
        if std::mem::replace(&mut thread.armed, true) {
            return Ok(());
        }
        match thread.record.arm(false) {
            Err(error) if sys::thread_exists(sys::pid(), tid) => {
                count(Counter::ThreadsWithoutTimer, 1);
                Err(error.into())
            }
            _ => Ok(()),
        }
    }

    /// Arms and attaches the calling thread at once.
    pub fn add_this_thread(&mut self) -> io::Result<()> {
        let tid = sys::tid();
        self.arm(tid)?;
        if let Some(thread) = self.threads.get(&tid) {
            thread.record.attach_early();
        }
        Ok(())
    }

    /// Each thread, with what the interrupter's signals to it have to carry.
    pub fn threads(&self) -> impl Iterator<Item = (ThreadKey, u64)> {
        self.threads.keys().filter_map(|&tid| self.thread(tid))
    }

    pub fn thread(&self, tid: u32) -> Option<(ThreadKey, u64)> {
        if self.ignored.contains(&tid) {
            return None;
        }
        let record = self.threads.get(&tid)?.record;
        Some((record.key(), record.signal_value()))
    }

    /// Whether a scan is known to be needed. Nothing here tells of a new thread.
    pub fn has_new_threads(&self) -> bool {
        false
    }

    /// Arms the threads that have appeared, and forgets those that have ended.
    pub fn scan(&mut self) -> io::Result<()> {
        let pid = sys::pid();
        self.ignored.retain(|&tid| sys::thread_exists(pid, tid));
        for (_, thread) in self.threads.extract_if(|&tid, _| !sys::thread_exists(pid, tid)) {
            // SAFETY: the record is ours, and its thread is gone.
            unsafe { thread.record.release() };
        }
        let mut known: HashSet<u32> = self.threads.keys().chain(&self.ignored).copied().collect();
        if sys::thread_count() != Some(known.len()) {
            known.extend(list_threads()?);
        }
        for tid in known {
            let _ = self.arm(tid);
        }
        Ok(())
    }

    /// Whether the main thread has called `pthread_exit`, and no other of the program's is left.
    pub fn only_ours_are_left(&self) -> bool {
        let pid = sys::pid();
        // A main thread that has exited has no working folder. Asking that first spares opening its status file.
        std::fs::read_link("/proc/self/cwd").is_err()
            && sys::has_exited(pid)
            && list_threads().is_ok_and(|listed| {
                // The listing can skip a live thread, and the count cannot.
                listed.iter().all(|tid| *tid == pid || self.ignored.contains(tid))
                    && sys::thread_count() == Some(listed.len())
            })
    }

    pub fn revive_silent_timers(&self) {
        for thread in self.threads.values() {
            thread.record.restart_if_silent();
        }
    }

    pub fn disarm_all(&mut self) {
        for thread in self.threads.values_mut() {
            thread.disarm();
        }
    }
}

fn list_threads() -> io::Result<HashSet<u32>> {
    let entries = std::fs::read_dir("/proc/self/task")
        .map_err(|error| io::Error::new(error.kind(), format!("/proc/self/task: {error}")))?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignored_threads_that_have_ended_are_forgotten_without_a_scan() {
        let mut thread_list = ThreadList { threads: HashMap::new(), ignored: HashSet::new() };
        let ended = std::thread::scope(|scope| {
            let ignore_itself = || {
                thread_list.ignore(sys::tid());
                sys::tid()
            };
            scope.spawn(ignore_itself).join().unwrap()
        });
        while sys::thread_exists(sys::pid(), ended) {
            std::thread::yield_now();
        }
        thread_list.ignore(sys::tid());
        assert_eq!(thread_list.ignored, HashSet::from([sys::tid()]));
    }

    /// qemu-user, which runs the other processor's tests, has no seccomp.
    #[cfg(target_arch = "x86_64")]
    #[test]
    fn a_thread_does_not_count_as_ended_because_a_sandbox_refuses_to_say() {
        let step = |code: u32, jf: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut filter = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_tgkill as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let in_sandbox = std::thread::spawn(move || {
            let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            // SAFETY: the filter is given with its length, and holds for this thread alone.
            unsafe {
                assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
                assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
            }
            [sys::tid(), 0].map(|tid| sys::thread_exists(sys::pid(), tid))
        });
        assert_eq!(in_sandbox.join().unwrap(), [true, false]);
    }
}
