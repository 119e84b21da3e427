//! Merging an interpreter's frames, from the shadow stack and from its own walker, into one sequence for the walk.

use core::sync::atomic::Ordering::Relaxed;

use tickscope_unwind::{Follower, FrameLayout, Guest, SimulatedCpu};
use tickscope_wire::event::{Frame, Tags};

use crate::context::{Context, InterpreterFrame, Walker};
use crate::link::{OWN, table};

/// Stands in for the next frame when there is none. Its position is above every other.
const NONE: InterpreterFrame = InterpreterFrame { function: 0, line: 0, position: u64::MAX };

pub(crate) struct Interpreter<'a, 'f> {
    follower: Option<&'a mut (dyn Follower + 'f)>,
    context: &'a Context,
    is_walkable: bool,
    /// How many frames of the shadow stack are still to be read.
    shadow_left: usize,
    /// The next frame of the shadow stack.
    from_shadow: InterpreterFrame,
    /// The walker's own word, and its next frame.
    cursor: usize,
    from_walker: InterpreterFrame,
    /// The lesser position of the two frames.
    next_position: u64,
}

impl<'a, 'f> Interpreter<'a, 'f> {
    /// # Safety
    ///
    /// The context's pointers are null or valid, and its thread does not change it
    /// while this value is used.
    #[inline]
    pub unsafe fn new(context: &'a Context, follower: Option<&'a mut (dyn Follower + 'f)>) -> Self {
        let is_walkable = context.state.load(Relaxed) & Tags::UNSAFE_TO_WALK == 0;
        Self {
            follower,
            context,
            is_walkable,
            shadow_left: 0,
            from_shadow: NONE,
            cursor: 0,
            from_walker: NONE,
            next_position: u64::MAX,
        }
    }

    #[inline]
    pub fn simulated_cpu(&self) -> Option<SimulatedCpu> {
        // SAFETY: the caller of `new` promised that the pointer is null or valid.
        let cpu = unsafe { self.context.simulator.load(Relaxed).as_ref() }?;
        if !self.is_walkable {
            return None;
        }
        let [pc, sp, fp, link] =
            [&cpu.pc, &cpu.sp, &cpu.fp, &cpu.link].map(|register| register.load(Relaxed));
        Some(SimulatedCpu {
            pc,
            sp,
            fp,
            link,
            stack: cpu.stack_start..cpu.stack_end,
            host_address: cpu.host_address,
        })
    }

    #[inline]
    fn advance_shadow(&mut self) {
        let Some(index) = self.shadow_left.checked_sub(1) else {
            self.from_shadow = NONE;
            return;
        };
        self.shadow_left = index;
        // SAFETY: the frames below the depth are set.
        self.from_shadow = unsafe { self.context.shadow.load(Relaxed).add(index).read() };
    }

    #[inline]
    fn advance_walker(&mut self) {
        // SAFETY: the caller of `new` promised that the pointer is null or valid.
        let Some(&Walker { next, data, position }) = (unsafe { self.context.walker.load(Relaxed).as_ref() })
        else {
            return;
        };
        let mut frame = InterpreterFrame::default();
        // SAFETY: whoever set the walker promised that a signal handler may call it in this way.
        if !unsafe { next(data, &mut self.cursor, &mut frame) } {
            frame = NONE;
        } else if frame.position == 0 {
            frame.position = position;
        }
        self.from_walker = frame;
    }
}

impl Guest for Interpreter<'_, '_> {
    #[inline]
    fn rewind(&mut self) {
        if self.is_walkable {
            self.shadow_left = self.context.shadow_depth.load(Relaxed) as usize;
            self.cursor = 0;
            self.advance_shadow();
            self.advance_walker();
            self.next_position = self.from_shadow.position.min(self.from_walker.position);
        }
    }

    #[inline]
    fn next_position(&self) -> u64 {
        self.next_position
    }

    fn take(&mut self) -> Frame {
        let (shadow, walker) = (self.from_shadow, self.from_walker);
        let frame = if shadow.position <= walker.position {
            self.advance_shadow();
            shadow
        } else {
            self.advance_walker();
            walker
        };
        self.next_position = self.from_shadow.position.min(self.from_walker.position);
        Frame::interpreted(frame.function, frame.line)
    }

    #[inline]
    fn is_walkable(&self) -> bool {
        self.is_walkable
    }

    #[inline]
    fn follower(&mut self) -> Option<&mut dyn Follower> {
        Some(&mut **self.follower.as_mut()?)
    }

    fn is_frameless(&self, pc: u64) -> bool {
        table::chosen().is_some_and(|table| (table.is_frameless)(pc))
    }

    fn frame_layout(&self, address: u64) -> Option<FrameLayout> {
        let table = table::chosen().filter(|table| table.has_every_field()).unwrap_or(&OWN);
        FrameLayout::from_word((table.frame_layout)(address))
    }
}
