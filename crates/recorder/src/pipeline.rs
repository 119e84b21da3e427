//! The one path from updates to a recording.

use std::sync::{Arc, Mutex};

use tickscope_probe::sys;
use tickscope_wire::Counter;

use crate::feed::Feed;
use crate::filter::{Filter, Verdict};
use crate::sync::lock;
use crate::timer::PeriodicTimer;
use crate::update::{ProcessId, Subscriber, Update};

/// Where a pipeline's recording goes.
pub trait Store {
    /// `feed` has not had this update yet, so it still knows a block that the update frees.
    fn accept(&mut self, process: ProcessId, update: &Update<'_>, feed: &Feed);

    /// Called after each batch of updates.
    fn maintain(&mut self);
}

pub struct Pipeline<S> {
    pub filter: Filter,
    pub store: S,
    /// The threads that serve and push profiles share it.
    pub feed: Arc<Mutex<Feed>>,
    on_block_table_full: Option<Box<dyn FnOnce() + Send>>,
    tidy_timer: PeriodicTimer,
}

impl<S: Store> Pipeline<S> {
    pub fn new(filter: Filter, store: S, feed: Feed) -> Self {
        let feed = Arc::new(Mutex::new(feed));
        Self { filter, store, feed, on_block_table_full: None, tidy_timer: PeriodicTimer::every_ms(100) }
    }

    /// Calls `warn` the first time that a process has no room for another live block, while the user can still act.
    pub fn on_block_table_full(mut self, warn: impl FnOnce() + Send + 'static) -> Self {
        self.on_block_table_full = Some(Box::new(warn));
        self
    }

    fn deliver(&mut self, process: ProcessId, update: &Update<'_>) {
        if let Update::Count(Counter::UnrecordedStoreFull, _) = update
            && let Some(warn) = self.on_block_table_full.take()
        {
            warn();
        }
        let mut feed = lock(&self.feed);
        let lost_frees = match *update {
            Update::StillLive(live, time_ns) => feed.lost_frees(process, live, time_ns),
            _ => {
                self.store.accept(process, update, &feed);
                return feed.apply(process, update);
            }
        };
        for free in lost_frees {
            self.store.accept(process, &Update::Free(free), &feed);
            feed.apply(process, &Update::Free(free));
        }
    }
}

impl<S: Store> Subscriber for Pipeline<S> {
    fn accept(&mut self, process: ProcessId, update: &Update<'_>) {
        match self.filter.judge(update) {
            Verdict::Keep => self.deliver(process, update),
            Verdict::Replace(replacement) => self.deliver(process, &replacement),
            Verdict::Drop => {}
        }
    }

    fn maintain(&mut self, _cpu_ns: &dyn Fn() -> u64) {
        self.store.maintain();
        if self.tidy_timer.is_due() {
            lock(&self.feed).tidy(sys::now_ns());
        }
    }
}
