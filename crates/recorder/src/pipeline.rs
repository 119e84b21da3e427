//! The one path from updates to a recording.

use std::sync::{Arc, Mutex};

use tickscope_probe::sys;
use tickscope_wire::Counter;
use tickscope_wire::event::{Block, Free};

use crate::feed::Feed;
use crate::filter::{Filter, Verdict};
use crate::sync::lock;
use crate::timer::PeriodicTimer;
use crate::update::{ProcessId, Subscriber, Update};

/// Where a pipeline's recording goes.
pub trait Store {
    /// The feed has not had this update yet, so it still knows a block that the update frees.
    fn accept(&mut self, process: ProcessId, update: &Update<'_>);

    /// The ids of the blocks that have been allocated and not freed.
    fn live_blocks(&self, process: ProcessId) -> Vec<u64>;

    /// Called after each batch of updates.
    fn maintain(&mut self);
}

pub struct Pipeline<S> {
    pub filter: Filter,
    pub store: S,
    /// `None` if no recording can begin later. The threads that serve and push profiles share it.
    pub feed: Option<Arc<Mutex<Feed>>>,
    on_block_table_full: Option<Box<dyn FnOnce() + Send>>,
    tidy_timer: PeriodicTimer,
}

impl<S: Store> Pipeline<S> {
    pub fn new(filter: Filter, store: S, feed: Option<Arc<Mutex<Feed>>>) -> Self {
        Self { filter, store, feed, on_block_table_full: None, tidy_timer: PeriodicTimer::every_ms(100) }
    }

    /// Calls `warn` the first time that a process has no room for another live block, while the user can still act.
    pub fn on_block_table_full(&mut self, warn: impl FnOnce() + Send + 'static) {
        self.on_block_table_full = Some(Box::new(warn));
    }

    fn deliver(&mut self, process: ProcessId, update: &Update<'_>) {
        self.store.accept(process, update);
        if let Some(feed) = &self.feed {
            lock(feed).apply(process, update);
        }
    }
}

impl<S: Store> Subscriber for Pipeline<S> {
    fn accept(&mut self, process: ProcessId, update: &Update<'_>) {
        if let Update::StillLive(live, time_ns) = *update {
            let is_gone = |id: &u64| *id < Block::FIRST_UNLISTED && !live.contains(id);
            for id in self.store.live_blocks(process).into_iter().filter(is_gone) {
                self.deliver(process, &Update::Free(Free { id, time_ns, is_pool_chunk: false }));
            }
            return;
        }
        if let Update::Count(Counter::UnrecordedStoreFull, _) = update
            && let Some(warn) = self.on_block_table_full.take()
        {
            warn();
        }
        match self.filter.judge(update) {
            Verdict::Keep => self.deliver(process, update),
            Verdict::Replace(replacement) => self.deliver(process, &replacement),
            Verdict::Drop => {}
        }
    }

    fn maintain(&mut self, _cpu_ns: &dyn Fn() -> u64) {
        self.store.maintain();
        if let Some(feed) = &self.feed
            && self.tidy_timer.is_due()
        {
            lock(feed).tidy(sys::now_ns());
        }
    }
}
