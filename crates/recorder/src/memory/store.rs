//! What a session of the library keeps: a log or a window for the whole process, and perhaps one for each isolate.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_format::records::{Process, Start};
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
    process: Process,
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
    fn new(keep: Keep, start: &Start, process: &Process, history: &History) -> Self {
        match keep {
            Keep::Everything => Self::Log(Log::new(start, process, history.metadata_for(start))),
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
    pub fn new(start: Start, id: ProcessId, process: Process, keep: Keep, profiles_isolates: bool) -> Self {
        Self {
            whole: Buffer::new(keep, &start, &process, &History::default()),
            start,
            id,
            process,
            keep,
            profiles_isolates,
            counters: BTreeMap::new(),
            isolates: FxHashMap::default(),
            tidy_timer: PeriodicTimer::every_ms(250),
        }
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
                    Buffer::new(self.keep, &self.start.moved_to(entered_ns), &self.process, history)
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
    pub fn remove_isolate(&mut self, isolate: u64, feed: &Feed) -> Option<Pending> {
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
            return Some(self.pending(self.start.clone(), sys::now_ns(), Vec::new(), counters, feed));
        };
        counters.push((Counter::Overwritten, window.overwritten));
        let items =
            window.items().chain(self.live_items(feed)).filter(|item| item.update.isolate() == isolate);
        Some(self.pending(
            self.heap_since(window.heap_since_ns),
            sys::now_ns(),
            items.collect(),
            counters,
            feed,
        ))
    }

    /// The profile of all that is kept.
    pub fn snapshot(&mut self, feed: &Feed) -> Pending {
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
        let items = windows.into_iter().flat_map(Window::items).chain(self.live_items(feed));
        self.pending(start, sys::now_ns(), items.collect(), counters, feed)
    }

    /// A profile of this one moment, with the blocks that are live.
    pub fn live_heap(&self, feed: &Feed) -> Pending {
        let start = heap_only(self.heap_since(u64::MAX).moved_to(sys::now_ns()));
        let mut counters = self.counters();
        counters.retain(|(counter, _)| counter.is_of_heap());
        let end_ns = start.time_ns;
        self.pending(start, end_ns, self.live_items(feed).collect(), counters, feed)
    }

    /// Forgets all but the blocks that are live.
    pub fn clear(&mut self, feed: &Feed) {
        let Some(process) = feed.process(self.id) else { return };
        let history = &process.info.history;
        self.start = self.start.moved_to(sys::now_ns());
        self.counters.clear();
        self.whole = Buffer::new(self.keep, &self.start, &self.process, history);
        for isolate in Vec::from_iter(self.isolates.keys().copied()) {
            self.add_isolate(isolate);
        }
        for allocation in process.live_allocations() {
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

    fn live_items<'a>(&self, feed: &'a Feed) -> impl Iterator<Item = WindowItem> + use<'a> {
        let allocations = feed.process(self.id).into_iter().flat_map(|process| process.live_allocations());
        allocations.map(|allocation| WindowItem { update: Arc::clone(allocation), free: None })
    }

    fn pending(
        &self,
        mut start: Start,
        end_ns: u64,
        items: Vec<WindowItem>,
        counters: Vec<(Counter, u64)>,
        feed: &Feed,
    ) -> Pending {
        start.heap_since_ns = start.heap_since_ns.min(end_ns);
        let modules =
            feed.process(self.id).map_or(Vec::new(), |process| process.info.history.modules_for(&start));
        let process = self.process.clone();
        Pending::Unencoded(Box::new(Unencoded { start, process, modules, items, counters, end_ns }))
    }
}

impl Store for MemoryStore {
    fn accept(&mut self, id: ProcessId, update: &Update<'_>, feed: &Feed) {
        let Some(process) = feed.process(id) else { return };
        let history = &process.info.history;
        let stored = || Some(WindowItem { update: StoredUpdate::new(update, history)?, free: None });
        match *update {
            Update::Sample(sample, ..) => self.add(sample.tags.isolate, update, history, stored),
            Update::Switch(switch, _) => self.add(switch.isolate, update, history, stored),
            Update::Allocation(allocation, ..) => self.add(allocation.tags.isolate, update, history, || None),
            Update::Free(free) => {
                let Some(Some(allocation)) = process.live_blocks.get(&free.id) else { return };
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

    fn maintain(&mut self) {
        if self.tidy_timer.is_due() {
            for log in self.logs() {
                log.recorder.close_ended_code();
            }
        }
    }
}
