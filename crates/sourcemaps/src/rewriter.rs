//! Putting original functions and lines into stacks, on their way from an engine to a pipeline.
//!
//! A stack with a new place is held until the worker has found its original. All later updates wait behind it, so the
//! pipeline gets them in their order. Meanwhile the engine goes on sampling and draining.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SendError, Sender};

use rustc_hash::FxHashMap;
use tickscope_recorder::catalog::{OriginalPlace, Reference, ScriptPlace};
use tickscope_recorder::{ProcessId, Subscriber, Update};
use tickscope_wire::event::Frame;

use super::held::Held;
use super::worker::{self, Request};

/// Past this much, the engine waits for the worker. Its rings may then overflow, which is counted.
const MAX_HELD_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Rewriter {
    /// It is started at the first place, so most recordings have none.
    worker: Option<Sender<Vec<Request>>>,
    /// They are sent together, because waking the worker costs more than most answers.
    unsent: Vec<Request>,
    pids: FxHashMap<ProcessId, u32>,
    held: VecDeque<(ProcessId, Held)>,
    held_bytes: usize,
    /// Scratch space for one rewritten stack.
    frames: Vec<u64>,
    references: Vec<Reference>,
}

fn places<'a>(update: &Update<'a>) -> impl Iterator<Item = &'a Arc<ScriptPlace>> {
    let references = match *update {
        Update::Sample(_, _, references) | Update::Allocation(_, _, references) => references,
        _ => &[],
    };
    references.iter().filter_map(|reference| match reference {
        Reference::Script(_, place) => Some(place),
        _ => None,
    })
}

fn is_ready(update: &Update<'_>) -> bool {
    places(update).all(|place| place.original.get().is_some())
}

impl Rewriter {
    /// Hands the update on to `next`, now or in a later call.
    pub fn accept(&mut self, process: ProcessId, update: &Update<'_>, next: &mut dyn Subscriber) {
        self.ask_worker(process, update);
        if self.held.is_empty() && is_ready(update) {
            return self.hand_on(process, update, next);
        }
        let held = Held::new(update);
        self.held_bytes += held.bytes();
        self.held.push_back((process, held));
        while self.held_bytes > MAX_HELD_BYTES {
            self.send_requests();
            self.hand_on_oldest(next);
        }
    }

    /// Hands on the updates that no longer have to wait. Call it after each batch.
    pub fn release(&mut self, next: &mut dyn Subscriber) {
        self.send_requests();
        while self.held.front().is_some_and(|(_, held)| held.lend(is_ready)) {
            self.hand_on_oldest(next);
        }
    }

    /// Waits for the worker, and hands on all that is left.
    pub fn finish(&mut self, next: &mut dyn Subscriber) {
        self.send_requests();
        while !self.held.is_empty() {
            self.hand_on_oldest(next);
        }
    }

    fn ask_worker(&mut self, process: ProcessId, update: &Update<'_>) {
        match update {
            Update::ProcessStarted(record) => _ = self.pids.insert(process, record.pid),
            Update::ProcessEnded(_) => {
                self.pids.remove(&process);
                if self.worker.is_some() || !self.unsent.is_empty() {
                    self.unsent.push(Request::Forget(process));
                }
            }
            _ => {}
        }
        for place in places(update) {
            if place.original.get().is_some() || place.is_asked.swap(true, Relaxed) {
                continue;
            }
            let pid = self.pids.get(&process).copied().unwrap_or(0);
            self.unsent.push(Request::Find { process, pid, place: Arc::clone(place) });
        }
    }

    fn send_requests(&mut self) {
        if !self.unsent.is_empty()
            && let Err(SendError(requests)) =
                self.worker.get_or_insert_with(worker::start).send(std::mem::take(&mut self.unsent))
        {
            for request in requests {
                if let Request::Find { place, .. } = request {
                    _ = place.original.set(OriginalPlace::default());
                }
            }
        }
    }

    fn hand_on_oldest(&mut self, next: &mut dyn Subscriber) {
        if let Some((process, held)) = self.held.pop_front() {
            self.held_bytes -= held.bytes();
            held.lend(|update| self.hand_on(process, update, next));
        }
    }

    /// It waits for any original that the update still lacks.
    fn hand_on(&mut self, process: ProcessId, update: &Update<'_>, next: &mut dyn Subscriber) {
        let has_places = places(update).next().is_some();
        match *update {
            Update::Sample(sample, frames, references) if has_places => {
                self.rewrite(frames, references);
                next.accept(process, &Update::Sample(sample, &self.frames, &self.references));
            }
            Update::Allocation(block, frames, references) if has_places => {
                self.rewrite(frames, references);
                next.accept(process, &Update::Allocation(block, &self.frames, &self.references));
            }
            _ => next.accept(process, update),
        }
    }

    fn rewrite(&mut self, frames: &[u64], references: &[Reference]) {
        self.frames.clear();
        self.references.clear();
        let mut copied = 0;
        for reference in references {
            let Reference::Script(index, place) = reference else {
                self.references.push(reference.clone());
                continue;
            };
            let OriginalPlace { site, calls, files } = place.original.wait();
            self.references.extend(site.as_ref().or(place.site.as_ref()).cloned().map(Reference::Site));
            self.references.extend(files.iter().cloned().map(Reference::SourceFile));
            if calls.is_empty() {
                continue;
            }
            self.frames.extend(&frames[copied..*index as usize]);
            copied = *index as usize + 1;
            for (function, line) in calls {
                self.frames.push(Frame::interpreted(function.id as u32, *line).0);
                self.references.push(Reference::Definition(Arc::clone(function)));
            }
        }
        self.frames.extend(&frames[copied..]);
    }
}
