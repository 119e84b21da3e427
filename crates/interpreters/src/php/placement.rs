//! Matching groups of guest frames to the native frames that run them.
//!
//! No pointer leads from a group to its call of `execute_ex`, so they are paired in order. The counts differ at times.
//! `execute_ex` is *idle*, with no group, while it frees the variables of its last frame. And a group is *waiting*, with
//! no `execute_ex`, from when C code pushes its frame until it makes the call.

use core::ops::Range;

use tickscope_reader::{Architecture, NativeStack, RawFrames};

use super::names::{FIBER, MARKS};
use super::structures::{ExecuteData, Vm};

/// The marks in a raw frame's `detail`. This one is on the outermost frame of a group.
pub const ENDS_GROUP: u64 = 1;
/// An internal function that `zend_call_function` called, with no `execute_ex` between.
pub const CALLED_FROM_C: u64 = 2;
/// A generator that waits in `yield from`. It goes with the group of the one that runs for it.
pub const DELEGATES: u64 = 3;

/// `is_whole` says that the walk reached the end of the chain.
pub fn place_frames(vm: &Vm<'_>, native: NativeStack<'_>, frames: &mut RawFrames<'_>, is_whole: bool) {
    // What resumed a fiber ran on another native stack. Those frames are never placed, and so go on the root side of all.
    let mut length = 0_usize;
    let mut groups = 0_usize;
    while let Some(frame) = frames.get(length)
        && frame.kind != FIBER
    {
        groups = groups.wrapping_add(usize::from(frame.detail & MARKS == ENDS_GROUP));
        length = length.wrapping_add(1);
    }
    let mut matcher = Matcher::new(vm, native, groups);
    let lacks_groups = !is_whole && length == frames.len();
    if lacks_groups {
        matcher.idle = 0;
    }

    let mut last_index = None;
    let mut unplaced = 0;
    for depth in 0..length {
        let Some(frame) = frames.get(depth) else { return };
        let index = match frame.detail & MARKS {
            ENDS_GROUP => matcher.match_group(frame.detail & !MARKS),
            CALLED_FROM_C => matcher.match_internal(),
            // If the generator that ran has returned, the others go where it was resumed.
            DELEGATES => last_index.or_else(|| native.running(0, &vm.zend_generator_resume())),
            _ => continue,
        };
        let Some(index) = index else { return };
        for _ in unplaced..=depth {
            frames.place_next(index);
        }
        unplaced = depth.wrapping_add(1);
        last_index = Some(index);
    }
    if lacks_groups {
        frames.place(matcher.before_next_call().end);
    }
}

struct Matcher<'a> {
    vm: &'a Vm<'a>,
    native: NativeStack<'a>,
    /// The first native frame that is not yet accounted for.
    next: usize,
    idle: usize,
    waiting: usize,
    counts_cold_code: bool,
}

impl<'a> Matcher<'a> {
    fn new(vm: &'a Vm<'a>, native: NativeStack<'a>, groups: usize) -> Self {
        let mut matcher = Self { vm, native, next: 0, idle: 0, waiting: 0, counts_cold_code: false };
        let mut calls = matcher.calls(0..native.end()).count();
        if calls < groups {
            matcher.counts_cold_code = true;
            calls = matcher.calls(0..native.end()).count();
        }
        matcher.idle = calls.saturating_sub(groups);
        matcher.waiting = groups.saturating_sub(calls);
        matcher
    }

    /// Which of these native frames are calls of `execute_ex`.
    fn calls(&self, indices: Range<usize>) -> impl Iterator<Item = usize> {
        indices.filter(|&index| {
            self.native.0.get(index).is_some_and(|frame| self.vm.execute_ex().contains(&frame.pc))
                || (self.counts_cold_code && self.is_cold_call(index))
        })
    }

    /// GCC moves the rare paths of `execute_ex`, such as those that warn, out of its symbol's range. Such a frame is known
    /// by its size and its caller.
    fn is_cold_call(&self, index: usize) -> bool {
        let Some([frame, caller, ..]) = self.native.0.get(index..) else { return false };
        self.vm.thread.architecture() == Architecture::X86_64
            && caller.sp.wrapping_sub(frame.sp) == self.vm.layout.frame_bytes
            && self.vm.code.contains(&frame.pc)
            && self.vm.is_entry(caller.pc)
    }

    /// The native frames from `next` up to the next call of `execute_ex`.
    fn before_next_call(&self) -> Range<usize> {
        self.next..self.calls(self.next..self.native.end()).next().unwrap_or(self.native.end())
    }

    fn is_running(&self, index: usize, code: &Range<u64>) -> bool {
        self.native.0.get(index).is_some_and(|frame| code.contains(&frame.pc))
    }

    fn match_group(&mut self, outermost: u64) -> Option<usize> {
        if self.waiting > 0
            && let Some(entry) = self.entry_of(&self.vm.execute_data(outermost)?)
            && let Some(index) = self.before_next_call().find(|&index| self.is_running(index, &entry))
        {
            self.waiting = self.waiting.wrapping_sub(1);
            self.next = index.wrapping_add(1);
            return Some(index);
        }
        let mut skipped = self.idle;
        // An idle call is the innermost, unless it is running a destructor. The C code that wants a group's result often
        // has the place for it on its own stack, and the group's call is then the last one before that.
        if self.idle > 0
            && let Some(holder) =
                self.native.holding(self.next, self.vm.execute_data(outermost)?.return_value)
        {
            skipped = skipped.min(self.calls(self.next..holder).count().saturating_sub(1));
        }
        let index = self.calls(self.next..self.native.end()).nth(skipped)?;
        self.idle = self.idle.wrapping_sub(skipped);
        // The frame after the call is the entry that made it.
        self.next = index.saturating_add(2);
        Some(index)
    }

    /// The function by which C code runs this frame.
    fn entry_of(&self, frame: &ExecuteData) -> Option<Range<u64>> {
        Some(if frame.is_generator() {
            self.vm.zend_generator_resume()
        } else if self.vm.function(frame.function)?.name == 0 {
            self.vm.zend_execute()
        } else {
            self.vm.zend_call_function()
        })
    }

    fn match_internal(&mut self) -> Option<usize> {
        // Any idle call is of a callback of this function.
        if let Some(last_idle) = self.calls(self.next..self.native.end()).take(self.idle).last() {
            self.idle = 0;
            self.next = last_idle.saturating_add(2);
        }
        // The function may be about to call back, so the outermost `zend_call_function` is the one that called it.
        let frames = self.before_next_call();
        let entry = self.vm.zend_call_function();
        let Some(index) = frames.clone().rfind(|&index| self.is_running(index, &entry)) else {
            return Some(frames.end);
        };
        self.next = index.wrapping_add(1);
        Some(index)
    }
}
