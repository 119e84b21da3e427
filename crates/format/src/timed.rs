//! Encodes and decodes the timed records: samples, isolate switches, marks, allocations and frees.
//!
//! There can be any number of these, so their times and weights are stored as steps from the record before. The types here
//! have the absolute values.

use std::io;

use tickscope_wire::event::{BlockKind, MarkKind, Source, WalkEnd};

use super::chunks::ChunkWriter;
use super::contents::Contents;
use super::records::{Allocation, EventSample, Free, Mark, Record, Sample, Switch};

/// A stored sample's flags have its source in this many bits, and above them how its walk ended.
const SOURCE_BITS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleAt {
    pub thread: u32,
    pub stack: u32,
    pub time_ns: u64,
    /// In a recording of another event, this is its count.
    pub cpu_ns: u64,
    pub wall_ns: u64,
    /// The time that others waited for a lock which this stack held. With it, the other amounts are zero.
    pub blame_ns: u64,
    /// How many samples this stands for: more than one if the thread slept through them.
    pub count: u64,
    pub source: Source,
    pub end: WalkEnd,
    pub tags: u32,
}

impl SampleAt {
    #[inline]
    fn flags(&self) -> u8 {
        self.source as u8 | (self.end as u8) << SOURCE_BITS
    }

    /// The part of the sample that lies in a range of time. A sleeper's sample stands for many, up to its own time.
    #[inline]
    pub fn within(&self, times: &std::ops::Range<u64>) -> Option<Self> {
        if times.start == 0 && times.end == u64::MAX {
            return Some(*self);
        }
        if self.count == 1 || self.wall_ns == 0 {
            return times.contains(&self.time_ns).then_some(*self);
        }
        let time_ns = self.time_ns.min(times.end);
        let wall_ns = time_ns.checked_sub(self.time_ns.saturating_sub(self.wall_ns).max(times.start))?;
        let count = (u128::from(self.count) * u128::from(wall_ns) + u128::from(self.wall_ns / 2))
            / u128::from(self.wall_ns);
        (count > 0).then_some(Self { time_ns, wall_ns, count: count as u64, ..*self })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SwitchAt {
    pub thread: u32,
    pub time_ns: u64,
    pub isolate: u64,
    pub entered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MarkAt {
    pub thread: u32,
    /// That of a span's end.
    pub time_ns: u64,
    pub isolate: u64,
    pub name: u32,
    pub kind: MarkKind,
    /// A span's nanoseconds, or a counter's value.
    pub value: i64,
}

impl MarkAt {
    /// It is empty unless the mark is a span.
    pub fn times(&self) -> std::ops::Range<u64> {
        let length_ns = if self.kind == MarkKind::Span { self.value.max(0) as u64 } else { 0 };
        self.time_ns.saturating_sub(length_ns)..self.time_ns
    }

    /// The part of the mark that lies in a range of time.
    pub fn within(&self, times: &std::ops::Range<u64>) -> Option<Self> {
        let (start, end) = (self.times().start.max(times.start), self.time_ns.min(times.end));
        match self.kind {
            MarkKind::Span if start < end => {
                Some(Self { time_ns: end, value: (end - start) as i64, ..*self })
            }
            _ => times.contains(&self.time_ns).then_some(*self),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllocationAt {
    /// The allocation's number in the recording. It is ignored when writing, since the order gives it.
    pub block: u64,
    pub thread: u32,
    pub stack: u32,
    pub time_ns: u64,
    pub size: u64,
    /// The bytes and objects that the sample stands for.
    pub bytes: u64,
    pub objects: u64,
    pub end: WalkEnd,
    pub tags: u32,
    /// The block was allocated before the recording's heap was counted from, and was still live.
    pub is_carried: bool,
    pub kind: BlockKind,
}

impl AllocationAt {
    /// A mapping is no part of the heap.
    pub fn is_mapping(&self) -> bool {
        self.kind == BlockKind::Mapping
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FreeAt {
    pub block: u64,
    pub time_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimedRecord {
    Sample(SampleAt),
    Switch(SwitchAt),
    Mark(MarkAt),
    Allocation(AllocationAt),
    Free(FreeAt),
}

impl TimedRecord {
    #[inline]
    pub fn time_ns(&self) -> u64 {
        match *self {
            Self::Sample(SampleAt { time_ns, .. })
            | Self::Switch(SwitchAt { time_ns, .. })
            | Self::Mark(MarkAt { time_ns, .. })
            | Self::Allocation(AllocationAt { time_ns, .. })
            | Self::Free(FreeAt { time_ns, .. }) => time_ns,
        }
    }
}

/// Remembers the last values, from which the next record is a step.
#[derive(Default)]
pub struct DeltaCoder {
    time_ns: u64,
    cpu_ns: u64,
    wall_ns: u64,
    switch_time_ns: u64,
    mark_time_ns: u64,
    heap_time_ns: u64,
    event_time_ns: u64,
    /// The number of the last allocation.
    pub last_block: u64,
}

impl DeltaCoder {
    #[inline]
    pub fn encode<W: io::Write>(&mut self, record: &TimedRecord, out: &mut ChunkWriter<W>) {
        match record {
            TimedRecord::Sample(sample) => out.put(&Sample {
                thread: sample.thread,
                stack: sample.stack,
                time_step: step_to(&mut self.time_ns, sample.time_ns),
                weight_step: step_to(&mut self.cpu_ns, sample.cpu_ns),
                flags: sample.flags(),
                tags: sample.tags,
                wall_step: step_to(&mut self.wall_ns, sample.wall_ns),
                repeats: sample.count.saturating_sub(1) as u32,
                blame_ns: sample.blame_ns,
            }),
            TimedRecord::Allocation(allocation) => {
                self.last_block += 1;
                out.put(&Allocation {
                    thread: allocation.thread,
                    stack: allocation.stack,
                    time_step: step_to(&mut self.heap_time_ns, allocation.time_ns),
                    size: allocation.size,
                    more_bytes: allocation.bytes.saturating_sub(allocation.size),
                    more_objects: allocation.objects.saturating_sub(1),
                    tags: allocation.tags,
                    end: allocation.end as u8,
                    is_carried: allocation.is_carried,
                    kind: allocation.kind as u8,
                });
            }
            TimedRecord::Free(free) => out.put(&Free {
                time_step: step_to(&mut self.heap_time_ns, free.time_ns),
                distance: self.last_block - free.block,
            }),
            &TimedRecord::Mark(MarkAt { thread, time_ns, isolate, name, kind, value }) => {
                let time_step = step_to(&mut self.mark_time_ns, time_ns);
                out.put(&Mark { thread, time_step, name, kind: kind as u8, value, isolate });
            }
            TimedRecord::Switch(switch) => out.put(&Switch {
                thread: switch.thread,
                time_step: step_to(&mut self.switch_time_ns, switch.time_ns),
                isolate: switch.isolate,
                entered: switch.entered,
            }),
        }
    }

    /// Writes a sample of one of the other events, which count from 1.
    pub fn encode_event<W: io::Write>(&mut self, event: u32, sample: &SampleAt, out: &mut ChunkWriter<W>) {
        let &SampleAt { thread, stack, time_ns, cpu_ns: amount, tags, .. } = sample;
        let time_step = step_to(&mut self.event_time_ns, time_ns);
        out.put(&EventSample { event, thread, stack, time_step, amount, flags: sample.flags(), tags });
    }

    /// Like [`Self::decode`], for an [`EventSample`]. It also returns the event's number.
    pub(super) fn decode_event(&mut self, body: &[u8], contents: &Contents) -> Option<(usize, SampleAt)> {
        let EventSample { event, thread, stack, time_step, amount, flags, tags } = EventSample::parse(body)?;
        contents.start.other_events.get((event as usize).checked_sub(1)?)?;
        check_indexes(contents, thread, stack, tags)?;
        let (time_ns, (source, end)) = (step_by(&mut self.event_time_ns, time_step), parse_flags(flags)?);
        let sample = SampleAt {
            thread,
            stack,
            time_ns,
            cpu_ns: amount,
            wall_ns: 0,
            blame_ns: 0,
            count: 1,
            source,
            end,
            tags,
        };
        Some((event as usize, sample))
    }

    /// Returns `None` for a record that is malformed or refers to something that `contents` lacks.
    #[inline]
    pub(super) fn decode(&mut self, tag: u64, body: &[u8], contents: &Contents) -> Option<TimedRecord> {
        match tag {
            Sample::TAG => {
                let sample = Sample::parse(body)?;
                check_indexes(contents, sample.thread, sample.stack, sample.tags)?;
                let (source, end) = parse_flags(sample.flags)?;
                Some(TimedRecord::Sample(SampleAt {
                    thread: sample.thread,
                    stack: sample.stack,
                    time_ns: step_by(&mut self.time_ns, sample.time_step),
                    cpu_ns: step_by(&mut self.cpu_ns, sample.weight_step),
                    wall_ns: step_by(&mut self.wall_ns, sample.wall_step),
                    blame_ns: sample.blame_ns,
                    count: if sample.blame_ns > 0 { 0 } else { u64::from(sample.repeats) + 1 },
                    source,
                    end,
                    tags: sample.tags,
                }))
            }
            Allocation::TAG => {
                let allocation = Allocation::parse(body)?;
                check_indexes(contents, allocation.thread, allocation.stack, allocation.tags)?;
                self.last_block += 1;
                let time_ns = step_by(&mut self.heap_time_ns, allocation.time_step);
                Some(TimedRecord::Allocation(AllocationAt {
                    block: self.last_block,
                    thread: allocation.thread,
                    stack: allocation.stack,
                    time_ns,
                    size: allocation.size,
                    bytes: allocation.size.saturating_add(allocation.more_bytes),
                    objects: allocation.more_objects.saturating_add(1),
                    end: WalkEnd::from_number(allocation.end)?,
                    tags: allocation.tags,
                    is_carried: allocation.is_carried || time_ns < contents.start.heap_since_ns,
                    kind: BlockKind::from_number(allocation.kind)?,
                }))
            }
            Free::TAG => {
                let Free { time_step, distance } = Free::parse(body)?;
                let block = self.last_block.checked_sub(distance)?;
                let time_ns = step_by(&mut self.heap_time_ns, time_step);
                Some(TimedRecord::Free(FreeAt { block, time_ns }))
            }
            Mark::TAG => {
                let Mark { thread, time_step, name, kind, value, isolate } = Mark::parse(body)?;
                contents.threads.get(thread as usize)?;
                let (time_ns, kind) =
                    (step_by(&mut self.mark_time_ns, time_step), MarkKind::from_number(kind)?);
                Some(TimedRecord::Mark(MarkAt { thread, time_ns, isolate, name, kind, value }))
            }
            Switch::TAG => {
                let Switch { thread, time_step, isolate, entered } = Switch::parse(body)?;
                contents.threads.get(thread as usize)?;
                let time_ns = step_by(&mut self.switch_time_ns, time_step);
                Some(TimedRecord::Switch(SwitchAt { thread, time_ns, isolate, entered }))
            }
            _ => None,
        }
    }
}

#[inline]
fn check_indexes(contents: &Contents, thread: u32, stack: u32, tags: u32) -> Option<()> {
    contents.threads.get(thread as usize)?;
    contents.stacks.get(stack as usize)?;
    contents.tags.get(tags as usize).map(drop)
}

#[inline]
fn parse_flags(flags: u8) -> Option<(Source, WalkEnd)> {
    Some((
        Source::from_number(flags & ((1 << SOURCE_BITS) - 1))?,
        WalkEnd::from_number(flags >> SOURCE_BITS)?,
    ))
}

/// Moves `last` to `value`, and returns the step.
#[inline]
fn step_to(last: &mut u64, value: u64) -> i64 {
    value.wrapping_sub(std::mem::replace(last, value)) as i64
}

/// Moves `last` by `step`, and returns the value.
#[inline]
fn step_by(last: &mut u64, step: i64) -> u64 {
    *last = last.wrapping_add_signed(step);
    *last
}

pub(super) fn is_timed(tag: u64) -> bool {
    matches!(tag, Sample::TAG | EventSample::TAG | Switch::TAG | Mark::TAG | Allocation::TAG | Free::TAG)
}
