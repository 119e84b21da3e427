//! The loops that take most frames of most stacks.
//!
//! They take only ordinary frames: those in the same module, whose rule is already known, whose saved words can be read
//! directly, and which come before the next interpreter frame. At any other they stop, and leave it to the main loop.

use tickscope_wire::event::Frame;

use super::cursor::Cursor;
use super::lookup::cached_rule;
use super::trail::{TrailStep, TrailUpdate};
use crate::cache::RuleCache;
use crate::memory::Memory;
use crate::modules::Module;
use crate::processor::Processor;
use crate::rule::{Kind, Rule};

pub struct FastPath<'a, M> {
    pub memory: &'a M,
    pub cache: &'a RuleCache,
    pub module: &'a Module,
    /// Where the next interpreter frame belongs.
    pub guest_position: u64,
}

impl<M: Memory> FastPath<'_, M> {
    /// Writes frames from `cursor` on, which is a caller's. Leaves `cursor` at the first that it did not take, and returns
    /// how many it took.
    #[inline(never)]
    pub fn take_frames<P: Processor>(
        &self,
        cursor: &mut Cursor,
        frames: &mut [u64],
        trail: &mut TrailUpdate<'_>,
    ) -> usize {
        let cache_id = self.module.cache_id;
        // Each `Cursor::caller` here tells the compiler that `pc` is a return address, which frees a register.
        let mut here = Cursor::caller(cursor.pc, cursor.sp, cursor.fp);
        let mut taken = 0_usize;
        while self.module.contains(here.address()) {
            trail.drop_below(here.sp);
            let rule = match trail.old {
                [step, ..] if step.pc == here.pc && step.cache_id == cache_id => {
                    *cursor = here;
                    let count =
                        self.replay::<P>(trail.old, cursor, frames.get_mut(taken..).unwrap_or_default());
                    here = Cursor::caller(cursor.pc, cursor.sp, cursor.fp);
                    trail.keep(count);
                    taken = taken.wrapping_add(count);
                    trail.old.split_off_first().map(|step| step.rule)
                }
                _ => cached_rule(self.cache, self.module, here),
            };
            if let Some(rule) = rule
                && rule.is_ordinary()
                && let Some(caller) = self.caller::<P>(rule, here)
                && P::could_be_code(caller.pc)
                && let Some(frame) = frames.get_mut(taken)
            {
                *frame = Frame::new(here.address(), true).0;
                trail.push(TrailStep::new(here, rule, cache_id));
                here = caller;
                taken = taken.wrapping_add(1);
            } else {
                break;
            }
        }
        *cursor = here;
        taken
    }

    /// Takes frames for as long as each leads to the same caller as in the last walk, and returns how many. `cursor` is at
    /// the first of `steps`, and is left at the last that matched, whose frame is not taken.
    #[inline(never)]
    fn replay<P: Processor>(&self, steps: &[TrailStep], cursor: &mut Cursor, frames: &mut [u64]) -> usize {
        let Some((&(mut step), later_steps)) = steps.split_first() else { return 0 };
        let mut here = Cursor::caller(cursor.pc, cursor.sp, cursor.fp);
        let mut taken = 0_usize;
        for (&next, frame) in later_steps.iter().zip(frames) {
            match self.caller::<P>(step.rule, here) {
                Some(caller) if caller.pc == next.pc && step.cache_id == next.cache_id => here = caller,
                _ => break,
            }
            // An address in a module has none of the flag bits of a `Frame`, so it is one as it stands.
            *frame = step.pc.wrapping_sub(1);
            step = next;
            taken = taken.wrapping_add(1);
        }
        *cursor = here;
        taken
    }

    /// The caller by an ordinary rule, if direct reads give it and no interpreter frame comes first.
    #[inline(always)]
    fn caller<P: Processor>(&self, rule: Rule, Cursor { sp, fp, .. }: Cursor) -> Option<Cursor> {
        let cfa = if rule.is(Kind::FromSp) { sp } else { fp }.wrapping_add(P::cfa_offset(rule));
        let pc =
            self.memory.strip_signature(self.memory.read_directly(cfa.wrapping_sub(P::pc_below_cfa(rule)))?);
        let fp = match P::fp_below_cfa(rule) {
            None => fp,
            Some(below) => self.memory.read_directly(cfa.wrapping_sub(below))?,
        };
        (sp < cfa && cfa <= self.guest_position).then_some(Cursor::caller(pc, cfa, fp))
    }
}
