//! Running the readers for one sample.
//!
//! The native walk comes first, and a [`Capture`] follows it to note each frame. Then each reader walks its
//! interpreter's frames, those get names, and they are merged into the native ones.

use tickscope_reader::{NativeFrame, NativeStack, RawFrame, RawFrames, State, Step, Text, Thread};
use tickscope_unwind::{Follower, FollowerStep, FramePlace, Walk};
use tickscope_wire::event::{Frame, WalkEnd};
use tickscope_wire::interpreters::MAX_INTERPRETERS;

use crate::definitions::Definitions;
use crate::interpreter::Interpreter;
use crate::merge::{Placed, merge};
use crate::namer::{Namer, NoRoom};
use crate::workspace::Workspace;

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
    /// Which of the interpreters took a step, and which had frames or a state.
    has_stepped: [bool; MAX_INTERPRETERS],
    was_running: [bool; MAX_INTERPRETERS],
    is_cut_short: bool,
    is_broken: bool,
    state: Option<State>,
}

impl<'a> Capture<'a> {
    pub fn new(
        interpreters: &'a [Option<Interpreter>; MAX_INTERPRETERS],
        thread: &'a dyn Thread,
        workspace: &'a mut Workspace,
        native: &'a mut [NativeFrame],
        raw: &'a mut [(RawFrame, usize)],
        placed: &'a mut [Placed],
    ) -> Self {
        Self {
            interpreters,
            thread,
            workspace,
            native,
            native_count: 0,
            raw,
            placed,
            placed_count: 0,
            has_stepped: [false; _],
            was_running: [false; _],
            is_cut_short: false,
            is_broken: false,
            state: None,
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
        self.workspace.names.begin_sample();
        for (index, interpreter) in self.interpreters.iter().enumerate() {
            if let Some(interpreter) = interpreter {
                self.read_frames(index, interpreter, walk, definitions).ok()?;
            }
        }
        self.workspace.names.end_sample();

        let placed = self.placed.get_mut(..self.placed_count)?;
        placed.sort_unstable_by_key(|placed| (placed.slot, placed.order));
        merge(frames, walk.depth, placed);
        let depth = walk.depth.saturating_add(placed.len());
        let end = if self.is_cut_short || depth > frames.len() { WalkEnd::Depth } else { walk.end };
        Some(Walk { depth: depth.min(frames.len()), end, ..walk })
    }

    /// Walks, names and places the frames of the interpreter at `index` in the list.
    fn read_frames(
        &mut self,
        index: usize,
        interpreter: &Interpreter,
        walk: Walk,
        definitions: &mut dyn Definitions,
    ) -> Result<(), NoRoom> {
        let Workspace { names, readers, buffers, .. } = &mut *self.workspace;
        let native = NativeStack(self.native.get(..self.native_count).unwrap_or_default());
        let innermost = native.running(0, &interpreter.code);
        if innermost.is_some() || self.has_stepped.get(index) == Some(&true) {
            definitions.meet(index, interpreter);
        } else if walk.end == WalkEnd::Root && self.thread.suspended_task().is_none() {
            return Ok(());
        }
        let Some(mut target) = readers.target(index, interpreter, self.thread) else { return Ok(()) };
        let mut raw = RawFrames::new(self.raw);
        let is_whole = interpreter.language.reader().walk(&mut target, native, &mut raw).is_some();
        if !is_whole {
            raw.place_rest(native, &interpreter.code);
        }
        if let Some(was_running) = self.was_running.get_mut(index) {
            *was_running = !raw.is_empty() || raw.state().is_some();
        }
        self.is_broken |= !is_whole && !raw.has_overflowed();
        self.is_cut_short |= raw.has_overflowed();
        self.state = self.state.or(raw.state());

        let mut place = |frame: Frame, native_index: usize| {
            let slot = native.0.get(native_index).map_or(walk.depth as u32, |frame| frame.slot);
            if let Some(free) = self.placed.get_mut(self.placed_count) {
                *free = Placed { slot, order: self.placed_count as u32, frame };
                self.placed_count = self.placed_count.wrapping_add(1);
            } else {
                self.is_cut_short = true;
            }
        };
        let mut namer = Namer::new(interpreter.language, target, names, buffers, definitions);
        for (depth, (frame, native_index)) in raw.found().iter().enumerate() {
            match namer.frame(frame)? {
                Some(frame) => place(frame, *native_index),
                // An interpreter's innermost frame may be half built, and its caller then stands for it.
                None if depth == 0 && !frame.is_compiled() => {}
                None => place(namer.gap()?, *native_index),
            }
        }
        if !is_whole && !raw.has_overflowed() {
            let outermost = raw.found().last().map(|&(_, native_index)| native_index);
            place(namer.gap()?, outermost.or(innermost).unwrap_or(usize::MAX));
        }
        namer.copy_code();
        Ok(())
    }

    /// Whether a reader's chain of frames broke off. Call it after [`Self::finish`].
    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// What a reader found the thread to be doing. Call it after [`Self::finish`].
    pub fn state(&self) -> Option<State> {
        self.state
    }

    /// The bytes of the thread's [`tickscope_reader::Labels`], if it has any.
    pub fn labels(&mut self) -> Option<&[u8]> {
        let Workspace { readers, labels, .. } = &mut *self.workspace;
        for (index, (interpreter, has_stepped)) in self.interpreters.iter().zip(self.has_stepped).enumerate()
        {
            labels.clear();
            if has_stepped
                && let Some(interpreter) = interpreter
                && let Some(mut target) = readers.target(index, interpreter, self.thread)
                && interpreter.language.reader().labels(&mut target, labels).is_some()
                && !labels.as_bytes().is_empty()
            {
                return Some(labels.as_bytes());
            }
        }
        None
    }

    /// The name that the program has given the thread. Call it after [`Self::finish`].
    pub fn thread_name(&mut self) -> Option<Text<128>> {
        for (index, (interpreter, was_running)) in self.interpreters.iter().zip(self.was_running).enumerate()
        {
            let mut name = Text::default();
            if was_running
                && let Some(interpreter) = interpreter
                && let Some(mut target) = self.workspace.readers.target(index, interpreter, self.thread)
                && interpreter.language.reader().thread_name(&mut target, &mut name).is_some()
            {
                return Some(name);
            }
        }
        None
    }

    /// The first step that any reader offers, and the start of that reader's module.
    fn ask_readers(&mut self, frame: NativeFrame, is_in_module: bool) -> Option<(Step, u64)> {
        for (index, interpreter) in self.interpreters.iter().enumerate() {
            if let Some(interpreter) = interpreter
                && (!is_in_module || interpreter.code.contains(&frame.pc))
                && let Some(mut target) = self.workspace.readers.target(index, interpreter, self.thread)
            {
                let reader = interpreter.language.reader();
                let callee = self.native.get(self.native_count.wrapping_sub(1));
                let notes = callee.and_then(|callee| target.step_notes(callee)).unwrap_or_default();
                let frame = NativeFrame { notes, ..frame };
                let step = if is_in_module {
                    reader.step_in_module(&mut target, frame)
                } else {
                    reader.step(&mut target, frame, self.native_count == 0)
                };
                if let Some(step) = step {
                    *self.has_stepped.get_mut(index)? = true;
                    return Some((step, interpreter.code.start));
                }
            }
        }
        None
    }
}

impl Follower for Capture<'_> {
    fn restart(&mut self) {
        self.native_count = 0;
    }

    fn follow(&mut self, place: FramePlace) -> Option<FollowerStep> {
        let FramePlace { pc, sp, fp, is_interrupted, is_in_module, depth } = place;
        // With no room to note the frame, nothing would end a cycle of steps.
        if self.native_count >= self.native.len() {
            return None;
        }
        let mut frame =
            NativeFrame { pc, sp, fp, is_interrupted, slot: depth as u32, ..NativeFrame::default() };
        let found = self.ask_readers(frame, is_in_module);
        if let Some((Step { notes, .. }, stepped_by)) = found {
            frame = NativeFrame { is_generated: true, stepped_by, notes, ..frame };
        }
        *self.native.get_mut(self.native_count)? = frame;
        self.native_count = self.native_count.wrapping_add(1);
        let (Step { caller, shown, .. }, _) = found?;
        Some(FollowerStep {
            caller,
            shown: shown.map(|address| Frame::new(address, is_in_module || address != pc)),
        })
    }
}
