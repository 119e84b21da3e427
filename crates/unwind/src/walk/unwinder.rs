//! The main loop of a walk, which goes from leaf to root and merges an interpreter's frames with the machine's.
//!
//! The first pass follows only pc, sp and fp, by cached rules. A rare row of the tables needs some other register of a
//! frame that is not the leaf. The walk then makes a second pass, which recovers every register of every frame.

use core::convert::Infallible;

use tickscope_wire::event::{Frame, WalkEnd};

use super::cursor::Cursor;
use super::fast_path::FastPath;
use super::output::{FrameWriter, Walk};
use super::step::{Step, Stepper, Stop};
use super::trail::{Trail, TrailUpdate};
use crate::cache::RuleCache;
use crate::guest::{Caller, FollowerStep, FramePlace, Guest};
use crate::memory::Memory;
use crate::modules::{Module, Modules};
use crate::processor::Processor;
use crate::registers::FrameRegisters;
use crate::tables::Tables;

/// An interpreter frame that is further than this below a native frame belongs to another stack.
const MAX_POSITION_LAG: u64 = 64 << 10;
/// Skipped frames never fill the buffer, so this ends a walk that skips through a cycle.
const MAX_SKIPPED: usize = 1 << 16;

/// What a walk reads. A cache and a trail serve the walks of one process, and so of one processor.
pub struct Unwinder<'w, M, L, G> {
    pub memory: &'w mut M,
    pub modules: &'w mut L,
    pub guest: &'w mut G,
    pub cache: &'w RuleCache,
    pub trail: Option<&'w mut Trail>,
}

impl<M: Memory, L: Modules, G: Guest> Unwinder<'_, M, L, G> {
    /// Writes the [`Frame`]s of a thread that was interrupted with `registers`, leaf first, without the
    /// first `skip` machine frames.
    #[inline]
    pub fn walk<P: Processor>(self, registers: &FrameRegisters<P>, skip: usize, frames: &mut [u64]) -> Walk
    where
        L::Tables: Tables<P>,
    {
        let Self { memory, modules, guest, cache, trail } = self;
        let mut walker = Walker { stepper: Stepper::new(memory, modules, cache, registers), guest, skip };
        let (mut stop, mut depth) = Trail::update(trail, cache, |trail| walker.pass::<false>(frames, trail));
        if stop == Stop::UnknownRegister {
            (stop, depth) = walker.second_pass(frames);
        }
        let end = match stop {
            Stop::End(end) => end,
            Stop::UnknownRegister => WalkEnd::BadRule,
        };
        Walk { depth, end, rule_misses: walker.stepper.rule_misses }
    }
}

struct Walker<'w, P: Processor, M, L, G> {
    stepper: Stepper<'w, P, M, L>,
    guest: &'w mut G,
    skip: usize,
}

impl<P: Processor, M: Memory, L: Modules<Tables: Tables<P>>, G: Guest> Walker<'_, P, M, L, G> {
    #[cold]
    #[inline(never)]
    fn second_pass(&mut self, frames: &mut [u64]) -> (Stop, usize) {
        self.pass::<true>(frames, &mut TrailUpdate::default())
    }

    /// Returns why the pass stopped, and how many frames it wrote.
    #[inline(always)]
    fn pass<const ALL_REGISTERS: bool>(
        &mut self,
        frames: &mut [u64],
        trail: &mut TrailUpdate<'_>,
    ) -> (Stop, usize) {
        let mut frames = FrameWriter::new(frames);
        let Err(stop) = self.take_frames::<ALL_REGISTERS>(&mut frames, trail);
        (stop, frames.depth())
    }

    /// The loop ends only with a [`Stop`]. Reaching the root is one too.
    #[inline(always)]
    fn take_frames<const ALL_REGISTERS: bool>(
        &mut self,
        frames: &mut FrameWriter<'_>,
        trail: &mut TrailUpdate<'_>,
    ) -> Result<Infallible, Stop> {
        let mut cursor = self.stepper.start();
        self.guest.rewind();
        let mut has_fast_path = !ALL_REGISTERS;
        if let Some(follower) = self.guest.follower() {
            follower.restart();
            has_fast_path = false;
        }
        let mut last_module = Module { start: 0, end: 0, cache_id: 0 };
        let mut sp_may_be_low = false;
        // The number of machine frames between the leaf and the cursor.
        let mut index = 0_usize;
        loop {
            let module = self.module_at(cursor.address(), &mut last_module);
            if module.is_none() && !self.guest.is_walkable() {
                return Err(WalkEnd::Withheld.into());
            }
            // A rule can be costly, so none is looked up for a frame that the follower takes, unless its sp depends on one.
            let early_rule = sp_may_be_low.then(|| self.stepper.rule(module, cursor, self.guest));
            if let Some(rule) = early_rule {
                cursor.sp = self.stepper.corrected_sp(rule, cursor);
            }
            if let Some(FollowerStep { caller, shown }) =
                self.ask_follower(cursor, module.is_some(), frames.depth())
            {
                if let Some(frame) = shown
                    && index >= self.skip
                {
                    frames.push(frame)?;
                }
                if caller == Caller::NONE {
                    return Err(WalkEnd::Root.into());
                } else if !P::could_be_code(caller.return_address) {
                    return Err(WalkEnd::NoUnwindInfo.into());
                }
                cursor = Cursor::caller(caller.return_address, caller.sp, caller.fp);
                index = index.wrapping_add(1);
                sp_may_be_low = false;
                continue;
            }
            let rule = match early_rule {
                Some(rule) => rule,
                None => self.stepper.rule(module, cursor, self.guest),
            };
            let Step { address, caller } = self.stepper.step::<ALL_REGISTERS>(module, rule, cursor, index);

            self.write_guest_frames(cursor, caller.ok(), frames)?;
            if index >= self.skip {
                frames.push(Frame::new(address, module.is_some()))?;
            } else if index > MAX_SKIPPED {
                return Err(WalkEnd::Depth.into());
            }

            cursor = caller?;
            index = index.wrapping_add(1);
            // A signal frame holds the exact stack pointer of the code that was interrupted.
            sp_may_be_low = P::cfa_may_be_low(rule) && !cursor.is_interrupted();

            let is_ordinary =
                !sp_may_be_low && !cursor.is_interrupted() && last_module.contains(cursor.address());
            if has_fast_path && is_ordinary && index >= self.skip {
                let fast_path = FastPath {
                    memory: self.stepper.memory,
                    cache: self.stepper.cache,
                    module: &last_module,
                    guest_position: self.guest.next_position(),
                };
                let taken = frames.push_many(|free| fast_path.take_frames::<P>(&mut cursor, free, trail));
                index = index.wrapping_add(taken);
            }
        }
    }

    /// Shows a frame to the follower, if there is one. No table vouches for the caller that it gives, so that ends the
    /// walk's trust.
    #[inline(always)]
    fn ask_follower(&mut self, cursor: Cursor, is_in_module: bool, depth: usize) -> Option<FollowerStep> {
        let Cursor { sp, fp, .. } = cursor;
        let is_interrupted = cursor.is_interrupted();
        let place = FramePlace { pc: cursor.address(), sp, fp, is_interrupted, is_in_module, depth };
        let mut step = self.guest.follower()?.follow(place)?;
        self.stepper.memory.distrust();
        step.caller.return_address = self.stepper.memory.strip_signature(step.caller.return_address);
        Some(step)
    }

    /// Most frames are in the module of the frame before, so `last` is tried first.
    #[inline(always)]
    fn module_at<'m>(&mut self, address: u64, last: &'m mut Module) -> Option<&'m Module> {
        if !last.contains(address) {
            *last = self.stepper.modules.find(address, self.stepper.memory.trust())?;
        }
        Some(last)
    }

    /// Writes the interpreter frames that the machine frame at `cursor` runs, which go on its leaf side. The last machine
    /// frame has no `caller`, and gets all that are left.
    #[inline(always)]
    fn write_guest_frames(
        &mut self,
        cursor: Cursor,
        caller: Option<Cursor>,
        frames: &mut FrameWriter<'_>,
    ) -> Result<(), WalkEnd> {
        let frame = caller.map_or(0..u64::MAX, |caller| cursor.sp..caller.sp);
        while self.guest.next_position() < frame.end
            && frame.start.saturating_sub(self.guest.next_position()) <= MAX_POSITION_LAG
        {
            let place = frames.reserve()?;
            *place = self.guest.take().0;
        }
        Ok(())
    }
}
