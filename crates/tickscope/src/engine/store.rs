//! The two ways in which a session keeps samples: all of them, encoded, or the newest in a window.

use std::collections::VecDeque;
use std::sync::Arc;

use tickscope_probe::sys;
use tickscope_profile::collect::{Fact, ProcessId, Recorder, Tick, Unnamed, Update};
use tickscope_profile::recording::records::Start;
use tickscope_profile::runtime::Use;
use tickscope_wire::Counter;
use tickscope_wire::event::{Switch, ThreadKey};

use super::history::History;

pub(super) fn process_name() -> String {
    let name = std::fs::read("/proc/self/comm").unwrap_or_default();
    String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into_owned()
}

pub(super) struct Log {
    recorder: Recorder<Vec<u8>>,
    process: ProcessId,
}

impl Log {
    pub fn new(start: &Start, facts: impl Iterator<Item = Fact>) -> Self {
        let mut recorder = Recorder::new(Vec::new(), start);
        let process = recorder.add_process(sys::pid(), start.time_ns, process_name());
        facts.for_each(|fact| recorder.add_fact(process, &fact));
        Self { recorder, process }
    }

    pub fn accept(&mut self, update: &Update<'_>) {
        self.recorder.apply(self.process, update);
    }

    pub fn forget_threads(&mut self, ended: &[ThreadKey]) {
        ended.iter().for_each(|&key| self.recorder.forget_thread(self.process, key));
        // It also lets go of retired code.
        self.recorder.close_ended_code();
    }

    pub fn snapshot(&mut self, counters: &[(Counter, u64)], end_ns: u64) -> Unnamed {
        counters.iter().for_each(|&(counter, total)| self.recorder.set_counter(counter, total));
        self.recorder.snapshot(end_ns)
    }
}

enum Event {
    Sample(Tick, Box<[u64]>),
    Switch(Switch),
}

/// It holds on to everything that it refers to, however long ago that went.
pub(super) struct Kept {
    event: Event,
    uses: Box<[Use]>,
    thread_name: Option<Arc<str>>,
}

impl Kept {
    fn thread_and_time(&self) -> (ThreadKey, u64) {
        match &self.event {
            Event::Sample(tick, _) => (tick.thread, tick.time_ns),
            Event::Switch(switch) => (switch.thread, switch.time_ns),
        }
    }

    pub fn isolate(&self) -> u64 {
        match &self.event {
            Event::Sample(tick, _) => tick.tags.isolate,
            Event::Switch(switch) => switch.isolate,
        }
    }
}

/// Entries to isolates have a queue of their own, so that they never push out samples.
pub(super) struct Window {
    capacity: usize,
    queues: [VecDeque<Arc<Kept>>; 2],
    pub overwritten: u64,
}

impl Window {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, queues: Default::default(), overwritten: 0 }
    }

    pub fn accept(&mut self, update: &Update<'_>, history: &History) {
        let (queue, event, uses, thread) = match *update {
            Update::Sample(tick, frames, uses) => (0, Event::Sample(tick, frames.into()), uses, tick.thread),
            Update::Switch(switch, uses) => (1, Event::Switch(switch), uses, switch.thread),
            Update::Fact(_) | Update::Count(..) => return,
        };
        let queue = &mut self.queues[queue];
        if queue.len() == self.capacity
            && let Some(Kept { event: Event::Sample(tick, _), .. }) = queue.pop_front().as_deref()
        {
            self.overwritten += u64::from(tick.repeats) + 1;
        }
        queue.push_back(Arc::new(Kept {
            event,
            uses: uses.into(),
            thread_name: history.thread_name(&thread).cloned(),
        }));
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Kept>> {
        self.queues.iter().flatten()
    }
}

/// A profile whose slow parts are still to be done, with no lock held.
pub(crate) struct Pending(Stage);

enum Stage {
    Encoded(Unnamed),
    Entries {
        start: Start,
        modules: Vec<Fact>,
        entries: Vec<Arc<Kept>>,
        counters: Vec<(Counter, u64)>,
        end_ns: u64,
    },
}

impl Pending {
    pub(super) fn of_log(log: &mut Log, counters: &[(Counter, u64)]) -> Self {
        Self(Stage::Encoded(log.snapshot(counters, sys::now_ns())))
    }

    pub(super) fn of_entries(
        start: &Start,
        entries: Vec<Arc<Kept>>,
        counters: Vec<(Counter, u64)>,
        history: &History,
    ) -> Self {
        let modules = history.modules_since(start.time_ns).cloned().collect();
        Self(Stage::Entries { start: start.clone(), modules, entries, counters, end_ns: sys::now_ns() })
    }

    pub fn into_unnamed(self) -> Unnamed {
        let (mut start, modules, mut entries, counters, end_ns) = match self.0 {
            Stage::Encoded(unnamed) => return unnamed,
            Stage::Entries { start, modules, entries, counters, end_ns } => {
                (start, modules, entries, counters, end_ns)
            }
        };
        entries.sort_by_key(|kept| kept.thread_and_time().1);
        // Once a window has turned over, the profile begins with its oldest entry.
        if let Some(oldest) = entries
            .first()
            .filter(|_| counters.iter().any(|&(counter, total)| counter == Counter::Overwritten && total > 0))
        {
            start = start.moved_to(oldest.thread_and_time().1);
        }
        let mut log = Log::new(&start, modules.into_iter());
        for kept in &entries {
            if let Some(name) = &kept.thread_name {
                log.accept(&Update::Fact(Fact::Thread {
                    key: kept.thread_and_time().0,
                    name: name.to_string(),
                }));
            }
            log.accept(&match &kept.event {
                Event::Sample(tick, frames) => Update::Sample(*tick, frames, &kept.uses),
                Event::Switch(switch) => Update::Switch(*switch, &kept.uses),
            });
        }
        log.snapshot(&counters, end_ns)
    }
}
