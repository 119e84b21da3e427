//! What a walk gives: frames in the caller's buffer, and a summary.

use core::slice::IterMut;

use tickscope_wire::event::{Frame, WalkEnd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walk {
    /// How many frames were written.
    pub depth: usize,
    pub end: WalkEnd,
    /// How often the tables were read.
    pub rule_misses: u32,
}

/// Fills a buffer with frames. The buffer's length is the depth limit.
pub struct FrameWriter<'a> {
    free: IterMut<'a, u64>,
    capacity: usize,
}

impl<'a> FrameWriter<'a> {
    #[inline]
    pub fn new(frames: &'a mut [u64]) -> Self {
        Self { capacity: frames.len(), free: frames.iter_mut() }
    }

    #[inline]
    pub fn depth(&self) -> usize {
        self.capacity.wrapping_sub(self.free.len())
    }

    /// The place for one more frame, which then counts as written.
    #[inline]
    pub fn reserve(&mut self) -> Result<&'a mut u64, WalkEnd> {
        self.free.next().ok_or(WalkEnd::Depth)
    }

    #[inline]
    pub fn push(&mut self, frame: Frame) -> Result<(), WalkEnd> {
        *self.reserve()? = frame.0;
        Ok(())
    }

    /// Lends the free places to `write`, which returns how many it has filled. Returns that number too.
    #[inline]
    pub fn push_many(&mut self, write: impl FnOnce(&mut [u64]) -> usize) -> usize {
        let free = core::mem::take(&mut self.free).into_slice();
        let written = write(free);
        self.free = free.get_mut(written..).unwrap_or_default().iter_mut();
        written
    }
}
