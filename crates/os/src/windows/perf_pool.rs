//! The stand-in for a pool of perf events. With no events to open, it only tracks which threads there are.

use std::collections::HashSet;

use tickscope_wire::Counter;
use tickscope_wire::event::{ThreadKey, TimerChoice};

use super::thread_list::open_thread;
use crate::absent::PerfOpener;

pub struct PerfPool(HashSet<ThreadKey>);

impl PerfPool {
    pub fn new(_pid: u32, _own_pid: u32, _signal: i32) -> Self {
        Self(HashSet::new())
    }

    pub fn add(&mut self, key: ThreadKey, _wants_timer: bool) -> u32 {
        self.0.insert(key);
        key.tid
    }

    pub fn add_by_outer_id(&mut self, key: ThreadKey) {
        self.0.insert(key);
    }

    pub fn choose(&mut self, _: TimerChoice, _: impl FnMut(Counter)) {}

    pub fn open_due(&mut self, _: Option<&mut PerfOpener>, _period_ns: u64, _: impl FnMut(Counter)) {}

    pub fn sweep(&mut self) -> Vec<ThreadKey> {
        let is_alive = |key| open_thread(key).is_some_and(|thread| thread.is_alive());
        self.0.extract_if(|&key| !is_alive(key)).collect()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
