//! What a session of the library keeps: a log or a window for the whole process, and perhaps one for each isolate.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use tickscope_format::records::Start;
use tickscope_probe::sys;
use tickscope_wire::Counter;
use tickscope_wire::event::Free;

use super::log::Log;
use super::pending::{Pending, Unencoded};
use super::window::{Window, WindowItem};
use crate::feed::Feed;
use crate::history::History;
use crate::pipeline::Store;
use crate::start::heap_only;
use crate::stored::StoredUpdate;
use crate::sync::lock;
use crate::timer::PeriodicTimer;
use crate::update::{ProcessId, Update};

/// Which samples a session keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Everything,
    /// The newest so many.
    Shared(usize),
    /// The newest so many of each isolate, and as many outside isolates.
    PerIsolate(usize),
}

pub struct MemoryStore {
    start: Start,
    id: ProcessId,
    /// The feed has the process's threads, modules and live blocks, so the store keeps no copy of them.
    feed: Arc<Mutex<Feed>>,
    keep: Keep,
    /// Whether each isolate's profile will be asked for when it shuts down.
    profiles_isolates: bool,
    counters: BTreeMap<Counter, u64>,
    /// With a window for each isolate, this has only the samples outside them.
    whole: Buffer,
    /// The living isolates. One has no buffer if it needs none, or if it needs a log and has not been entered yet.
    isolates: FxHashMap<u64, Option<Buffer>>,
    tidy_timer: PeriodicTimer,
}

enum Buffer {
    Log(Box<Log>),
    Window(Window),
}

impl Buffer {
    fn new(keep: Keep, start: &Start, history: &History) -> Self {
        match keep {
            Keep::Everything => Self::Log(Log::new(start, history.metadata_for(start))),
            Keep::Shared(capacity) | Keep::PerIsolate(capacity) => Self::Window(Window::new(capacity)),
        }
    }

    /// A log takes the update itself. A window takes the item that is made of it, if there is one.
    fn add(&mut self, update: &Update<'_>, item: &impl Fn() -> Option<WindowItem>) {
        match self {
            Self::Log(log) => log.accept(update),
            Self::Window(window) => {
                if let Some(item) = item() {
                    window.add(item);
                }
            }
        }
    }

    fn as_window(&self) -> Option<&Window> {
        if let Self::Window(window) = self { Some(window) } else { None }
    }
}

impl MemoryStore {
    pub fn new(
        start: Start,
        id: ProcessId,
        feed: Arc<Mutex<Feed>>,
        keep: Keep,
        profiles_isolates: bool,
    ) -> Self {
        Self {
            whole: Buffer::new(keep, &start, &History::default()),
            start,
            id,
            feed,
            keep,
            profiles_isolates,
            counters: BTreeMap::new(),
            isolates: FxHashMap::default(),
            tidy_timer: PeriodicTimer::every_ms(250),
        }
    }

    pub fn feed(&self) -> &Arc<Mutex<Feed>> {
        &self.feed
    }

    fn logs(&mut self) -> impl Iterator<Item = &mut Box<Log>> {
        let buffers = self.isolates.values_mut().flatten().chain([&mut self.whole]);
        buffers.filter_map(|buffer| if let Buffer::Log(log) = buffer { Some(log) } else { None })
    }

    /// Puts an update into the buffers that are for this isolate.
    fn add(
        &mut self,
        isolate: u64,
        update: &Update<'_>,
        history: &History,
        item: impl Fn() -> Option<WindowItem>,
    ) {
        let own = self.isolates.get_mut(&isolate);
        match (self.keep, own) {
            (Keep::PerIsolate(_), Some(Some(window))) => return window.add(update, &item),
            // The isolate has shut down, and its window is gone.
            (Keep::PerIsolate(_), _) if isolate != 0 => return,
            (Keep::Everything, Some(own)) if self.profiles_isolates => {
                let log = own.get_or_insert_with(|| {
                    // An isolate's profile begins when it is first entered.
                    let entered_ns = if let Update::Switch(switch, _) = update { switch.time_ns } else { 0 };
                    Buffer::new(self.keep, &self.start.moved_to(entered_ns), history)
                });
                log.add(update, &item);
            }
            _ => {}
        }
        self.whole.add(update, &item);
    }

    pub fn add_isolate(&mut self, isolate: u64) {
        let own = match self.keep {
            Keep::PerIsolate(capacity) => Some(Buffer::Window(Window::new(capacity))),
            Keep::Everything | Keep::Shared(_) => None,
        };
        self.isolates.insert(isolate, own);
    }

    /// Returns the isolate's profile, if that was to be kept.
    pub fn remove_isolate(&mut self, isolate: u64) -> Option<Pending> {
        let mut own = self.isolates.remove(&isolate)?;
        if !self.profiles_isolates {
            return None;
        }
        let mut counters = self.counters();
        counters
            .retain(|(counter, _)| !matches!(counter, Counter::ProcessCpuNs | Counter::OutsideIsolatesNs));
        if let Some(Buffer::Log(log)) = &mut own {
            return Some(Pending::Encoded(Box::new(log.snapshot(&counters, sys::now_ns()))));
        }
        let Some(window) = own.as_ref().unwrap_or(&self.whole).as_window() else {
            // The isolate was never entered.
            return Some(self.pending(self.start.clone(), sys::now_ns(), Vec::new(), counters));
        };
        counters.push((Counter::Overwritten, window.overwritten));
        let items = window.items().chain(self.live_items()).filter(|item| item.update.isolate() == isolate);
        Some(self.pending(self.heap_since(window.heap_since_ns), sys::now_ns(), items.collect(), counters))
    }

    /// The profile of all that is kept.
    pub fn snapshot(&mut self) -> Pending {
        let mut counters = self.counters();
        if let Buffer::Log(log) = &mut self.whole {
            return Pending::Encoded(Box::new(log.snapshot(&counters, sys::now_ns())));
        }
        let buffers = self.isolates.values().flatten().chain([&self.whole]);
        let windows: Vec<&Window> = buffers.filter_map(Buffer::as_window).collect();
        let overwritten = windows.iter().map(|window| window.overwritten).sum();
        if overwritten > 0 || matches!(self.keep, Keep::PerIsolate(_)) {
            // What a window has let go of was sampled, and must not count as missed.
            counters.retain(|&(counter, _)| counter != Counter::ProcessCpuNs);
        }
        counters.push((Counter::Overwritten, overwritten));
        let start = self.heap_since(windows.iter().map(|window| window.heap_since_ns).max().unwrap_or(0));
        let items = windows.into_iter().flat_map(Window::items).chain(self.live_items());
        self.pending(start, sys::now_ns(), items.collect(), counters)
    }

    /// A profile of this one moment, with the blocks that are live.
    pub fn live_heap(&self) -> Pending {
        let start = heap_only(self.heap_since(u64::MAX).moved_to(sys::now_ns()));
        let mut counters = self.counters();
        counters.retain(|(counter, _)| counter.is_of_heap());
        let end_ns = start.time_ns;
        self.pending(start, end_ns, self.live_items(), counters)
    }

    /// Forgets all but the blocks that are live.
    pub fn clear(&mut self) {
        let feed = Arc::clone(&self.feed);
        let feed = lock(&feed);
        let Some(process) = feed.process(self.id) else { return };
        let history = &process.info.history;
        self.start = self.start.moved_to(sys::now_ns());
        self.counters.clear();
        self.whole = Buffer::new(self.keep, &self.start, history);
        for isolate in Vec::from_iter(self.isolates.keys().copied()) {
            self.add_isolate(isolate);
        }
        for allocation in process.live_blocks.values() {
            allocation.replay(|update| self.add(allocation.isolate(), update, history, || None));
        }
    }

    /// The handler's time is left to each recording, which adds it up from its own samples.
    fn counters(&self) -> Vec<(Counter, u64)> {
        self.counters.clone().into_iter().filter(|&(counter, _)| counter != Counter::HandlerNs).collect()
    }

    fn heap_since(&self, time_ns: u64) -> Start {
        Start { heap_since_ns: self.start.heap_since_ns.max(time_ns), ..self.start.clone() }
    }

    fn live_items(&self) -> Vec<WindowItem> {
        let feed = lock(&self.feed);
        let allocations = feed.process(self.id).into_iter().flat_map(|process| process.live_blocks.values());
        allocations.map(|allocation| WindowItem { update: Arc::clone(allocation), free: None }).collect()
    }

    fn pending(
        &self,
        mut start: Start,
        end_ns: u64,
        items: Vec<WindowItem>,
        counters: Vec<(Counter, u64)>,
    ) -> Pending {
        start.heap_since_ns = start.heap_since_ns.min(end_ns);
        let feed = lock(&self.feed);
        let modules =
            feed.process(self.id).map_or(Vec::new(), |process| process.info.history.modules_for(&start));
        Pending::Unencoded(Box::new(Unencoded { start, modules, items, counters, end_ns }))
    }
}

impl Store for MemoryStore {
    fn accept(&mut self, id: ProcessId, update: &Update<'_>) {
        let feed = Arc::clone(&self.feed);
        let feed = lock(&feed);
        let Some(process) = feed.process(id) else { return };
        let history = &process.info.history;
        let stored = || Some(WindowItem { update: StoredUpdate::new(update, history)?, free: None });
        match *update {
            Update::Sample(sample, ..) => self.add(sample.tags.isolate, update, history, stored),
            Update::Switch(switch, _) => self.add(switch.isolate, update, history, stored),
            Update::Mark(mark, _) => self.add(mark.isolate, update, history, stored),
            Update::Allocation(allocation, ..) => self.add(allocation.tags.isolate, update, history, || None),
            Update::Free(free) => {
                let Some(allocation) = process.live_blocks.get(&free.id) else { return };
                let free = Free { time_ns: free.time_ns.max(allocation.time_ns()), ..free };
                let item = || Some(WindowItem { update: Arc::clone(allocation), free: Some(free) });
                self.add(allocation.isolate(), &Update::Free(free), history, item);
            }
            Update::Count(counter, amount) => *self.counters.entry(counter).or_default() += amount,
            _ => {
                for log in self.logs() {
                    log.accept(update);
                }
            }
        }
    }

    fn live_blocks(&self, id: ProcessId) -> Vec<u64> {
        lock(&self.feed)
            .process(id)
            .map_or(Vec::new(), |process| process.live_blocks.keys().copied().collect())
    }

    fn maintain(&mut self) {
        if self.tidy_timer.is_due() {
            for log in self.logs() {
                log.recorder.close_ended_code();
            }
        }
    }
}
