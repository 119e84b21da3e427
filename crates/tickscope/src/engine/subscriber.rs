//! One session's share of the process's samples.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use tickscope_analysis::quality::store_full_advice;
use tickscope_format::records::Start;
use tickscope_probe::sys;
use tickscope_recorder::kept::Kept;
use tickscope_recorder::{Feed, History, ProcessId, SampleHeader, Update, start_record};
use tickscope_text::reason;
use tickscope_wire::event::{Free, ThreadKey, WalkEnd};
use tickscope_wire::{Counter, Settings};

use super::machine::Demand;
use super::store::{Entry, Log, Pending, Window};
use crate::diagnostics::say;
use crate::ids::IsolateId;
use crate::options::{Clock, Engine, Keep, Options};
use crate::session::Delivery;

pub(super) struct Subscriber {
    pub options: Options,
    start: Start,
    is_paused: bool,
    /// The machine's period, which is shorter than ours if another session wants more.
    pub source_period_ns: u64,
    /// For each thread, the time that has gathered toward its next sample.
    credits: FxHashMap<ThreadKey, u64>,
    counters: BTreeMap<Counter, u64>,
    last_cpu_ns: u64,
    whole: Whole,
    /// The living isolates, each with what is kept for it alone.
    isolates: FxHashMap<u64, Own>,
    /// The sampled blocks that have not been freed, by id. Nothing pushes them out.
    live: FxHashMap<u64, Arc<Kept>>,
    has_said_full: bool,
    /// For serving and pushing.
    pub feed: Option<(Arc<Mutex<Feed>>, ProcessId)>,
}

enum Whole {
    Log(Box<Log>),
    /// With a window for each isolate, this one has the samples outside them.
    Window(Window),
}

enum Own {
    Nothing,
    /// For its file. It is made at the isolate's first entry.
    Log(Option<Box<Log>>),
    Window(Window),
}

fn new_log(start: &Start, history: &History) -> Box<Log> {
    Box::new(Log::new(start, history.modules_for(start).cloned().chain(history.threads())))
}

impl Subscriber {
    pub fn new(options: Options, perf_refusal: Option<io::Error>, cpu_ns: u64, history: &History) -> Self {
        let engine = match options.engine {
            _ if !options.samples_time => "none",
            Engine::Interrupter => "interrupter",
            Engine::Auto | Engine::Perf if perf_refusal.is_none() => "perf",
            _ => "cpu-timer",
        };
        let start = Start {
            engine: engine.into(),
            perf_refusal: perf_refusal.map(|error| reason(&error)).unwrap_or_default(),
            command: std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect(),
            origin: "library".into(),
            wall_clock: options.clock == Clock::Wall,
            heap_interval: options.heap_interval,
            heap_blocks: options.heap_blocks.unwrap_or(Settings::heap_blocks_for(options.heap_interval)),
            ..start_record(sys::now_ns(), sys::kernel_tick_ns(), options.rate, options.depth)
        };
        let whole = Whole::new(options.keep, &start, history);
        let (credits, counters, isolates, live) = Default::default();
        Self {
            options,
            start,
            is_paused: false,
            source_period_ns: 0,
            credits,
            counters,
            last_cpu_ns: cpu_ns,
            whole,
            isolates,
            live,
            has_said_full: false,
            feed: None,
        }
    }

    pub fn demand(&self) -> Demand {
        Demand {
            samples_time: self.options.samples_time,
            period_ns: if self.options.samples_time { self.start.period_ns } else { Settings::period_for(1) },
            depth: self.options.depth,
            perf: self.start.engine == "perf",
            interrupter: self.options.engine == Engine::Interrupter,
            wall_clock: self.start.wall_clock,
            isolates_only: self.options.isolates_only,
        }
    }

    /// The interval and the capacity.
    pub fn heap_demand(&self) -> Option<(u64, u32)> {
        self.start.samples_heap().then_some((self.start.heap_interval, self.start.heap_blocks))
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.is_paused = paused;
    }

    fn count(&mut self, counter: Counter, amount: u64) {
        if !self.is_paused {
            *self.counters.entry(counter).or_default() += amount;
            self.with_feed(|feed, process| feed.apply(process, &Update::Count(counter, amount)));
        }
    }

    #[inline]
    fn with_feed(&self, act: impl FnOnce(&mut Feed, ProcessId)) {
        if let Some((feed, process)) = &self.feed {
            act(&mut feed.lock().unwrap_or_else(std::sync::PoisonError::into_inner), *process);
        }
    }

    /// A feed that has been told of the blocks that are live.
    #[cfg(any(feature = "serve", feature = "push"))]
    pub fn new_feed(&self, history: &History) -> (Arc<Mutex<Feed>>, ProcessId) {
        let (mut feed, process) = (Feed::new(self.start.clone()), ProcessId::unused());
        let record = tickscope_format::records::Process {
            pid: sys::pid(),
            time_ns: self.start.time_ns,
            name: tickscope_os::process_name(),
        };
        feed.add_process(process, record, history.clone());
        let allocations = self.live.values().flat_map(|kept| kept.updates().last());
        allocations.for_each(|update| feed.apply(process, &update));
        (Arc::new(Mutex::new(feed)), process)
    }

    /// `cpu_ns` is all that the program has used so far.
    pub fn note_cpu(&mut self, cpu_ns: u64) {
        let used = cpu_ns.saturating_sub(self.last_cpu_ns);
        self.last_cpu_ns += used;
        self.count(Counter::ProcessCpuNs, used);
    }

    fn logs(&mut self) -> impl Iterator<Item = &mut Box<Log>> {
        let own = self
            .isolates
            .values_mut()
            .filter_map(|own| if let Own::Log(log) = own { log.as_mut() } else { None });
        own.chain(if let Whole::Log(log) = &mut self.whole { Some(log) } else { None })
    }

    pub fn forget_threads(&mut self, ended: &[ThreadKey]) {
        ended.iter().for_each(|key| _ = self.credits.remove(key));
        self.logs().for_each(|log| log.forget_threads(ended));
        self.with_feed(|feed, process| feed.tidy(process, ended, sys::now_ns()));
    }

    pub fn accept(&mut self, update: &Update<'_>, history: &History) {
        match *update {
            Update::Fact(_) => {
                self.logs().for_each(|log| log.accept(update));
                self.with_feed(|feed, process| feed.apply(process, update));
            }
            Update::Count(counter, _) if counter.is_of_heap() && !self.start.samples_heap() => {}
            Update::Count(counter, amount) => {
                if counter == Counter::UnrecordedStoreFull
                    && !std::mem::replace(&mut self.has_said_full, true)
                {
                    say(store_full_advice(&self.start));
                }
                self.count(counter, amount);
            }
            Update::Free(free) => self.free(free, history),
            Update::StillLive(live, time_ns) => {
                let gone: Vec<u64> = self.live.keys().copied().filter(|id| !live.contains(id)).collect();
                gone.into_iter()
                    .for_each(|id| self.free(Free { id, time_ns, is_pool_chunk: false }, history));
            }
            Update::Late(_) | Update::TimerChoice(_) => {}
            _ if self.is_paused => {}
            Update::Allocation(allocation, ..)
                if !self.start.samples_heap()
                    || (self.options.isolates_only && allocation.tags.isolate == 0) => {}
            Update::Allocation(mut allocation, frames, uses) => {
                let frames = self.cut(frames, &mut allocation.end);
                let update = Update::Allocation(allocation, frames, uses);
                self.live.extend(Kept::new(&update, history).map(|kept| (allocation.block.id, kept)));
                self.keep(allocation.tags.isolate, &update, || None, history);
            }
            Update::Sample(..) if !self.options.samples_time => {}
            Update::Switch(switch, _) => {
                self.keep(switch.isolate, update, || Some((Kept::new(update, history)?, None)), history)
            }
            Update::Sample(tick, ..) if self.options.isolates_only && tick.tags.isolate == 0 => {
                self.count(Counter::OutsideIsolatesNs, tick.weight_ns);
            }
            Update::Sample(tick, frames, uses) => {
                let Some(mut tick) = self.thin(tick) else { return };
                let frames = self.cut(frames, &mut tick.end);
                let update = Update::Sample(tick, frames, uses);
                self.keep(tick.tags.isolate, &update, || Some((Kept::new(&update, history)?, None)), history);
            }
        }
    }

    fn free(&mut self, free: Free, history: &History) {
        if let Some(kept) = self.live.remove(&free.id) {
            let free = Free { time_ns: free.time_ns.max(kept.time_ns()), ..free };
            self.keep(kept.isolate(), &Update::Free(free), || Some((kept, Some(free))), history);
        }
    }

    /// Brings a stack down to this session's depth.
    fn cut<'a>(&self, frames: &'a [u64], end: &mut WalkEnd) -> &'a [u64] {
        let excess = frames.len().saturating_sub(self.options.depth as usize);
        *end = if excess > 0 { WalkEnd::Depth } else { *end };
        &frames[excess..]
    }

    /// Brings a sample down to this session's rate and clock.
    fn thin(&mut self, mut tick: SampleHeader) -> Option<SampleHeader> {
        if !self.start.wall_clock {
            (tick.wall_ns, tick.repeats) = (0, 0);
        }
        let (period, weight) =
            (self.start.period_ns, if self.start.wall_clock { tick.wall_ns } else { tick.weight_ns });
        if period <= self.source_period_ns || weight == 0 {
            return (weight > 0).then_some(tick);
        }
        // Starting anywhere in the period is fair to brief threads.
        let credit = self
            .credits
            .entry(tick.thread)
            .or_insert_with(|| (tick.time_ns.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16) % period);
        let periods = (*credit + weight) / period;
        *credit = (*credit + weight) % period;
        let scale = |part: u64| (u128::from(part) * u128::from(periods * period) / u128::from(weight)) as u64;
        let repeats = tick.repeats.min(periods.checked_sub(1)? as u32);
        Some(SampleHeader { weight_ns: scale(tick.weight_ns), wall_ns: scale(tick.wall_ns), repeats, ..tick })
    }

    fn keep(
        &mut self,
        isolate: u64,
        update: &Update<'_>,
        entry: impl FnOnce() -> Option<Entry>,
        history: &History,
    ) {
        self.with_feed(|feed, process| feed.apply(process, update));
        self.store(isolate, update, entry, history);
    }

    /// A log gets the update, and a window the entry.
    fn store(
        &mut self,
        isolate: u64,
        update: &Update<'_>,
        entry: impl FnOnce() -> Option<Entry>,
        history: &History,
    ) {
        match self.isolates.get_mut(&isolate) {
            Some(Own::Window(window)) => return entry().into_iter().for_each(|entry| window.add(entry)),
            // The isolate has shut down, and its window is gone.
            None if isolate != 0 && matches!(self.options.keep, Keep::PerIsolate(_)) => return,
            Some(Own::Log(log)) => {
                log.get_or_insert_with(|| new_log(&starting_at(&self.start, update), history)).accept(update)
            }
            Some(Own::Nothing) | None => {}
        }
        match &mut self.whole {
            Whole::Log(log) => log.accept(update),
            Whole::Window(window) => entry().into_iter().for_each(|entry| window.add(entry)),
        }
    }

    pub fn add_isolate(&mut self, id: IsolateId) {
        let own = match self.options.keep {
            Keep::PerIsolate(capacity) => Own::Window(Window::new(capacity)),
            Keep::Everything if self.options.destination.is_some() => Own::Log(None),
            Keep::Everything | Keep::Shared(_) => Own::Nothing,
        };
        self.isolates.insert(id.as_raw(), own);
    }

    /// Returns its profile, if that has somewhere to go.
    pub fn remove_isolate(
        &mut self,
        id: IsolateId,
        stem: impl FnOnce() -> String,
        history: &History,
    ) -> Option<Delivery> {
        let (mut own, destination) = (self.isolates.remove(&id.as_raw())?, self.options.destination.clone()?);
        let of_whole =
            |counter: &Counter| matches!(counter, Counter::ProcessCpuNs | Counter::OutsideIsolatesNs);
        let mut counters = self.counters();
        counters.retain(|(counter, _)| !of_whole(counter));
        let pending = match (&mut own, &self.whole) {
            (Own::Log(Some(log)), _) => Pending::of_log(log, &counters),
            (&mut Own::Window(ref window), _) | (Own::Nothing, &Whole::Window(ref window)) => {
                counters.push((Counter::Overwritten, window.overwritten));
                let entries = window
                    .entries()
                    .chain(self.live_entries())
                    .filter(|(kept, _)| kept.isolate() == id.as_raw());
                Pending::of_entries(
                    &self.heap_since(window.heap_since_ns),
                    entries.collect(),
                    counters,
                    history,
                )
            }
            _ => Pending::of_entries(&self.start, Vec::new(), counters, history),
        };
        Some(Delivery { pending, stem: stem(), destination, format: self.options.format })
    }

    /// The handler's time is left to each recording, which adds it up from its own samples.
    fn counters(&self) -> Vec<(Counter, u64)> {
        self.counters
            .iter()
            .map(|(&counter, &total)| (counter, total))
            .filter(|&(counter, _)| counter != Counter::HandlerNs)
            .collect()
    }

    pub fn snapshot(&mut self, history: &History) -> Pending {
        let mut counters = self.counters();
        if let Whole::Log(log) = &mut self.whole {
            return Pending::of_log(log, &counters);
        }
        let shared = if let Whole::Window(window) = &self.whole { Some(window) } else { None };
        let own = self
            .isolates
            .values()
            .filter_map(|own| if let Own::Window(window) = own { Some(window) } else { None });
        let windows: Vec<&Window> = own.chain(shared).collect();
        let overwritten = windows.iter().map(|window| window.overwritten).sum();
        // What a window has let go of was sampled, and must not count as missed.
        counters.retain(|&(counter, _)| {
            counter != Counter::ProcessCpuNs
                || (overwritten == 0 && matches!(self.options.keep, Keep::Shared(_)))
        });
        counters.push((Counter::Overwritten, overwritten));
        let start = self.heap_since(windows.iter().map(|window| window.heap_since_ns).max().unwrap_or(0));
        let entries = windows.into_iter().flat_map(Window::entries).chain(self.live_entries());
        Pending::of_entries(&start, entries.collect(), counters, history)
    }

    fn heap_since(&self, time_ns: u64) -> Start {
        Start { heap_since_ns: self.start.heap_since_ns.max(time_ns), ..self.start.clone() }
    }

    fn live_entries(&self) -> impl Iterator<Item = Entry> {
        self.live.values().map(|kept| (Arc::clone(kept), None))
    }

    pub fn live_heap(&self, history: &History) -> Option<Pending> {
        self.heap_demand()?;
        let start = Start {
            engine: "none".into(),
            wall_clock: false,
            perf_refusal: String::new(),
            ..self.heap_since(u64::MAX).moved_to(sys::now_ns())
        };
        let counters = self.counters().into_iter().filter(|(counter, _)| counter.is_of_heap()).collect();
        Some(Pending::of_entries(&start, self.live_entries().collect(), counters, history))
    }

    pub fn clear(&mut self, history: &History) {
        self.start = self.start.moved_to(sys::now_ns());
        self.counters.clear();
        self.whole = Whole::new(self.options.keep, &self.start, history);
        let ids: Vec<IsolateId> = self.isolates.keys().filter_map(|&id| IsolateId::from_raw(id)).collect();
        ids.into_iter().for_each(|id| self.add_isolate(id));
        for (kept, _) in self.live_entries().collect::<Vec<_>>() {
            kept.updates().for_each(|update| self.store(kept.isolate(), &update, || None, history));
        }
    }
}

/// An isolate's profile begins with its first entry.
fn starting_at(start: &Start, update: &Update<'_>) -> Start {
    start.moved_to(if let Update::Switch(switch, _) = update { switch.time_ns } else { 0 })
}

impl Whole {
    fn new(keep: Keep, start: &Start, history: &History) -> Self {
        match keep {
            Keep::Everything => Self::Log(new_log(start, history)),
            Keep::Shared(capacity) | Keep::PerIsolate(capacity) => Self::Window(Window::new(capacity)),
        }
    }
}
