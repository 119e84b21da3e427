//! One session's share of the process's samples.

use std::collections::BTreeMap;
use std::io;

use rustc_hash::FxHashMap;
use tickscope_probe::sys;
use tickscope_profile::collect::{Tick, Update, start_record};
use tickscope_profile::recording::records::Start;
use tickscope_wire::Counter;
use tickscope_wire::event::{ThreadKey, WalkEnd};

use super::history::History;
use super::machine::Demand;
use super::store::{Log, Pending, Window};
use crate::options::Keep;
use crate::session::Delivery;
use crate::{Clock, Engine, IsolateId, Options};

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
    Box::new(Log::new(start, history.modules_since(start.time_ns).cloned().chain(history.threads())))
}

impl Subscriber {
    pub fn new(options: Options, perf_refusal: Option<io::Error>, cpu_ns: u64, history: &History) -> Self {
        let engine = match options.engine {
            Engine::Interrupter => "interrupter",
            Engine::Auto | Engine::Perf if perf_refusal.is_none() => "perf",
            _ => "cpu-timer",
        };
        let start = Start {
            engine: engine.into(),
            perf_refusal: perf_refusal.map(|error| error.kind().to_string()).unwrap_or_default(),
            command: std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect(),
            origin: "library".into(),
            wall_clock: options.clock == Clock::Wall,
            ..start_record(sys::now_ns(), sys::kernel_tick_ns(), options.rate, options.depth)
        };
        let whole = Whole::new(options.keep, &start, history);
        let (credits, counters, isolates) = Default::default();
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
        }
    }

    pub fn demand(&self) -> Demand {
        Demand {
            period_ns: self.start.period_ns,
            depth: self.options.depth,
            perf: self.start.engine == "perf",
            interrupter: self.options.engine == Engine::Interrupter,
            wall_clock: self.start.wall_clock,
            isolates_only: self.options.isolates_only,
        }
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
        }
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
    }

    pub fn accept(&mut self, update: &Update<'_>, history: &History) {
        match *update {
            Update::Fact(_) => self.logs().for_each(|log| log.accept(update)),
            Update::Count(counter, amount) => self.count(counter, amount),
            _ if self.is_paused => {}
            Update::Switch(switch, _) => self.keep(switch.isolate, update, history),
            Update::Sample(tick, ..) if self.options.isolates_only && tick.tags.isolate == 0 => {
                self.count(Counter::OutsideIsolatesNs, tick.weight_ns);
            }
            Update::Sample(tick, frames, uses) => {
                let Some(mut tick) = self.thin(tick) else { return };
                let cut = frames.len().saturating_sub(self.options.depth as usize);
                tick.end = if cut > 0 { WalkEnd::Depth } else { tick.end };
                self.keep(tick.tags.isolate, &Update::Sample(tick, &frames[cut..], uses), history);
            }
        }
    }

    /// Brings a sample down to this session's rate and clock.
    fn thin(&mut self, mut tick: Tick) -> Option<Tick> {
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
        Some(Tick { weight_ns: scale(tick.weight_ns), wall_ns: scale(tick.wall_ns), repeats, ..tick })
    }

    fn keep(&mut self, isolate: u64, update: &Update<'_>, history: &History) {
        match self.isolates.get_mut(&isolate) {
            Some(Own::Window(window)) => return window.accept(update, history),
            // The isolate has shut down, and its window is gone.
            None if isolate != 0 && matches!(self.options.keep, Keep::PerIsolate(_)) => return,
            Some(Own::Log(log)) => {
                log.get_or_insert_with(|| new_log(&starting_at(&self.start, update), history)).accept(update)
            }
            Some(Own::Nothing) | None => {}
        }
        match &mut self.whole {
            Whole::Log(log) => log.accept(update),
            Whole::Window(window) => window.accept(update, history),
        }
    }

    pub fn add_isolate(&mut self, id: IsolateId) {
        let own = match self.options.keep {
            Keep::PerIsolate(capacity) => Own::Window(Window::new(capacity)),
            Keep::Everything if self.options.destination.is_some() => Own::Log(None),
            Keep::Everything | Keep::Shared(_) => Own::Nothing,
        };
        self.isolates.insert(id.as_u64(), own);
    }

    /// Returns its profile, if that has somewhere to go.
    pub fn remove_isolate(
        &mut self,
        id: IsolateId,
        stem: impl FnOnce() -> String,
        history: &History,
    ) -> Option<Delivery> {
        let (mut own, destination) = (self.isolates.remove(&id.as_u64())?, self.options.destination.clone()?);
        let of_whole =
            |counter: &Counter| matches!(counter, Counter::ProcessCpuNs | Counter::OutsideIsolatesNs);
        let mut counters = self.counters();
        counters.retain(|(counter, _)| !of_whole(counter));
        let pending = match (&mut own, &self.whole) {
            (Own::Log(Some(log)), _) => Pending::of_log(log, &counters),
            (&mut Own::Window(ref window), _) | (Own::Nothing, &Whole::Window(ref window)) => {
                counters.push((Counter::Overwritten, window.overwritten));
                let entries =
                    window.entries().filter(|kept| kept.isolate() == id.as_u64()).cloned().collect();
                Pending::of_entries(&self.start, entries, counters, history)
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
        let shared = match &mut self.whole {
            Whole::Log(log) => return Pending::of_log(log, &counters),
            Whole::Window(window) => &*window,
        };
        let own = self
            .isolates
            .values()
            .filter_map(|own| if let Own::Window(window) = own { Some(window) } else { None });
        let windows: Vec<&Window> = own.chain([shared]).collect();
        let overwritten = windows.iter().map(|window| window.overwritten).sum();
        // What a window has let go of was sampled, and must not count as missed.
        counters.retain(|&(counter, _)| {
            counter != Counter::ProcessCpuNs
                || (overwritten == 0 && matches!(self.options.keep, Keep::Shared(_)))
        });
        counters.push((Counter::Overwritten, overwritten));
        Pending::of_entries(
            &self.start,
            windows.into_iter().flat_map(Window::entries).cloned().collect(),
            counters,
            history,
        )
    }

    pub fn clear(&mut self, history: &History) {
        self.start = self.start.moved_to(sys::now_ns());
        self.counters.clear();
        self.whole = Whole::new(self.options.keep, &self.start, history);
        let ids: Vec<IsolateId> = self.isolates.keys().filter_map(|&id| IsolateId::from_u64(id)).collect();
        ids.into_iter().for_each(|id| self.add_isolate(id));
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
