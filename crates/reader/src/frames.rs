//! The two stacks of a sample: the native one that a reader is given, and the guest one that it fills.

use core::ops::Range;

use tickscope_unwind::Caller;

/// All zeros is valid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NativeFrame {
    /// An address inside the instruction that is running. For a caller, this is the return address less one.
    pub pc: u64,
    /// The frame's own memory runs from here up to its caller's `sp`.
    pub sp: u64,
    /// The frame pointer's register, whatever the function uses it for.
    pub fp: u64,
    /// It was stopped at an arbitrary instruction, which `pc` is the start of: it is the leaf, or a signal interrupted it.
    pub is_interrupted: bool,
    /// A reader has taken the step from it.
    pub is_generated: bool,
    /// How many words of the sample lie on its leaf side.
    pub slot: u32,
    /// The start of that reader's module, and what it noted. See [`crate::Target::step_notes`].
    pub stepped_by: u64,
    /// While the step is being taken, these are the notes of the frame's callee if the same reader stepped from that.
    pub notes: StepNotes,
}

/// What a step found out about its frame, so that the reader's `walk` need not find it again.
pub type StepNotes = [u64; 3];

/// A reader's step from a native frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub caller: Caller,
    /// The native frame that the sample has for it, if any: its own address, or one in a module that has the same code.
    pub shown: Option<u64>,
    pub notes: StepNotes,
}

impl Step {
    /// The sample leaves the frame out, since guest frames stand for it.
    #[inline]
    pub fn hidden(caller: Caller) -> Self {
        Self { caller, shown: None, notes: [0; 3] }
    }

    #[inline]
    pub fn shown(caller: Caller, address: u64) -> Self {
        Self { shown: Some(address), ..Self::hidden(caller) }
    }
}

/// What a thread is doing for its runtime. The numbers are the ids of states that every process has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Compiling = 2,
    CollectingGarbage = 3,
}

/// The native frames of a sample, leaf first. The walk may have ended before the root.
#[derive(Clone, Copy)]
pub struct NativeStack<'a>(pub &'a [NativeFrame]);

impl NativeStack<'_> {
    /// The index that stands for the root side of every frame.
    pub fn end(self) -> usize {
        self.0.len()
    }

    /// The memory of a frame. The outermost has none, since its end is not known.
    pub fn extent(self, index: usize) -> Option<Range<u64>> {
        let [frame, caller] = self.0.get(index..)?.first_chunk()?;
        Some(frame.sp..caller.sp)
    }

    /// The first frame from index `from` on whose memory holds `address`.
    pub fn holding(self, from: usize, address: u64) -> Option<usize> {
        // Where the caller is on another stack, the distance to it is no frame.
        const MAX_FRAME_BYTES: u64 = 1 << 20;
        (from..self.end()).find(|&index| {
            self.extent(index).is_some_and(|extent| {
                extent.contains(&address) && extent.end.wrapping_sub(extent.start) <= MAX_FRAME_BYTES
            })
        })
    }

    /// The first frame from index `from` on that runs this code.
    pub fn running(self, from: usize, code: &Range<u64>) -> Option<usize> {
        self.0.get(from..)?.iter().position(|frame| code.contains(&frame.pc))?.checked_add(from)
    }
}

/// A guest frame that has no name yet. Its words mean whatever its reader likes. All zeros is valid.
///
/// Names are cached by `kind`, `code` and `check`, and lines by those and `position`. So together they must tell apart
/// any two functions that differ in name, file or lines, even if one was freed and the other took its address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RawFrame {
    pub kind: u8,
    /// The function, mostly by an address.
    pub code: u64,
    /// A digest of what would differ in another function at that address.
    pub check: u64,
    /// The place in the function, such as the offset of an instruction.
    pub position: u64,
    /// Anything else that helps to describe the function. It is no part of the key.
    pub detail: u64,
}

impl RawFrame {
    /// With this bit in its kind, a frame stands for a piece of machine code, and its position is the offset of its `pc`.
    /// The reader describes the code, and is asked for the [`crate::Reader::calls`] there instead of a line. Code that has
    /// moved is other code, so the key has to hold its address.
    pub const COMPILED: u8 = 0x80;

    #[inline]
    pub fn is_compiled(&self) -> bool {
        self.kind & Self::COMPILED != 0
    }
}

/// The guest frames that a reader has found, leaf first. A reader pushes those that one native frame runs, and then
/// places them.
pub struct RawFrames<'a> {
    /// Each frame, with the index of its native frame.
    room: &'a mut [(RawFrame, usize)],
    length: usize,
    placed: usize,
    last_index: usize,
    has_overflowed: bool,
    state: Option<State>,
}

impl<'a> RawFrames<'a> {
    pub fn new(room: &'a mut [(RawFrame, usize)]) -> Self {
        Self { room, length: 0, placed: 0, last_index: 0, has_overflowed: false, state: None }
    }

    /// Tags the sample, unless the program has set a state of its own.
    pub fn set_state(&mut self, state: State) {
        self.state = Some(state);
    }

    pub fn state(&self) -> Option<State> {
        self.state
    }

    /// Returns `None` at the depth limit, which bounds any loop that pushes in each round.
    #[inline]
    pub fn push(&mut self, frame: RawFrame) -> Option<()> {
        let Some(place) = self.room.get_mut(self.length) else {
            self.has_overflowed = true;
            return None;
        };
        *place = (frame, usize::MAX);
        self.length = self.length.wrapping_add(1);
        Some(())
    }

    /// Puts the frames that were pushed since the last call on the leaf side of the native frame at `index`. Frames that
    /// are never placed go on the root side of all. Guest frames keep their order whatever the index.
    pub fn place(&mut self, index: usize) {
        self.last_index = self.last_index.max(index);
        for (_, place) in self.room.get_mut(self.placed..self.length).unwrap_or_default() {
            *place = self.last_index;
        }
        self.placed = self.length;
    }

    /// Like [`Self::place`], for only the innermost frame that has no place yet.
    pub fn place_next(&mut self, index: usize) {
        if self.placed < self.length
            && let Some((_, place)) = self.room.get_mut(self.placed)
        {
            self.last_index = self.last_index.max(index);
            *place = self.last_index;
            self.placed = self.placed.wrapping_add(1);
        }
    }

    /// Places the frames that a walk had pushed when it broke off, at the next native frame that runs the interpreter's
    /// `code`. On the root side of all, they would seem to have called the thread's first function.
    pub fn place_rest(&mut self, native: NativeStack<'_>, code: &Range<u64>) {
        let from = if self.placed == 0 { 0 } else { self.last_index.saturating_add(1) };
        if let Some(index) = native.running(from, code) {
            self.place(index);
        }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The frame that was pushed after `depth` others.
    pub fn get(&self, depth: usize) -> Option<RawFrame> {
        Some(self.found().get(depth)?.0)
    }

    /// Reverses the frames after the first `length`, for a list that runs from the root. None of them may be placed yet.
    pub fn reverse_after(&mut self, length: usize) {
        self.room.get_mut(length..self.length).unwrap_or_default().reverse();
    }

    /// Takes back all frames but the first `length`.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
        self.placed = self.placed.min(length);
        self.last_index = self.room.get(self.placed.wrapping_sub(1)).map_or(0, |&(_, index)| index);
    }

    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    pub fn found(&self) -> &[(RawFrame, usize)] {
        self.room.get(..self.length).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERPRETER: Range<u64> = 100..200;

    /// Where two frames go if the walk breaks off after the second, having placed the first at `first_index`.
    fn places(pcs: [u64; 5], first_index: Option<usize>) -> [usize; 2] {
        let native = pcs.map(|pc| NativeFrame { pc, ..NativeFrame::default() });
        let mut room = [Default::default(); 2];
        let mut frames = RawFrames::new(&mut room);
        frames.push(RawFrame::default()).unwrap();
        if let Some(index) = first_index {
            frames.place(index);
        }
        frames.push(RawFrame::default()).unwrap();
        assert_eq!((frames.push(RawFrame::default()), frames.has_overflowed()), (None, true));
        frames.place_rest(NativeStack(&native), &INTERPRETER);
        room.map(|(_, index)| index)
    }

    #[test]
    fn frames_of_a_walk_that_broke_off_stay_under_the_interpreter() {
        assert_eq!(places([1, 100, 2, 101, 3], None), [1, 1]);
        assert_eq!(places([1, 100, 2, 101, 3], Some(1)), [1, 3]);
        assert_eq!(places([1, 100, 2, 3, 4], Some(1)), [1, usize::MAX]);
    }
}
