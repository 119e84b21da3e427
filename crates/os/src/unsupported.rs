//! A platform that has no port. Everything compiles, and no session can be started.

use std::io;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use tickscope_wire::Counter;
use tickscope_wire::event::{ThreadKey, TimerChoice};

pub use crate::absent::*;

fn unsupported<T>() -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn prepare_once() {}

pub fn claim_signal() -> io::Result<()> {
    Ok(())
}

pub fn others_were_killed() -> bool {
    false
}

pub fn at_exit(_: extern "C" fn()) {}

pub fn exit_for_the_program() -> io::Result<()> {
    unsupported()
}

pub fn process_cpu_ns(_pid: u32) -> Option<u64> {
    None
}

pub fn own_cpu_ns() -> Option<u64> {
    None
}

pub fn wait<'a, T>(_: &Condvar, _: &'a Mutex<T>, guard: MutexGuard<'a, T>, _: Duration) -> MutexGuard<'a, T> {
    guard
}

pub struct ProfilerThread {
    pub tid: u32,
}

impl ProfilerThread {
    pub fn start(_: fn()) -> io::Result<Self> {
        unsupported()
    }

    pub fn join(self) {}
}

pub struct Activity;

impl Activity {
    pub fn new(_pid: u32, _tid: u32, _: ThreadKey) -> Self {
        Self
    }

    pub fn interrupt(&mut self, _signal: i32, _value: u64) -> bool {
        false
    }

    pub fn blocks_signal(&self, _signal: i32) -> bool {
        false
    }

    pub fn is_awake(&mut self) -> Option<bool> {
        None
    }

    pub fn timeslices(&mut self) -> Option<u64> {
        None
    }

    pub fn scheduler_totals(&mut self) -> Option<SchedulerTotals> {
        None
    }
}

pub struct ThreadList;

impl ThreadList {
    /// # Safety
    ///
    /// It has no requirements here.
    pub unsafe fn new() -> Self {
        Self
    }

    pub fn ignore(&mut self, _tid: u32) {}

    pub fn add_this_thread(&mut self) -> io::Result<()> {
        unsupported()
    }

    pub fn threads(&self) -> impl Iterator<Item = (ThreadKey, u64)> {
        std::iter::empty()
    }

    pub fn thread(&self, _tid: u32) -> Option<(ThreadKey, u64)> {
        None
    }

    pub fn has_new_threads(&self) -> bool {
        false
    }

    pub fn scan(&mut self) -> io::Result<()> {
        unsupported()
    }

    pub fn only_ours_are_left(&self) -> bool {
        false
    }

    pub fn revive_silent_timers(&self) {}

    pub fn disarm_all(&mut self) {}
}

pub struct PerfPool;

impl PerfPool {
    pub fn new(_pid: u32, _own_pid: u32, _signal: i32) -> Self {
        Self
    }

    pub fn add(&mut self, key: ThreadKey, _wants_timer: bool) -> u32 {
        key.tid
    }

    pub fn add_by_outer_id(&mut self, _: ThreadKey) {}

    pub fn choose(&mut self, _: TimerChoice, _: impl FnMut(Counter)) {}

    pub fn open_due(&mut self, _: Option<&mut PerfOpener>, _period_ns: u64, _: impl FnMut(Counter)) {}

    pub fn sweep(&mut self) -> Vec<ThreadKey> {
        Vec::new()
    }

    pub fn clear(&mut self) {}
}
