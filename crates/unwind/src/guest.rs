//! What a language runtime adds to a walk: its interpreter's frames, and what it knows of its generated code.

use tickscope_wire::event::Frame;

use crate::layout::FrameLayout;

/// The defaults are those of a thread that runs only native code.
pub trait Guest {
    /// Goes back to the interpreter's innermost frame.
    fn rewind(&mut self) {}

    /// Where the next interpreter frame belongs on the native stack, or `u64::MAX` if there is none left.
    fn next_position(&self) -> u64 {
        u64::MAX
    }

    /// Takes the next interpreter frame.
    fn take(&mut self) -> Frame {
        Frame::default()
    }

    /// False while generated code's frames must not be read.
    fn is_walkable(&self) -> bool {
        true
    }

    /// Whether generated code has no frame at this instruction.
    fn is_frameless(&self, _pc: u64) -> bool {
        false
    }

    /// The frame that generated code has at this address, if its runtime has described that.
    fn frame_layout(&self, _address: u64) -> Option<FrameLayout> {
        None
    }

    #[inline]
    fn follower(&mut self) -> Option<&mut dyn Follower> {
        None
    }
}

/// A thread whose guest frames are added after the walk.
pub struct Followed<'a>(pub &'a mut dyn Follower);

impl Guest for Followed<'_> {
    fn follower(&mut self) -> Option<&mut dyn Follower> {
        Some(self.0)
    }
}

/// Is shown every native frame of a walk, and may know the caller of one that is generated code. This is how the readers
/// of unmodified interpreters take part. It makes the walk slower, because no frame can take the fast path.
pub trait Follower {
    /// The walk begins, or begins again.
    fn restart(&mut self);

    /// If this returns a step, the walk takes it in place of its own. It does so only a bounded number of times.
    fn follow(&mut self, frame: FramePlace) -> Option<FollowerStep>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FollowerStep {
    pub caller: Caller,
    /// What the walk writes for the frame, if anything.
    pub shown: Option<Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FramePlace {
    /// An address inside the instruction that is running.
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The frame is the leaf, or a signal interrupted it.
    pub is_interrupted: bool,
    pub is_in_module: bool,
    /// How many words the walk has written so far.
    pub depth: usize,
}

/// The registers that a function has when its call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub return_address: u64,
    pub sp: u64,
    pub fp: u64,
}

impl Caller {
    /// Says that a frame is the first on its stack, so that the walk has reached the root.
    pub const NONE: Self = Self { return_address: 0, sp: 0, fp: 0 };
    /// Says that the caller cannot be found, so that the walk ends as broken and does not guess.
    pub const UNKNOWN: Self = Self { return_address: 0, sp: u64::MAX, fp: 0 };
}

/// The guest of a thread that runs only native code.
pub struct NoGuest;

impl Guest for NoGuest {}
