//! What a language runtime adds to a walk: its interpreter's frames, and what it knows of its generated code.

use tickscope_wire::event::Frame;

pub trait Guest {
    /// Goes back to the interpreter's innermost frame.
    fn rewind(&mut self);

    /// Where the next interpreter frame belongs on the native stack, or `u64::MAX` if there is none left.
    fn next_position(&self) -> u64;

    /// Takes the next interpreter frame.
    fn take(&mut self) -> Frame;

    /// False while generated code's frames must not be read.
    fn is_walkable(&self) -> bool;

    /// Whether generated code has no frame at this instruction.
    fn is_frameless(&self, pc: u64) -> bool;

    /// Whether generated code may be CPython's trampolines, which in some builds keep no frame pointer.
    fn has_trampolines(&self) -> bool;

    /// The words to pass on as hints, for a frame that is walked by its frame pointer alone.
    fn hints(&self, pc: u64, fp: u64, is_leaf: bool) -> [Option<Hint>; 2];
}

/// Where to find a word that the walk copies into the sample, and that only the collector can make sense of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    At(u64),
    /// Where the return address would be, if the code had no frame.
    FramelessReturnAddress,
}

/// The guest of a thread that runs only native code.
pub struct NoGuest;

impl Guest for NoGuest {
    fn rewind(&mut self) {}

    fn next_position(&self) -> u64 {
        u64::MAX
    }

    fn take(&mut self) -> Frame {
        Frame::default()
    }

    fn is_walkable(&self) -> bool {
        true
    }

    fn is_frameless(&self, _pc: u64) -> bool {
        false
    }

    fn has_trampolines(&self) -> bool {
        false
    }

    fn hints(&self, _pc: u64, _fp: u64, _is_leaf: bool) -> [Option<Hint>; 2] {
        [None; 2]
    }
}
