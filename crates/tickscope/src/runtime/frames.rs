//! What the signal handler is told of the frames of generated code that has no frame pointer.

use std::ops::Range;

use tickscope_probe::link;
use tickscope_unwind::{Host, Processor};

/// The frame of generated code that keeps no frame pointer, at some instruction. Offsets are in bytes upwards from the
/// stack pointer there, and are multiples of 8.
///
/// ```
/// use tickscope::{Code, FrameLayout};
///
/// // push rbx; sub rsp, 16; call rsi; add rsp, 16; pop rbx; ret
/// let code = Code::builder("leaf", 0x7000_0000, 13)
///     .frame(1, FrameLayout::of_size(8))
///     .frame(5, FrameLayout::of_size(24))
///     .frame(11, FrameLayout::of_size(8))
///     .frame(12, FrameLayout::of_size(0))
///     .register()?;
/// # Ok::<(), tickscope::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameLayout(tickscope_unwind::FrameLayout);

impl FrameLayout {
    /// The code has lowered the stack pointer by this many bytes since its first instruction.
    pub const fn of_size(size: u32) -> Self {
        Self(tickscope_unwind::FrameLayout { size, frame_pointer: None, link: None })
    }

    /// The caller's `rbp` or `x29` is saved here. Say so if the code puts anything else in that register. On aarch64 it
    /// has to be just below `x30`.
    #[must_use]
    pub const fn frame_pointer_at(self, offset: u32) -> Self {
        Self(tickscope_unwind::FrameLayout { frame_pointer: Some(offset), ..self.0 })
    }

    /// On aarch64, `x30` is saved here. It has no effect on x86-64.
    #[must_use]
    pub const fn link_at(self, offset: u32) -> Self {
        Self(tickscope_unwind::FrameLayout { link: Some(offset), ..self.0 })
    }

    fn check(self) -> Result<(), &'static str> {
        let tickscope_unwind::FrameLayout { size, frame_pointer, link } = self.0;
        let is_misplaced = |offset: &u32| !offset.is_multiple_of(8) || *offset >= size;
        if !size.is_multiple_of(8) || frame_pointer.iter().chain(&link).any(is_misplaced) {
            return Err("a frame's size and offsets have to be multiples of 8, and its offsets inside it");
        }
        if size > tickscope_unwind::FrameLayout::MAX_SIZE || Host::rule_from_layout(self.0).is_none() {
            return Err(
                "a frame is too large, or saves its frame pointer too far from its return address; keep a frame pointer there",
            );
        }
        Ok(())
    }
}

/// The frames of one piece of code, by offset.
#[derive(Clone, Debug, Default)]
pub(super) struct Frames {
    pub frameless: Vec<Range<u32>>,
    /// Each holds from its offset to the next.
    pub layouts: Vec<(u32, FrameLayout)>,
}

impl Frames {
    pub fn is_empty(&self) -> bool {
        self.frameless.is_empty() && self.layouts.is_empty()
    }

    pub fn ends(&self) -> impl Iterator<Item = u32> {
        self.frameless.iter().map(|range| range.end).chain(self.layouts.iter().map(|&(offset, _)| offset))
    }

    pub fn check(&self) -> Result<(), &'static str> {
        self.layouts.iter().try_for_each(|(_, layout)| layout.check())
    }

    /// Has the signal handler take exactly these for the frames at `addresses`. The layouts have to be in order.
    pub fn apply(&self, addresses: &Range<u64>) {
        let at = |offset: u32| addresses.start + u64::from(offset);
        let mark = link::get().mark_frameless;
        mark(addresses.start, addresses.end, false);
        for range in &self.frameless {
            mark(at(range.start), at(range.end), true);
        }

        let set_layout = link::up_to_date_agent().unwrap_or(&link::OWN).set_frame_layout;
        let mut start = addresses.start;
        let mut word = if self.layouts.is_empty() { 0 } else { FrameLayout::of_size(0).0.to_word() };
        for &(offset, layout) in &self.layouts {
            set_layout(start, at(offset), word);
            (start, word) = (at(offset), layout.0.to_word());
        }
        set_layout(start, addresses.end, word);
    }
}
