//! Telling from outside whether a thread is asleep and whether it has woken since, and asking it for a sample.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_probe::{Errno, sys};
use tickscope_wire::event::ThreadKey;

use super::clocks::thread_cpu_ns;
use super::descriptor::CheckedFile;

/// How many files of `/proc` stay open. Inside the profiled process, descriptors are the program's to spend.
const MAX_OPEN_INSIDE: usize = 32;
const MAX_OPEN_OUTSIDE: usize = 512;

static OPEN_FILES: AtomicUsize = AtomicUsize::new(0);

/// The interrupter's or the sampler's view of one thread.
pub struct Activity {
    pid: u32,
    tid: u32,
    /// The thread is in this process.
    is_own: bool,
    stat: ProcFile,
    schedstat: ProcFile,
}

/// The scheduler's totals for a thread, which change whenever the thread has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SchedulerTotals {
    /// From `schedstat`, this is as of the last kernel tick or context switch.
    pub cpu_ns: u64,
    /// How often the thread has been given a processor.
    pub timeslices: u64,
    /// Its time in the run queue, as of when it last left that.
    pub queued_ns: u64,
}

/// A file of `/proc` that is read again and again. It stays open if there is room.
#[derive(Default)]
struct ProcFile(Option<CheckedFile>);

impl ProcFile {
    fn read<'a>(
        &mut self,
        path: impl Fn() -> String,
        is_own: bool,
        buffer: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        // The program can close our descriptors, and open files of its own in their place.
        if is_own && self.0.take_if(|file| !file.is_still_ours()).is_some() {
            OPEN_FILES.fetch_sub(1, Relaxed);
        }
        let length = match &self.0 {
            Some(file) => file.unchecked().read_at(buffer, 0),
            None => {
                let file = File::open(path()).ok()?;
                let length = file.read_at(buffer, 0);
                let limit = if is_own { MAX_OPEN_INSIDE } else { MAX_OPEN_OUTSIDE };
                if OPEN_FILES.load(Relaxed) < limit
                    && let Ok(file) = CheckedFile::new(file)
                {
                    self.0 = Some(file);
                    OPEN_FILES.fetch_add(1, Relaxed);
                }
                length
            }
        };
        buffer.get(..length.ok()?)
    }
}

impl Drop for ProcFile {
    fn drop(&mut self) {
        if self.0.is_some() {
            OPEN_FILES.fetch_sub(1, Relaxed);
        }
    }
}

impl Activity {
    /// `tid` is in our namespace.
    pub fn new(pid: u32, tid: u32, _: ThreadKey) -> Self {
        Self {
            pid,
            tid,
            is_own: pid == sys::pid(),
            stat: ProcFile::default(),
            schedstat: ProcFile::default(),
        }
    }

    /// Asks for a sample, by a signal that carries `value`. Returns false if the thread is gone.
    pub fn interrupt(&mut self, signal: i32, value: u64) -> bool {
        sys::send_signal(self.pid, self.tid, signal, value) != Err(Errno(libc::ESRCH))
    }

    /// Whether the program has blocked the signal on this thread.
    pub fn blocks_signal(&self, signal: i32) -> bool {
        sys::is_blocked_on(self.tid, signal)
    }

    /// Whether the thread is running or ready to run.
    pub fn is_awake(&mut self) -> Option<bool> {
        Some(self.state()? == b'R')
    }

    /// The letter that `ps` shows.
    pub fn state(&mut self) -> Option<u8> {
        let mut buffer = [0; 64];
        let path = || format!("/proc/{}/task/{}/stat", self.pid, self.tid);
        let line = self.stat.read(path, self.is_own, &mut buffer)?;
        // The state follows the name, which is in brackets and may hold any.
        line.get(line.iter().rposition(|&byte| byte == b')')? + 2).copied()
    }

    fn read_schedstat(&mut self) -> Option<SchedulerTotals> {
        let mut buffer = [0; 80];
        let path = || format!("/proc/{}/task/{}/schedstat", self.pid, self.tid);
        let line = self.schedstat.read(path, self.is_own, &mut buffer)?;
        let mut fields = std::str::from_utf8(line).ok()?.split_whitespace();
        let cpu_ns = fields.next()?.parse().ok()?;
        let queued_ns = fields.next()?.parse().ok()?;
        let timeslices = fields.next()?.parse().ok()?;
        // A kernel that does not keep the totals shows zeros.
        (timeslices > 0).then_some(SchedulerTotals { cpu_ns, timeslices, queued_ns })
    }

    /// How often the thread has been given a processor.
    pub fn timeslices(&mut self) -> Option<u64> {
        Some(self.read_schedstat()?.timeslices)
    }

    /// How long the thread has waited for a processor in all.
    pub fn queued_ns(&mut self) -> Option<u64> {
        Some(self.read_schedstat()?.queued_ns)
    }

    /// For a thread of this process it has only the CPU time, which is exact and needs no descriptor.
    pub fn scheduler_totals(&mut self) -> Option<SchedulerTotals> {
        if self.is_own {
            Some(SchedulerTotals { cpu_ns: thread_cpu_ns(self.tid)?, timeslices: 0, queued_ns: 0 })
        } else {
            self.read_schedstat()
        }
    }
}
