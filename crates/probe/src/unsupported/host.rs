//! The collector's side, which is never started.

use std::io;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use tickscope_wire::event::ThreadKey;

pub use crate::absent::host::*;

fn unsupported<T>() -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn prepare_once() {}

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

pub(crate) fn is_alive(_: ThreadKey) -> bool {
    false
}

pub fn wait<'a, T>(_: &Condvar, _: &'a Mutex<T>, guard: MutexGuard<'a, T>, _: Duration) -> MutexGuard<'a, T> {
    guard
}

pub struct Helper {
    pub tid: u32,
}

impl Helper {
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

    pub fn blocks(&self, _signal: i32) -> bool {
        false
    }

    pub fn is_awake(&mut self) -> Option<bool> {
        None
    }

    pub fn turns(&mut self) -> Option<u64> {
        None
    }

    pub fn mark(&mut self) -> Option<Mark> {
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

    pub fn has_news(&self) -> bool {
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
