//! The two ways in which a session keeps samples: all of them, encoded, or the newest in a window.

use std::collections::VecDeque;
use std::sync::Arc;

use tickscope_format::records::Start;
use tickscope_os::process_name;
use tickscope_probe::sys;
use tickscope_recorder::kept::{Event, Kept};
use tickscope_recorder::{Fact, History, ProcessId, Recorder, Unsymbolized, Update};
use tickscope_wire::Counter;
use tickscope_wire::event::{Free, ThreadKey};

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

    pub fn snapshot(&mut self, counters: &[(Counter, u64)], end_ns: u64) -> Unsymbolized {
        counters.iter().for_each(|&(counter, total)| self.recorder.set_counter(counter, total));
        self.recorder.snapshot(end_ns)
    }
}

/// With its free, if it is an allocation that has had one.
pub(super) type Entry = (Arc<Kept>, Option<Free>);

/// Samples, entries to isolates and freed blocks each have a queue, so that one kind never pushes out another.
pub(super) struct Window {
    capacity: usize,
    queues: [VecDeque<Entry>; 3],
    pub overwritten: u64,
    /// Blocks that were freed before this time may have been pushed out.
    pub heap_since_ns: u64,
}

impl Window {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, queues: Default::default(), overwritten: 0, heap_since_ns: 0 }
    }

    pub fn add(&mut self, entry: Entry) {
        let queue = &mut self.queues[match entry.0.event {
            Event::Sample(..) => 0,
            Event::Switch(_) => 1,
            Event::Allocation(..) => 2,
        }];
        if queue.len() == self.capacity
            && let Some((oldest, free)) = queue.pop_front()
        {
            if let Event::Sample(tick, _) = &oldest.event {
                self.overwritten += u64::from(tick.repeats) + 1;
            }
            self.heap_since_ns = self.heap_since_ns.max(free.map_or(0, |free| free.time_ns + 1));
        }
        queue.push_back(entry);
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.queues.iter().flatten().cloned()
    }
}

/// A profile whose slow parts are still to be done, with no lock held.
pub(crate) struct Pending(Stage);

enum Stage {
    Encoded(Box<Unsymbolized>),
    Entries {
        start: Box<Start>,
        modules: Vec<Fact>,
        entries: Vec<Entry>,
        counters: Vec<(Counter, u64)>,
        end_ns: u64,
    },
}

impl Pending {
    pub(super) fn of_log(log: &mut Log, counters: &[(Counter, u64)]) -> Self {
        Self(Stage::Encoded(Box::new(log.snapshot(counters, sys::now_ns()))))
    }

    /// A `start` whose heap is counted from `u64::MAX` makes a profile of that one moment.
    pub(super) fn of_entries(
        start: &Start,
        entries: Vec<Entry>,
        counters: Vec<(Counter, u64)>,
        history: &History,
    ) -> Self {
        let modules = history.modules_for(start).cloned().collect();
        let end_ns = if start.heap_since_ns == u64::MAX { start.time_ns } else { sys::now_ns() };
        Self(Stage::Entries {
            start: Box::new(Start { heap_since_ns: start.heap_since_ns.min(end_ns), ..start.clone() }),
            modules,
            entries,
            counters,
            end_ns,
        })
    }

    pub fn into_unsymbolized(self) -> Unsymbolized {
        let (mut start, modules, entries, counters, end_ns) = match self.0 {
            Stage::Encoded(unnamed) => return *unnamed,
            Stage::Entries { start, modules, entries, counters, end_ns } => {
                (*start, modules, entries, counters, end_ns)
            }
        };
        // Once a window has turned over, the profile begins with its oldest entry.
        let has_turned_over =
            counters.iter().any(|&(counter, total)| counter == Counter::Overwritten && total > 0);
        let of_time = entries.iter().filter(|(kept, _)| !matches!(kept.event, Event::Allocation(..)));
        if let Some(oldest_ns) = of_time.map(|(kept, _)| kept.time_ns()).min().filter(|_| has_turned_over) {
            start = start.moved_to(oldest_ns);
        }
        let entries =
            entries.iter().filter(|(_, free)| free.is_none_or(|free| free.time_ns >= start.heap_since_ns));
        let both_ends = entries.flat_map(|(kept, free)| {
            [Some((kept.time_ns(), Ok(kept))), free.map(|free| (free.time_ns, Err(free)))]
        });
        let mut events: Vec<_> = both_ends.flatten().collect();
        events.sort_by_key(|&(time_ns, _)| time_ns);
        let mut log = Log::new(&start, modules.into_iter());
        for (_, event) in events {
            match event {
                Ok(kept) => kept.updates().for_each(|update| log.accept(&update)),
                Err(free) => log.accept(&Update::Free(free)),
            }
        }
        log.snapshot(&counters, end_ns)
    }
}
