//! A repeat is a stack that was walked before, with the words that led the walk.
//!
//! From the same instruction and stack pointer, the same words give the same frames. They are compared from the leaf outwards,
//! so each word that is loaded is known by then to be a saved word of a live frame.

use super::cursor::Cursor;
use super::lookup::cached_rule;
use crate::cache::RuleCache;
use crate::memory::Trust;
use crate::modules::Modules;
use crate::processor::Processor;
use crate::registers::FrameRegisters;
use crate::rule::Kind;

const MAX_FRAMES: usize = 64;

/// All zeros is valid, and matches no stack.
#[repr(C)]
pub struct Repeat {
    pc: u64,
    sp: u64,
    /// The leaf's frame pointer, or zero if the walk did not depend on it.
    fp: u64,
    word_count: usize,
    depth: usize,
    /// Addresses and their values: each return address, and each saved frame pointer that a later frame was found by.
    words: [[u64; 2]; 2 * MAX_FRAMES],
    frames: [u64; MAX_FRAMES],
}

impl Default for Repeat {
    fn default() -> Self {
        Self {
            pc: 0,
            sp: 0,
            fp: 0,
            word_count: 0,
            depth: 0,
            words: [[0; 2]; 2 * MAX_FRAMES],
            frames: [0; MAX_FRAMES],
        }
    }
}

impl Repeat {
    /// Takes the frames of a whole walk, if ordinary rules from the cache give them all, in modules that stay. Otherwise
    /// this matches no stack afterwards.
    pub fn learn<P: Processor>(
        &mut self,
        registers: &FrameRegisters<P>,
        frames: &[u64],
        modules: &mut impl Modules,
        cache: &RuleCache,
        read: impl Fn(u64) -> Option<u64>,
        strip_signature: impl Fn(u64) -> u64,
    ) -> Option<()> {
        let leaf = Cursor::from_registers(registers, true);
        (self.sp, self.fp, self.word_count) = (0, 0, 0);
        self.frames.get_mut(..frames.len())?.copy_from_slice(frames);
        // Most code uses the frame pointer's register for other values, so that is compared only where it is followed.
        let (mut cursor, mut fp_place, mut is_fp_compared) = (leaf, None, false);
        let mut sp_may_be_low = false;
        for &caller in frames.get(1..)? {
            let rule = cached_rule(cache, &modules.find(cursor.address(), Trust::Certain)?, cursor)?;
            if !rule.is_ordinary() || (sp_may_be_low && rule.is(Kind::FromSp)) {
                return None;
            }
            sp_may_be_low = P::cfa_may_be_low(rule);
            if rule.is(Kind::FromFp) && !core::mem::replace(&mut is_fp_compared, true) {
                match fp_place {
                    Some(place) => self.push(place, cursor.fp)?,
                    None => self.fp = Some(cursor.fp).filter(|&fp| fp != 0)?,
                }
            }
            let cfa =
                if rule.is(Kind::FromSp) { cursor.sp } else { cursor.fp }.wrapping_add(P::cfa_offset(rule));
            let pc_place = cfa.wrapping_sub(P::pc_below_cfa(rule));
            let signed_pc = read(pc_place)?;
            self.push(pc_place, signed_pc)?;
            let mut fp = cursor.fp;
            if let Some(below) = P::fp_below_cfa(rule) {
                (fp_place, is_fp_compared) = (Some(cfa.wrapping_sub(below)), false);
                fp = read(fp_place?)?;
            }
            cursor = Some(Cursor::caller(strip_signature(signed_pc), cfa, fp))
                .filter(|next| next.address() == caller)?;
        }
        modules.find(cursor.address(), Trust::Certain)?;
        if !modules.have_all_stayed() {
            return None;
        }
        (self.pc, self.sp, self.depth) = (leaf.pc, leaf.sp, frames.len());
        Some(())
    }

    fn push(&mut self, address: u64, value: u64) -> Option<()> {
        *self.words.get_mut(self.word_count)? = [address, value];
        self.word_count = self.word_count.wrapping_add(1);
        Some(())
    }

    /// The frames, if the stack is the one that was learned.
    #[inline]
    pub fn frames<P: Processor>(
        &self,
        registers: &FrameRegisters<P>,
        load: impl Fn(u64) -> u64,
    ) -> Option<&[u64]> {
        let Cursor { pc, sp, fp, .. } = Cursor::from_registers(registers, true);
        let is_same = (sp, pc) == (self.sp, self.pc)
            && (self.fp == 0 || self.fp == fp)
            && self.words.get(..self.word_count)?.iter().all(|&[address, value]| load(address) == value);
        if is_same { self.frames.get(..self.depth) } else { None }
    }
}
