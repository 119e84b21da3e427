//! Telling from outside whether a thread is asleep and whether it has woken since, and asking it for a sample.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_wire::event::ThreadKey;

use super::super::sys;
use super::kept::Kept;

/// In the profiled process, descriptors are the program's to spend.
const MAX_KEPT_IN_TARGET: usize = 32;
const MAX_KEPT_OUTSIDE: usize = 512;

static KEPT: AtomicUsize = AtomicUsize::new(0);

pub struct Activity {
    pid: u32,
    tid: u32,
    is_own: bool,
    state: ProcFile,
    schedule: ProcFile,
}

/// It changes whenever the thread has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(u64, u64);

#[derive(Default)]
struct ProcFile(Option<Kept>);

impl ProcFile {
    fn read<'a>(
        &mut self,
        path: impl Fn() -> String,
        is_own: bool,
        buffer: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        let length = match &self.0 {
            Some(kept) => kept.unchecked().read_at(buffer, 0),
            None => {
                let file = File::open(path()).ok()?;
                let length = file.read_at(buffer, 0);
                let limit = if is_own { MAX_KEPT_IN_TARGET } else { MAX_KEPT_OUTSIDE };
                let has_room = KEPT.load(Relaxed) < limit;
                self.0 = has_room.then(|| Kept::new(file).ok()).flatten();
                KEPT.fetch_add(self.0.is_some().into(), Relaxed);
                length
            }
        };
        buffer.get(..length.ok()?)
    }
}

impl Drop for ProcFile {
    fn drop(&mut self) {
        KEPT.fetch_sub(self.0.is_some().into(), Relaxed);
    }
}

impl Activity {
    /// `tid` is in our namespace.
    pub fn new(pid: u32, tid: u32, _: ThreadKey) -> Self {
        Self {
            pid,
            tid,
            is_own: pid == sys::pid(),
            state: ProcFile::default(),
            schedule: ProcFile::default(),
        }
    }

    /// Asks for a sample, by a signal that carries `value`. Returns false if the thread is gone.
    pub fn interrupt(&mut self, signal: i32, value: u64) -> bool {
        sys::send_signal(self.pid, self.tid, signal, value) != Err(crate::Errno(libc::ESRCH))
    }

    pub fn blocks(&self, signal: i32) -> bool {
        sys::is_blocked_on(self.tid, signal)
    }

    /// Whether it is running or ready to run.
    pub fn is_awake(&mut self) -> Option<bool> {
        let mut buffer = [0; 64];
        let line = self.state.read(
            || format!("/proc/{}/task/{}/stat", self.pid, self.tid),
            self.is_own,
            &mut buffer,
        )?;
        // The state follows the name, which is in brackets and may hold any.
        Some(*line.get(line.iter().rposition(|&byte| byte == b')')? + 2)? == b'R')
    }

    /// Its CPU time as of the last tick or switch, and how often it has been given a processor.
    fn schedule(&mut self) -> Option<(u64, u64)> {
        let mut buffer = [0; 80];
        let line = self.schedule.read(
            || format!("/proc/{}/task/{}/schedstat", self.pid, self.tid),
            self.is_own,
            &mut buffer,
        )?;
        let mut numbers =
            std::str::from_utf8(line).ok()?.split_whitespace().map(|number| number.parse().ok());
        // A kernel that does not keep them shows zeros.
        Some((numbers.next()??, numbers.nth(1)??)).filter(|&(_, turns)| turns > 0)
    }

    pub fn turns(&mut self) -> Option<u64> {
        self.schedule().map(|(_, turns)| turns)
    }

    pub fn mark(&mut self) -> Option<Mark> {
        match self.is_own {
            true => super::thread_cpu_ns(self.tid).map(|cpu_ns| Mark(cpu_ns, 0)),
            false => self.schedule().map(|(cpu_ns, turns)| Mark(cpu_ns, turns)),
        }
    }
}
