//! Keeping a list of this process's threads for the interrupter.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::sync::Mutex;

use tickscope_probe::{ThreadHandle, attach_this_thread, new_threads, sys};
use tickscope_wire::event::ThreadKey;
use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, TH32CS_SNAPTHREAD, THREADENTRY32, Thread32First, Thread32Next,
};
use windows_sys::Win32::System::Threading::GetExitCodeThread;

use super::clocks;

/// When the last of the program's threads to end did so, and with what code.
static LAST_EXIT: Mutex<(u64, u32)> = Mutex::new((0, 0));

pub(super) fn last_exit_code() -> i32 {
    LAST_EXIT.lock().map_or(0, |last| last.1 as i32)
}

/// `None` if the thread is gone, or another has its id now.
pub(super) fn open_thread(key: ThreadKey) -> Option<ThreadHandle> {
    ThreadHandle::new(key.tid).ok().filter(|thread| thread.key() == key)
}

/// Returns whether the thread has ended, and if so notes its exit code.
fn note_end(thread: &ThreadHandle) -> bool {
    if thread.is_alive() {
        return false;
    }
    let mut code = 0;
    // SAFETY: the handle is open, and `code` is writable.
    let has_code = unsafe { GetExitCodeThread(thread.handle(), &mut code) } != 0;
    if has_code && let Ok(mut last) = LAST_EXIT.lock() {
        *last = (*last).max((clocks::end_time(thread.handle()), code));
    }
    true
}

/// Keeps each thread open, so that its id means the same until the thread is forgotten.
pub struct ThreadList {
    threads: HashMap<u32, (ThreadHandle, ThreadKey)>,
    /// Threads of the profiler's own.
    ignored: HashSet<u32>,
    needs_full_listing: bool,
}

impl ThreadList {
    /// # Safety
    ///
    /// This is the process's only thread list.
    pub unsafe fn new() -> Self {
        Self { threads: HashMap::new(), ignored: HashSet::new(), needs_full_listing: true }
    }

    fn add(&mut self, tid: u32) {
        if !self.threads.contains_key(&tid)
            && let Ok(thread) = ThreadHandle::new(tid)
        {
            let key = thread.key();
            self.threads.insert(tid, (thread, key));
        }
    }

    /// Keeps one of the profiler's own threads from being sampled.
    pub fn ignore(&mut self, tid: u32) {
        // There are no scans during a pause, and each request to the server has a thread.
        let has_ended = |tid: &u32| self.threads.get(tid).is_none_or(|(thread, _)| !thread.is_alive());
        for ended in Vec::from_iter(self.ignored.extract_if(has_ended)) {
            self.threads.remove(&ended);
        }
        self.add(tid);
        self.ignored.insert(tid);
    }

    pub fn add_this_thread(&mut self) -> io::Result<()> {
        self.add(sys::tid());
        attach_this_thread();
        Ok(())
    }

    /// Each thread, with a zero in place of the value that signals to it would carry.
    pub fn threads(&self) -> impl Iterator<Item = (ThreadKey, u64)> {
        self.threads.keys().filter_map(|&tid| self.thread(tid))
    }

    pub fn thread(&self, tid: u32) -> Option<(ThreadKey, u64)> {
        if self.ignored.contains(&tid) {
            return None;
        }
        self.threads.get(&tid).map(|&(_, key)| (key, 0))
    }

    /// Whether a scan is known to be needed.
    pub fn has_new_threads(&self) -> bool {
        new_threads::are_waiting()
    }

    /// Takes in the threads that have appeared, and forgets those that have ended.
    pub fn scan(&mut self) -> io::Result<()> {
        self.needs_full_listing |= new_threads::take(|tid| self.add(tid));
        if self.needs_full_listing {
            for tid in list_threads()? {
                self.add(tid);
            }
            self.needs_full_listing = false;
        }
        self.threads.retain(
            |tid, (thread, _)| if self.ignored.contains(tid) { thread.is_alive() } else { !note_end(thread) },
        );
        self.ignored.retain(|tid| self.threads.contains_key(tid));
        Ok(())
    }

    /// Whether the main thread has called `ExitThread`, and no other of the program's is left.
    pub fn only_ours_are_left(&self) -> bool {
        let is_ours = |tid: &u32| self.ignored.contains(tid);
        self.threads.iter().all(|(tid, (thread, _))| is_ours(tid) || note_end(thread))
            && list_threads().is_ok_and(|listed| listed.contains(&sys::tid()) && listed.iter().all(is_ours))
    }

    pub fn revive_silent_timers(&self) {}

    /// Closes the program's threads, which would otherwise linger after they have ended.
    pub fn disarm_all(&mut self) {
        self.threads.retain(|tid, _| self.ignored.contains(tid));
        self.needs_full_listing = true;
    }
}

fn list_threads() -> io::Result<Vec<u32>> {
    let mut entry = THREADENTRY32 { dwSize: size_of::<THREADENTRY32>() as u32, ..THREADENTRY32::default() };
    // SAFETY: the handle is new, and `entry` is writable and says how large it is.
    unsafe {
        let snapshot = match CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0) {
            INVALID_HANDLE_VALUE => return Err(io::Error::last_os_error()),
            handle => OwnedHandle::from_raw_handle(handle),
        };
        let mut listed = Vec::new();
        let mut has_entry = Thread32First(snapshot.as_raw_handle(), &mut entry);
        while has_entry != 0 {
            if entry.th32OwnerProcessID == sys::pid() {
                listed.push(entry.th32ThreadID);
            }
            has_entry = Thread32Next(snapshot.as_raw_handle(), &mut entry);
        }
        Ok(listed)
    }
}
