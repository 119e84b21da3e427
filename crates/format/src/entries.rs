//! The records that there can be any number of. Each is written as steps from the one before.

use std::io;

use tickscope_wire::event::{Source, WalkEnd};

use super::chunks;
use super::contents::Contents;
use super::records::{Allocation, Free, Record, Sample, Switch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleAt {
    pub thread: u32,
    pub stack: u32,
    pub time_ns: u64,
    pub cpu_ns: u64,
    pub wall_ns: u64,
    pub count: u64,
    pub source: Source,
    pub end: WalkEnd,
    pub tags: u32,
}

impl SampleAt {
    /// The part of it that lies in a range of time. A sleeper's sample stands for many, up to its own time.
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
pub struct AllocationAt {
    /// Its number in the recording. When writing, that is given by the order.
    pub block: u64,
    pub thread: u32,
    pub stack: u32,
    pub time_ns: u64,
    pub size: u64,
    /// What it stands for.
    pub bytes: u64,
    pub objects: u64,
    pub end: WalkEnd,
    pub tags: u32,
    /// It was allocated before the recording's heap was counted from, and was still live.
    pub is_carried: bool,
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
    Allocation(AllocationAt),
    Free(FreeAt),
}

impl TimedRecord {
    #[inline]
    pub fn time_ns(&self) -> u64 {
        match *self {
            Self::Sample(SampleAt { time_ns, .. })
            | Self::Switch(SwitchAt { time_ns, .. })
            | Self::Allocation(AllocationAt { time_ns, .. })
            | Self::Free(FreeAt { time_ns, .. }) => time_ns,
        }
    }
}

/// The last values, which entries are written as steps from.
#[derive(Default)]
pub struct DeltaCoder {
    time_ns: u64,
    cpu_ns: u64,
    wall_ns: u64,
    switch_time_ns: u64,
    heap_time_ns: u64,
    /// The number of the last allocation.
    pub last_block: u64,
}

impl DeltaCoder {
    #[inline]
    pub fn encode<W: io::Write>(&mut self, entry: &TimedRecord, out: &mut chunks::ChunkWriter<W>) {
        let step = |last: &mut u64, value: u64| value.wrapping_sub(std::mem::replace(last, value)) as i64;
        match *entry {
            TimedRecord::Sample(SampleAt {
                thread,
                stack,
                time_ns,
                cpu_ns,
                wall_ns,
                count,
                source,
                end,
                tags,
            }) => out.put(&Sample {
                thread,
                stack,
                time_step: step(&mut self.time_ns, time_ns),
                weight_step: step(&mut self.cpu_ns, cpu_ns),
                flags: source as u8 | (end as u8) << 3,
                tags,
                wall_step: step(&mut self.wall_ns, wall_ns),
                repeats: count.saturating_sub(1) as u32,
            }),
            TimedRecord::Allocation(AllocationAt {
                thread,
                stack,
                time_ns,
                size,
                bytes,
                objects,
                end,
                tags,
                is_carried,
                ..
            }) => {
                self.last_block += 1;
                let (more_bytes, more_objects) = (bytes.saturating_sub(size), objects.saturating_sub(1));
                let time_step = step(&mut self.heap_time_ns, time_ns);
                out.put(&Allocation {
                    thread,
                    stack,
                    time_step,
                    size,
                    more_bytes,
                    more_objects,
                    tags,
                    end: end as u8,
                    is_carried,
                });
            }
            TimedRecord::Free(FreeAt { block, time_ns }) => {
                out.put(&Free {
                    time_step: step(&mut self.heap_time_ns, time_ns),
                    distance: self.last_block - block,
                });
            }
            TimedRecord::Switch(SwitchAt { thread, time_ns, isolate, entered }) => {
                out.put(&Switch {
                    thread,
                    time_step: step(&mut self.switch_time_ns, time_ns),
                    isolate,
                    entered,
                });
            }
        }
    }

    #[inline]
    pub(super) fn decode(&mut self, tag: u64, body: &[u8], contents: &Contents) -> Option<TimedRecord> {
        let step = |last: &mut u64, step: i64| {
            *last = last.wrapping_add_signed(step);
            *last
        };
        let are_there = |thread: u32, stack: u32, tags: u32| {
            contents
                .threads
                .get(thread as usize)
                .and(contents.stacks.get(stack as usize))
                .and(contents.tags.get(tags as usize))
        };
        if tag == Allocation::TAG {
            let Allocation {
                thread,
                stack,
                time_step,
                size,
                more_bytes,
                more_objects,
                tags,
                end,
                is_carried,
            } = Allocation::parse(body)?;
            are_there(thread, stack, tags)?;
            self.last_block += 1;
            let time_ns = step(&mut self.heap_time_ns, time_step);
            return Some(TimedRecord::Allocation(AllocationAt {
                block: self.last_block,
                thread,
                stack,
                time_ns,
                size,
                is_carried: is_carried || time_ns < contents.start.heap_since_ns,
                bytes: size.saturating_add(more_bytes),
                objects: more_objects.saturating_add(1),
                end: WalkEnd::from_number(end)?,
                tags,
            }));
        }
        if tag == Free::TAG {
            let Free { time_step, distance } = Free::parse(body)?;
            let block = self.last_block.checked_sub(distance)?;
            return Some(TimedRecord::Free(FreeAt {
                block,
                time_ns: step(&mut self.heap_time_ns, time_step),
            }));
        }
        if tag == Switch::TAG {
            let Switch { thread, time_step, isolate, entered } = Switch::parse(body)?;
            contents.threads.get(thread as usize)?;
            return Some(TimedRecord::Switch(SwitchAt {
                thread,
                time_ns: step(&mut self.switch_time_ns, time_step),
                isolate,
                entered,
            }));
        }
        let Sample { thread, stack, time_step, weight_step, flags, tags, wall_step, repeats } =
            Sample::parse(body)?;
        are_there(thread, stack, tags)?;
        Some(TimedRecord::Sample(SampleAt {
            thread,
            stack,
            time_ns: step(&mut self.time_ns, time_step),
            cpu_ns: step(&mut self.cpu_ns, weight_step),
            wall_ns: step(&mut self.wall_ns, wall_step),
            count: u64::from(repeats) + 1,
            source: Source::from_number(flags & 7)?,
            end: WalkEnd::from_number(flags >> 3)?,
            tags,
        }))
    }
}

pub(super) fn is_entry(tag: u64) -> bool {
    matches!(tag, Sample::TAG | Switch::TAG | Allocation::TAG | Free::TAG)
}
