//! This file replays a profile's samples one by one, in order of time, in memory that does not follow their number.

use std::io;
use std::ops::Range;

use tickscope_format::{AllocationAt, FreeAt, MarkAt, SampleAt, SwitchAt, TimedRecord};

use super::profile::Profile;
use super::resolve::Resolver;
use super::row::Row;

/// Events are put in order within a window of this many. That is more than a collector takes at once.
const WINDOW: usize = 1 << 17;

/// A record that passed the filter. A sample or an allocation comes with its row in the profile.
#[derive(Clone, Copy)]
pub enum Event {
    Sample(Row, SampleAt),
    Allocation(Row, AllocationAt),
    /// Frees come also for blocks that the filter dropped.
    Free(FreeAt),
    /// Switches of isolate come also from outside the filter's times.
    Switch(SwitchAt),
    Mark(MarkAt),
}

impl Event {
    pub fn time_ns(&self) -> u64 {
        match *self {
            Self::Sample(_, SampleAt { time_ns, .. })
            | Self::Allocation(_, AllocationAt { time_ns, .. })
            | Self::Free(FreeAt { time_ns, .. })
            | Self::Mark(MarkAt { time_ns, .. })
            | Self::Switch(SwitchAt { time_ns, .. }) => time_ns,
        }
    }
}

impl Profile<'_> {
    /// The part of the recording that passed the filter.
    pub fn times(&self) -> Range<u64> {
        let within = |time_ns: u64| time_ns.clamp(self.contents.start.time_ns, self.contents.end_ns);
        within(self.selection.times.start)..within(self.selection.times.end)
    }

    /// Reads the recording again. An event that was written very late can be out of order.
    pub fn for_each_event(&self, mut visit: impl FnMut(&Event) -> io::Result<()>) -> io::Result<()> {
        // Given the same records, this resolver numbers the nodes as the one that built the profile did.
        let mut resolver = Resolver::new(self.contents);
        let mut waiting = Vec::new();
        let mut outcome = Ok(());
        let mut hand_over = |waiting: &mut Vec<Event>, count: usize| {
            waiting.sort_by_key(Event::time_ns);
            waiting.drain(..count).try_for_each(|event| visit(&event))
        };
        let read = self.recording.for_each_timed(&mut |_| {}, |record| {
            if outcome.is_ok() {
                waiting.extend(self.event_of(record, &mut resolver));
                if waiting.len() == 2 * WINDOW {
                    outcome = hand_over(&mut waiting, WINDOW);
                }
            }
        });
        outcome.and(read.map_err(io::Error::other))?;
        let count = waiting.len();
        hand_over(&mut waiting, count)
    }

    #[inline]
    fn event_of(&self, record: &TimedRecord, resolver: &mut Resolver<'_>) -> Option<Event> {
        let selection = &self.selection;
        let shown = |node: u32| *selection.nodes.get(node as usize)?;
        let is_wanted = |thread: u32, isolate: u64| {
            let isolate = (self.contents.threads[thread as usize].process, isolate);
            selection.threads[thread as usize]
                && selection.isolates.as_ref().is_none_or(|wanted| wanted.contains(&isolate))
        };
        match *record {
            TimedRecord::Sample(sample) => {
                let row =
                    Row::of_sample(&sample, resolver.resolve(sample.stack, sample.time_ns), self.contents);
                let row = Row { node: shown(row.node)?, wait: self.wait_of(&row), ..row };
                let part = selection.part_of(&sample, &row)?;
                selection.has_wait(row.wait).then_some(Event::Sample(row, part))
            }
            TimedRecord::Allocation(allocation) => {
                let leaf = self.trimmed_nodes.get(&resolver.resolve(allocation.stack, allocation.time_ns))?;
                let row = Row::of_allocation(&allocation, shown(*leaf)?);
                selection.has_allocation(&allocation, &row).then_some(Event::Allocation(row, allocation))
            }
            TimedRecord::Free(free) => Some(Event::Free(free)),
            TimedRecord::Switch(switch) => {
                is_wanted(switch.thread, switch.isolate).then_some(Event::Switch(switch))
            }
            TimedRecord::Mark(mark) => {
                let times = selection.times.start.max(self.contents.start.time_ns)..selection.times.end;
                is_wanted(mark.thread, mark.isolate).then_some(Event::Mark(mark.within(&times)?))
            }
        }
    }
}
