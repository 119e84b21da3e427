//! Running the readers for one sample.
//!
//! The native walk comes first, and a [`Capture`] follows it to note each frame. Then each reader walks its
//! interpreter's frames, those get names, and they are merged into the native ones.

use tickscope_unwind::{Caller, Follower, FramePlace, Walk};
use tickscope_wire::event::{Frame, WalkEnd};

use crate::frames::{NativeFrame, NativeStack, RawFrame, RawFrames};
use crate::interpreter::Interpreter;
use crate::memory::digest;
use crate::names::NameCache;
use crate::reader::{Function, Notes, Target};
use crate::readers::Language;
use crate::text::Text;
use crate::thread::Thread;

pub use tickscope_wire::interpreters::MAX_INTERPRETERS;

/// What one series of samples keeps from each to the next. All zeros is valid, and is the default.
#[derive(Default)]
pub struct Workspace {
    names: NameCache,
    notes: [Notes; MAX_INTERPRETERS],
    function: Function,
}

impl Workspace {
    /// Each interpreter's notes, so that tests can show that no reader trusts them.
    pub fn notes_mut(&mut self) -> &mut [Notes; MAX_INTERPRETERS] {
        &mut self.notes
    }
}

impl Workspace {
    /// Call it when the list of interpreters has changed, or the definitions so far have been lost.
    pub fn clear(&mut self) {
        self.names.clear();
        self.notes = Default::default();
    }
}

/// A guest frame with its name, and where it goes in the sample. All zeros is valid.
#[derive(Clone, Copy, Default)]
pub struct Placed {
    /// How many of the native walk's words lie on its leaf side.
    slot: u32,
    /// Keeps frames with the same slot in their order.
    order: u32,
    frame: Frame,
}

/// Whoever is told what the numbers in frames stand for.
pub trait Definitions {
    /// From now on, [`Frame::of_lane_function`] with this number is this function. Returns `None` if there is no room.
    fn define(&mut self, number: u32, language: Language, function: &Function) -> Option<()>;

    /// The sample has native frames of this interpreter's, which is at `index` in the list, and may have been refused.
    fn meet(&mut self, _index: usize, _interpreter: &Interpreter) {}
}

/// One sample of one thread. Its three buffers are as long as the depth limit, and their contents do not matter.
pub struct Capture<'a> {
    interpreters: &'a [Option<Interpreter>; MAX_INTERPRETERS],
    thread: &'a dyn Thread,
    workspace: &'a mut Workspace,
    native: &'a mut [NativeFrame],
    native_count: usize,
    raw: &'a mut [(RawFrame, usize)],
    placed: &'a mut [Placed],
    placed_count: usize,
    /// Which of the interpreters had frames.
    was_running: [bool; MAX_INTERPRETERS],
}

/// A function could not be defined, so the sample has to be given up.
struct NoRoom;

impl<'a> Capture<'a> {
    pub fn new(
        interpreters: &'a [Option<Interpreter>; MAX_INTERPRETERS],
        thread: &'a dyn Thread,
        workspace: &'a mut Workspace,
        native: &'a mut [NativeFrame],
        raw: &'a mut [(RawFrame, usize)],
        placed: &'a mut [Placed],
    ) -> Self {
        let was_running = [false; MAX_INTERPRETERS];
        Self {
            interpreters,
            thread,
            workspace,
            native,
            native_count: 0,
            raw,
            placed,
            placed_count: 0,
            was_running,
        }
    }

    /// Adds the guest frames to those of the native walk that this has followed. Returns `None` if `definitions` had no
    /// room. The functions that did fit stay defined, so a later sample gets further.
    pub fn finish(
        &mut self,
        walk: Walk,
        frames: &mut [u64],
        definitions: &mut dyn Definitions,
    ) -> Option<Walk> {
        let Workspace { names, notes, function } = &mut *self.workspace;
        names.begin_sample();
        let native = NativeStack(self.native.get(..self.native_count)?);
        let mut is_cut_short = false;
        let all = self.interpreters.iter().zip(notes).zip(&mut self.was_running);
        for (index, ((interpreter, notes), was_running)) in all.enumerate() {
            let Some(interpreter) = interpreter else { continue };
            let innermost = native.running(0, &interpreter.code);
            if innermost.is_some() {
                definitions.meet(index, interpreter);
            } else if walk.end == WalkEnd::Root {
                continue;
            }
            let Some(mut target) = interpreter.target(self.thread, notes) else { continue };
            let mut raw = RawFrames::new(self.raw);
            let is_whole = interpreter.language.reader().walk(&mut target, native, &mut raw).is_some();
            if !is_whole {
                raw.place_rest(native, &interpreter.code);
            }
            *was_running = !raw.is_empty();
            is_cut_short |= raw.has_overflowed();

            let mut place = |frame: Frame, index: usize| {
                let slot = native.0.get(index).map_or(walk.depth as u32, |frame| frame.slot);
                if let Some(free) = self.placed.get_mut(self.placed_count) {
                    *free = Placed { slot, order: self.placed_count as u32, frame };
                    self.placed_count = self.placed_count.wrapping_add(1);
                } else {
                    is_cut_short = true;
                }
            };
            let mut namer = Namer { language: interpreter.language, target, names, function, definitions };
            for (depth, (frame, index)) in raw.found().iter().enumerate() {
                match namer.frame(frame).ok()? {
                    Some(frame) => place(frame, *index),
                    // The innermost frame may be half built, and its caller then stands for it.
                    None if depth == 0 => {}
                    None => place(namer.gap().ok()?, *index),
                }
            }
            if !is_whole && !raw.has_overflowed() {
                place(
                    namer.gap().ok()?,
                    raw.found().last().map_or(innermost.unwrap_or(usize::MAX), |&(_, index)| index),
                );
            }
        }

        names.end_sample();

        let placed = self.placed.get_mut(..self.placed_count)?;
        placed.sort_unstable_by_key(|placed| (placed.slot, placed.order));
        merge(frames, walk.depth, placed);
        let depth = walk.depth.saturating_add(placed.len());
        let end = if is_cut_short || depth > frames.len() { WalkEnd::Depth } else { walk.end };
        Some(Walk { depth: depth.min(frames.len()), end, ..walk })
    }

    /// The name that the program has given the thread. Call it after [`Self::finish`].
    pub fn thread_name(&mut self) -> Option<Text<128>> {
        let all = self.interpreters.iter().zip(&mut self.workspace.notes).zip(self.was_running);
        for ((interpreter, notes), was_running) in all {
            let mut name = Text::default();
            if was_running
                && let Some(interpreter) = interpreter
                && let Some(mut target) = interpreter.target(self.thread, notes)
                && interpreter.language.reader().thread_name(&mut target, &mut name).is_some()
            {
                return Some(name);
            }
        }
        None
    }
}

impl Follower for Capture<'_> {
    fn restart(&mut self) {
        self.native_count = 0;
    }

    fn follow(&mut self, FramePlace { pc, sp, fp, is_in_module, depth }: FramePlace) -> Option<Caller> {
        let mut frame = NativeFrame { pc, sp, fp, is_generated: false, slot: depth as u32 };
        let is_leaf = self.native_count == 0;
        // With no room to note the frame, nothing would end a cycle of steps.
        let free = self.native.get_mut(self.native_count)?;
        let caller =
            self.interpreters.iter().zip(&mut self.workspace.notes).find_map(|(interpreter, notes)| {
                let interpreter = interpreter.as_ref()?;
                if is_in_module && !interpreter.code.contains(&pc) {
                    return None;
                }
                let reader = interpreter.language.reader();
                let target = &mut interpreter.target(self.thread, notes)?;
                if is_in_module {
                    reader.step_in_module(target, frame)
                } else {
                    reader.step(target, frame, is_leaf)
                }
            });
        frame.is_generated = caller.is_some();
        *free = frame;
        self.native_count = self.native_count.wrapping_add(1);
        caller
    }
}

/// Turns one interpreter's raw frames into frames with a function and a line.
struct Namer<'a, 't> {
    language: Language,
    target: Target<'t>,
    names: &'a mut NameCache,
    function: &'a mut Function,
    definitions: &'a mut dyn Definitions,
}

impl Namer<'_, '_> {
    /// `None` if the function cannot be read.
    fn frame(&mut self, raw: &RawFrame) -> Result<Option<Frame>, NoRoom> {
        let kind = (self.language as u64) << 8 | u64::from(raw.kind);
        let function_key = digest(&[self.target.code.start, kind, raw.code, raw.check]);
        let frame_key = digest(&[function_key, raw.position]);
        if let Some(frame) = self.names.frame(frame_key) {
            return Ok(Some(frame));
        }
        let reader = self.language.reader();
        let number = match self.names.function(function_key) {
            Some(number) => number,
            None => {
                self.function.clear();
                if reader.describe(&mut self.target, raw, self.function).is_none() {
                    return Ok(None);
                }
                self.define(function_key)?
            }
        };
        let line = reader.line(&mut self.target, raw);
        let frame = Frame::of_lane_function(number, line.unwrap_or(0));
        // A line that could not be read may be there the next time.
        if line.is_some() {
            self.names.add_frame(frame_key, frame);
        }
        Ok(Some(frame))
    }

    /// The frame that stands in for those that could not be read.
    fn gap(&mut self) -> Result<Frame, NoRoom> {
        let key = digest(&[self.language as u64]);
        let number = match self.names.function(key) {
            Some(number) => number,
            None => {
                self.function.clear();
                for part in ["[unreadable ", self.language.name(), " frames]"] {
                    self.function.name.push(part.as_bytes());
                }
                self.define(key)?
            }
        };
        Ok(Frame::of_lane_function(number, 0))
    }

    fn define(&mut self, key: u64) -> Result<u32, NoRoom> {
        let number = self.names.next_number().ok_or(NoRoom)?;
        self.definitions.define(number, self.language, self.function).ok_or(NoRoom)?;
        self.names.add_function(key);
        Ok(number)
    }
}

/// Inserts `placed`, which is sorted, among the first `depth` frames. What no longer fits at the root end is dropped.
fn merge(frames: &mut [u64], depth: usize, placed: &[Placed]) {
    let mut unmoved = depth;
    for (before, &Placed { slot, frame, .. }) in placed.iter().enumerate().rev() {
        let slot = (slot as usize).min(unmoved);
        for index in (slot..unmoved).rev() {
            if let Some(&native) = frames.get(index)
                && let Some(place) = frames.get_mut(index.wrapping_add(before).wrapping_add(1))
            {
                *place = native;
            }
        }
        if let Some(place) = frames.get_mut(slot.wrapping_add(before)) {
            *place = frame.0;
        }
        unmoved = slot;
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    /// Tries every order of up to eight native and guest frames, with every depth limit that holds the native ones.
    #[test]
    fn merging_gives_the_leaf_end_of_the_true_stack() {
        for length in 0..=8 {
            for guest_bits in 0..1 << length {
                let truth: Vec<u64> = (1..=length).collect();
                let (mut native, mut placed) = (Vec::new(), Vec::new());
                for &word in &truth {
                    if guest_bits >> (word - 1) & 1 == 1 {
                        placed.push(Placed { slot: native.len() as u32, order: 0, frame: Frame(word) });
                    } else {
                        native.push(word);
                    }
                }
                for limit in native.len()..=truth.len() {
                    let mut frames = native.clone();
                    frames.resize(limit, 0);
                    merge(&mut frames, native.len(), &placed);
                    assert_eq!(frames, truth[..limit]);
                }
            }
        }
    }
}
