//! Emptying one process's arena.

use std::sync::Mutex;

use tickscope_wire::event::{Event, Frame, Free, Load, NoticePart, Sample, Tags};
use tickscope_wire::ring::{Corrupt, Reader};
use tickscope_wire::{Arena, Counter, Settings};

use super::{Allocation, Fact, SampleHeader, Update, padded_name};
use crate::catalog::{self, Catalog, Use};

/// A notice is refused at its source well before this.
const MAX_NOTICE_BYTES: usize = 200 << 20;
const LONGEST_DRAIN_NS: u64 = 3_600_000_000_000;

#[derive(Default)]
pub struct Drain {
    lanes: Vec<Lane>,
    notices: Reader,
    /// The parts so far of a notice, or `None` after some were lost.
    notice: Option<Vec<u8>>,
    uses: Vec<Use>,
    /// The last stack that had hints, without them.
    repaired: Vec<u64>,
    /// A free can be in an earlier lane than its allocation, so it waits until that is sure to have been read.
    frees: Vec<Free>,
    /// The arena's counters as of the last call.
    counted: Vec<u64>,
}

#[derive(Default)]
struct Lane {
    reader: Reader,
    /// The last sample's frames, root first. Emptied by corruption, so that no later sample builds on it.
    stack: Vec<u64>,
}

impl Drain {
    /// Hands over all that has been written since the last call, and returns the share of the fullest lane that was in use.
    /// `began_ns` is a time before the call, and `buffer` is scratch space that any number of drains can share.
    pub fn drain(
        &mut self,
        arena: Arena<'_>,
        buffer: &mut Vec<u64>,
        catalog: &Mutex<Catalog>,
        began_ns: u64,
        mut accept: impl FnMut(Update<'_>),
    ) -> f64 {
        buffer.resize(buffer.len().max(arena.geometry().lane_words), 0);
        self.lanes.resize_with(self.lanes.len().max(arena.lanes_used()), Lane::default);
        // In this order, every notice that came before one of these samples is read before it.
        let rings = || (0..).map_while(|index| arena.ring(index));
        self.lanes.iter_mut().zip(rings()).for_each(|(lane, ring)| lane.reader.catch_up(ring));
        let notices_share = self.read_notices(arena, buffer, catalog, &mut accept);
        catalog::lock(catalog).late_uses(&mut self.uses);
        if !self.uses.is_empty() {
            accept(Update::Late(&self.uses));
        }
        let mut fullest = 0;
        for (lane, ring) in self.lanes.iter_mut().zip(rings()) {
            let mut words_read = 0;
            while let Some(record) = lane.reader.next(ring, buffer).transpose() {
                let event = record.and_then(|(kind, words)| {
                    words_read += words.len() + 1;
                    Event::decode(kind, words).ok_or(Corrupt)
                });
                match event.and_then(|event| {
                    update_for(event, &mut lane.stack, &mut self.repaired, catalog, &mut self.uses)
                }) {
                    Ok(Update::Free(free)) => self.frees.push(free),
                    Ok(update) => accept(update),
                    Err(Corrupt) => {
                        lane.stack.clear();
                        accept(Update::Count(Counter::LostCorrupt, 1));
                    }
                }
            }
            fullest = fullest.max(words_read);
        }
        // A time that lies far ahead has been overwritten, and must not make a free wait for ever.
        let is_due = |free: &mut Free| free.time_ns.wrapping_sub(began_ns).wrapping_sub(1) > LONGEST_DRAIN_NS;
        // A block is withdrawn before it is freed, whichever lanes the two came by.
        self.frees.sort_by_key(|free| !free.is_pool_chunk);
        self.frees.extract_if(.., is_due).for_each(|free| accept(Update::Free(free)));
        self.counted.resize(Counter::ALL.len(), 0);
        for (&counter, counted) in Counter::ALL.iter().zip(&mut self.counted) {
            let total = arena.counter(counter);
            if total > *counted {
                accept(Update::Count(counter, total - std::mem::replace(counted, total)));
            }
        }
        self.uses.clear();
        notices_share.max(fullest as f64 / arena.geometry().lane_words as f64)
    }

    /// Returns the share of their ring that was in use.
    fn read_notices(
        &mut self,
        arena: Arena<'_>,
        buffer: &mut [u64],
        catalog: &Mutex<Catalog>,
        accept: &mut impl FnMut(Update<'_>),
    ) -> f64 {
        let Some(ring) = arena.notices() else { return 0.0 };
        self.notices.catch_up(ring);
        let mut words_read = 0;
        while let Some(record) = self.notices.next(ring, buffer).transpose() {
            words_read += record.as_ref().map_or(0, |(_, words)| words.len() + 1);
            let understood = record.ok().and_then(|(kind, words)| {
                let Event::Notice(NoticePart { is_first, is_last, bytes }) = Event::decode(kind, words)?
                else {
                    return None;
                };
                let mut notice = self.notice.take().or_else(|| is_first.then(Vec::new))?;
                notice.truncate(if is_first { 0 } else { usize::MAX });
                notice.extend(bytes.iter());
                self.notice = Some(notice).filter(|notice| notice.len() <= MAX_NOTICE_BYTES);
                if is_last { catalog::lock(catalog).apply(&self.notice.take()?) } else { Some(()) }
            });
            if understood.is_none() {
                self.notice = None;
                accept(Update::Count(Counter::LostCorrupt, 1));
            }
        }
        words_read as f64 / ring.capacity() as f64
    }
}

fn update_for<'a>(
    event: Event<'_>,
    stack: &'a mut Vec<u64>,
    repaired: &'a mut Vec<u64>,
    catalog: &Mutex<Catalog>,
    uses: &'a mut Vec<Use>,
) -> Result<Update<'a>, Corrupt> {
    uses.clear();
    Ok(match event {
        Event::Sample { sample, cost_ns } => {
            let shared = sample.shared_frames as usize;
            if shared > stack.len() || shared + sample.new_frames.len() > *Settings::DEPTHS.end() as usize {
                return Err(Corrupt);
            }
            stack.truncate(shared);
            stack.extend(sample.new_frames.iter().rev());
            let mut catalog = catalog::lock(catalog);
            let stack = match stack.iter().any(|&frame| Frame(frame).is_hint()) {
                true => {
                    catalog.follow_hints(stack, sample.time_ns, repaired);
                    repaired
                }
                false => stack,
            };
            catalog.uses(sample.tags, stack, sample.time_ns, uses);
            if let Sample { block: Some(block), thread, time_ns, tags, end, .. } = sample {
                return Ok(Update::Allocation(Allocation { thread, time_ns, tags, end, block }, stack, uses));
            }
            let tick = SampleHeader {
                thread: sample.thread,
                time_ns: sample.time_ns,
                weight_ns: sample.weight_ns,
                source: sample.source,
                end: sample.end,
                cost_ns,
                rule_misses: sample.rule_misses,
                tags: sample.tags,
                ..SampleHeader::default()
            };

            Update::Sample(tick, stack, uses)
        }
        Event::Switch(switch) => {
            catalog::lock(catalog).uses(
                Tags { isolate: switch.isolate, ..Tags::default() },
                &[],
                switch.time_ns,
                uses,
            );
            Update::Switch(switch, uses)
        }
        Event::Free(free) => Update::Free(free),
        Event::TimerChoice(choice) => Update::TimerChoice(choice),
        Event::Notice(_) => return Err(Corrupt),
        Event::Thread(thread) => Update::Fact(Fact::Thread {
            key: thread.key,
            name: padded_name(&thread.name),
            wants_timer: thread.wants_timer,
        }),
        Event::Load(Load { time_ns, start, end, bias, headers, build_id, path }) => {
            let (build_id, path) = (build_id.iter().collect(), path.iter().collect());
            Update::Fact(Fact::Load(Load { time_ns, start, end, bias, headers, build_id, path }, None))
        }
        Event::Unload(unload) => Update::Fact(Fact::Unload(unload)),
    })
}
