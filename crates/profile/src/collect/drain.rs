//! Emptying one process's arena.

use tickscope_wire::event::{Event, Load};
use tickscope_wire::ring::{Corrupt, Reader};
use tickscope_wire::{Arena, Counter, Settings};

use super::{Fact, Tick, Update, padded_name};

#[derive(Default)]
pub struct Drain {
    lanes: Vec<Lane>,
    counted: [u64; Counter::ALL.len()],
}

#[derive(Default)]
struct Lane {
    reader: Reader,
    /// The last sample's frames, root first. Emptied by corruption, so that no later sample builds on it.
    stack: Vec<u64>,
}

impl Drain {
    /// Hands over all that has been written since the last call, and returns the share of the fullest lane that was in use.
    /// `buffer` is scratch space that any number of drains can share.
    pub fn drain(
        &mut self,
        arena: Arena<'_>,
        buffer: &mut Vec<u64>,
        mut accept: impl FnMut(Update<'_>),
    ) -> f64 {
        buffer.resize(buffer.len().max(arena.geometry().lane_words), 0);
        self.lanes.resize_with(self.lanes.len().max(arena.lanes_used()), Lane::default);
        let mut fullest = 0;
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let Some(ring) = arena.ring(index) else { continue };
            lane.reader.catch_up(ring);
            let mut words_read = 0;
            while let Some(record) = lane.reader.next(ring, buffer).transpose() {
                let event = record.and_then(|(kind, words)| {
                    words_read += words.len() + 1;
                    Event::decode(kind, words).ok_or(Corrupt)
                });
                match event.and_then(|event| update_for(event, &mut lane.stack)) {
                    Ok(update) => accept(update),
                    Err(Corrupt) => {
                        lane.stack.clear();
                        accept(Update::Count(Counter::LostCorrupt, 1));
                    }
                }
            }
            fullest = fullest.max(words_read);
        }
        for (&counter, counted) in Counter::ALL.iter().zip(&mut self.counted) {
            let total = arena.counter(counter);
            if total > *counted {
                accept(Update::Count(counter, total - std::mem::replace(counted, total)));
            }
        }
        fullest as f64 / arena.geometry().lane_words as f64
    }
}

fn update_for<'a>(event: Event<'_>, stack: &'a mut Vec<u64>) -> Result<Update<'a>, Corrupt> {
    Ok(match event {
        Event::Sample { sample, cost_ns } => {
            let shared = sample.shared_frames as usize;
            if shared > stack.len() || shared + sample.new_frames.len() > *Settings::DEPTHS.end() as usize {
                return Err(Corrupt);
            }
            stack.truncate(shared);
            stack.extend(sample.new_frames.iter().rev());
            let tick = Tick {
                thread: sample.thread,
                time_ns: sample.time_ns,
                weight_ns: sample.weight_ns,
                source: sample.source,
                end: sample.end,
                cost_ns,
                rule_misses: sample.rule_misses,
            };
            Update::Sample(tick, stack)
        }
        Event::Thread(thread) => {
            Update::Fact(Fact::Thread { key: thread.key, name: padded_name(&thread.name) })
        }
        Event::Load(Load { time_ns, start, end, bias, headers, build_id, path }) => {
            let (build_id, path) = (build_id.iter().collect(), path.iter().collect());
            Update::Fact(Fact::Load(Load { time_ns, start, end, bias, headers, build_id, path }))
        }
        Event::Unload(unload) => Update::Fact(Fact::Unload(unload)),
    })
}
