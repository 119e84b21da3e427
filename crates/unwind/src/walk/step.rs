//! One step from a frame to its caller, by any kind of rule.

use tickscope_wire::event::WalkEnd;

use super::cursor::Cursor;
use super::lookup::{announced_rule, cached_rule, rule_from_code, rule_from_debug_frame, rule_from_tables};
use crate::cache::RuleCache;
use crate::guest::Guest;
use crate::memory::{Memory, Trust};
use crate::modules::{Module, Modules};
use crate::processor::Processor;
use crate::registers::FrameRegisters;
use crate::rule::{Kind, Rule};
use crate::tables::{Evaluated, EvaluationError, Tables};

/// A guess can lead to garbage, in which much looks like a root. The walk believes in one again this many frames further
/// on, because garbage seldom passes for a frame with a table and also leads to a caller.
const DOUBTED_FRAMES: usize = 2;
/// The return address that minicoro and the libraries made from it put under a fiber's first frame.
const DEAD_RETURN_ADDRESS: u64 = 0xdead_dead_dead_dead;

/// Why a step gave no caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    End(WalkEnd),
    /// The tables use a register that has not been recovered.
    UnknownRegister,
}

impl From<WalkEnd> for Stop {
    fn from(end: WalkEnd) -> Self {
        Self::End(end)
    }
}

pub struct Step {
    /// The address to report for the frame that was left. Nothing called a signal trampoline or the root that
    /// `makecontext` plants, so for those it is the return address itself, their first instruction.
    pub address: u64,
    pub caller: Result<Cursor, Stop>,
}

/// What steps read, and what one step leaves for later ones.
pub struct Stepper<'w, P: Processor, M, L> {
    pub memory: &'w mut M,
    pub modules: &'w mut L,
    pub cache: &'w RuleCache,
    /// How often the tables were read.
    pub rule_misses: u32,
    /// The link register of the last frame that was interrupted. A sleeper's is not known.
    link: Option<u64>,
    /// Before the frame of this index, what looks like the root may be garbage that a guess has led to.
    doubted_until: usize,
    /// Whether the last rule was for generated code, and came from a table that the program registered.
    has_generated_table: bool,
    /// The registers that the interruption saved.
    leaf: &'w FrameRegisters<P>,
    /// The index of the last frame for which more than the cursor is known, and its registers.
    recovered: Option<(usize, FrameRegisters<P>)>,
}

/// Only an interrupted instruction has its return address in the link register.
#[inline]
fn is_linked<P: Processor>(rule: Rule) -> bool {
    P::LINK.is_some() && rule.is(Kind::Linked)
}

#[inline]
fn has_offsets<P: Processor>(rule: Rule) -> bool {
    rule.is_ordinary() || is_linked::<P>(rule)
}

impl<'w, P: Processor, M: Memory, L: Modules<Tables: Tables<P>>> Stepper<'w, P, M, L> {
    #[inline]
    pub fn new(
        memory: &'w mut M,
        modules: &'w mut L,
        cache: &'w RuleCache,
        leaf: &'w FrameRegisters<P>,
    ) -> Self {
        Self {
            memory,
            modules,
            cache,
            rule_misses: 0,
            link: None,
            doubted_until: 0,
            has_generated_table: false,
            leaf,
            recovered: None,
        }
    }

    /// Begins at the leaf, or begins again.
    #[inline]
    pub fn start(&mut self) -> Cursor {
        self.doubted_until = 0;
        self.recovered = None;
        self.cursor_at(self.leaf, true)
    }

    #[inline]
    fn cursor_at(&mut self, registers: &FrameRegisters<P>, is_interrupted: bool) -> Cursor {
        if let Some(link) = P::LINK {
            self.link = registers.get(link).map(|address| self.memory.strip_signature(address));
        }
        Cursor::from_registers(registers, is_interrupted)
    }

    /// The rule for the frame at `cursor`. Generated code has no `module`.
    #[inline(always)]
    pub fn rule(&mut self, module: Option<&Module>, cursor: Cursor, guest: &impl Guest) -> Rule {
        self.has_generated_table = false;
        let Some(module) = module else {
            if let Some(rule) = guest.frame_layout(cursor.address()).and_then(P::rule_from_layout)
                && (cursor.is_interrupted() || !is_linked::<P>(rule))
            {
                // It is only the runtime's word.
                self.memory.distrust();
                return rule;
            }
            let rule = announced_rule::<P>(self.modules, cursor, self.memory).unwrap_or(Rule::GUESS);
            if rule.is(Kind::Guess) {
                return self.rule_without_table(rule, false, cursor, guest);
            }
            // A compiler at run time may leave rows out, so such a table vouches for no direct load.
            self.memory.distrust();
            self.has_generated_table = true;
            return rule;
        };
        let rule = cached_rule(self.cache, module, cursor).unwrap_or_else(|| self.read_rule(module, cursor));
        if !(rule.is(Kind::Guess) || (rule.is(Kind::Planted) && cursor.is_interrupted())) {
            rule
        } else if rule == Rule::RETURN_OR_PLANTED {
            P::NO_FRAME
        } else if rule.is(Kind::Guess)
            && let Some(rule) = rule_from_debug_frame(self.modules, self.cache, module, cursor)
        {
            rule
        } else {
            self.rule_without_table(rule, true, cursor, guest)
        }
    }

    /// Every rule that no table gave comes from here, so this is where the walk stops trusting its addresses. `guess` is
    /// what is known of the instructions.
    #[inline]
    fn rule_without_table(
        &mut self,
        guess: Rule,
        in_module: bool,
        cursor: Cursor,
        guest: &impl Guest,
    ) -> Rule {
        let rule = rule_from_code::<P>(cursor, in_module, guest, self.memory);
        // A signal trampoline that tables led to is no guess, and its frame may be on an alternate stack.
        let is_certain = rule.is(Kind::Guess)
            && self.memory.trust() == Trust::Certain
            && P::is_signal_trampoline(cursor.pc, cursor.sp, cursor.fp, self.memory);
        if !is_certain {
            self.memory.distrust();
        }
        match guess.suggested() {
            Some(suggested) => self.check_suggestion(suggested, cursor).unwrap_or(rule),
            None if cursor.is_interrupted() => rule,
            None => guess,
        }
    }

    /// The rule to follow, if the stack has a return address where the instructions suggest.
    fn check_suggestion(&mut self, rule: Rule, cursor: Cursor) -> Option<Rule> {
        let slot = cursor.sp.wrapping_add(P::cfa_offset(rule)).wrapping_sub(P::pc_below_cfa(rule));
        // Reading the caller's code costs a system call, which a frame pointer that agrees can spare.
        if slot == cursor.fp.wrapping_add(8) {
            return Some(Rule::GUESS);
        }
        let pc = self.memory.read(slot).filter(|&pc| P::could_be_code(pc))?;
        let is_return_address = P::is_return_address(pc, &mut |pc| self.memory.read_code(pc));
        is_return_address.unwrap_or_else(|| self.modules.find(pc, Trust::Guessed).is_some()).then_some(rule)
    }

    #[cold]
    #[inline(never)]
    fn read_rule(&mut self, module: &Module, cursor: Cursor) -> Rule {
        self.rule_misses = self.rule_misses.saturating_add(1);
        rule_from_tables(self.modules.tables(module), self.cache, module, cursor, self.memory)
    }

    /// The true stack pointer of a frame for which the last step gave only a lower bound. If the function has saved a
    /// frame record then the frame pointer points at it, and the rule says how far above the stack pointer that is.
    #[inline]
    pub fn corrected_sp(&self, rule: Rule, Cursor { sp, fp, .. }: Cursor) -> u64 {
        match P::fp_below_cfa(rule) {
            Some(below) if rule.is(Kind::FromSp) && self.memory.could_be_frame(sp, fp) => {
                fp.wrapping_add(below).wrapping_sub(P::cfa_offset(rule)).max(sp)
            }
            _ => sp,
        }
    }

    /// Leaves the frame at `cursor`, which is `index` machine frames from the leaf. With `ALL_REGISTERS`, every frame that
    /// has a table is evaluated in full.
    #[inline(always)]
    pub fn step<const ALL_REGISTERS: bool>(
        &mut self,
        module: Option<&Module>,
        rule: Rule,
        cursor: Cursor,
        index: usize,
    ) -> Step {
        let mut address = cursor.address();
        let has_table = module.is_some() || self.has_generated_table;
        let is_doubted = index < self.doubted_until;
        let caller = if has_offsets::<P>(rule) && !(ALL_REGISTERS && has_table) {
            self.follow_offsets(rule, cursor)
        } else if rule.is(Kind::Root) {
            Err(WalkEnd::Root.into())
        } else if rule == Rule::DEAD_END && cursor.fp == 0 && !is_doubted {
            // The calling convention marks the first frame by a null frame pointer.
            Err(WalkEnd::Root.into())
        } else if rule.is(Kind::Planted) && is_doubted {
            Err(WalkEnd::NoUnwindInfo.into())
        } else if rule.is(Kind::Planted) || (rule == Rule::NEVER_CALLED && !is_doubted) {
            address = cursor.pc;
            Err(WalkEnd::Root.into())
        } else if !rule.is(Kind::Guess) {
            self.evaluate(module, rule, cursor, index, &mut address)
        } else if let Some(values) =
            P::registers_in_signal_frame(cursor.pc, cursor.sp, cursor.fp, self.memory)
        {
            address = cursor.pc;
            Ok(self.enter_caller(&FrameRegisters::all(values), true, index))
        } else {
            self.doubt_callers_of(index);
            self.follow_frame_pointer(cursor)
        };
        if !has_table {
            self.doubt_callers_of(index);
        }
        match caller {
            Ok(caller) if P::could_be_code(caller.pc) => Step { address, caller: Ok(caller) },
            _ => Step { address, caller: Err(self.reason_to_stop(caller, rule, cursor, index)) },
        }
    }

    #[inline]
    fn doubt_callers_of(&mut self, index: usize) {
        self.doubted_until = index.wrapping_add(DOUBTED_FRAMES);
    }

    /// Judges a step that failed, or that gave a caller where no code can be.
    #[cold]
    fn reason_to_stop(&self, caller: Result<Cursor, Stop>, rule: Rule, cursor: Cursor, index: usize) -> Stop {
        match caller {
            Err(Stop::UnknownRegister) => Stop::UnknownRegister,
            // A null return address is how runtimes mark the first frame of a stack that they made.
            Ok(Cursor { pc: 0, .. }) if index >= self.doubted_until => WalkEnd::Root.into(),
            Ok(Cursor { pc, .. }) if pc == self.memory.strip_signature(DEAD_RETURN_ADDRESS) => {
                WalkEnd::Root.into()
            }
            _ if self.memory.is_stack_top(cursor.sp) => WalkEnd::Root.into(),
            Ok(_) if rule.is(Kind::Guess) => WalkEnd::NoUnwindInfo.into(),
            Ok(_) => WalkEnd::BadRule.into(),
            Err(stop) => stop,
        }
    }

    #[inline]
    fn follow_offsets(&mut self, rule: Rule, cursor: Cursor) -> Result<Cursor, Stop> {
        if is_linked::<P>(rule) {
            let link = self.link.ok_or(WalkEnd::NoUnwindInfo)?;
            return Ok(Cursor::caller(link, cursor.sp.wrapping_add(P::cfa_offset(rule)), cursor.fp));
        }
        let base = if rule.is(Kind::FromSp) { cursor.sp } else { cursor.fp };
        let cfa = base.wrapping_add(P::cfa_offset(rule));
        // The caller may be on another stack, so sp need not rise. But it must move.
        if cfa == cursor.sp {
            return Err(WalkEnd::BadRule.into());
        }
        let pc = self.memory.read(cfa.wrapping_sub(P::pc_below_cfa(rule))).ok_or(WalkEnd::Unreadable)?;
        let fp = match P::fp_below_cfa(rule) {
            None => cursor.fp,
            Some(below) => self.memory.read(cfa.wrapping_sub(below)).unwrap_or(0),
        };
        Ok(Cursor::caller(self.memory.strip_signature(pc), cfa, fp))
    }

    /// Takes the frame pointer to point at a frame record: the caller's frame pointer, and then the return address.
    #[inline]
    fn follow_frame_pointer(&mut self, Cursor { sp, fp, .. }: Cursor) -> Result<Cursor, Stop> {
        if self.memory.is_stack_top(sp) {
            return Err(WalkEnd::Root.into());
        }
        if fp & 7 != 0 || fp < sp || !self.memory.could_be_frame(sp, fp) {
            return Err(WalkEnd::NoUnwindInfo.into());
        }
        let callers_fp = self.memory.read(fp).ok_or(WalkEnd::NoUnwindInfo)?;
        let pc = self.memory.read(fp.wrapping_add(8)).ok_or(WalkEnd::NoUnwindInfo)?;
        Ok(Cursor::caller(self.memory.strip_signature(pc), fp.wrapping_add(16), callers_fp))
    }

    /// Has the tables recover all that they can of the caller's registers. Sets `address` if this is a signal frame.
    #[cold]
    #[inline(never)]
    fn evaluate(
        &mut self,
        module: Option<&Module>,
        rule: Rule,
        cursor: Cursor,
        index: usize,
        address: &mut u64,
    ) -> Result<Cursor, Stop> {
        self.rule_misses = self.rule_misses.saturating_add(1);
        let callee = match self.recovered {
            _ if index == 0 => *self.leaf,
            Some((recovered_index, registers)) if recovered_index == index => registers,
            _ => FrameRegisters::minimal(cursor.pc, cursor.sp, cursor.fp),
        };
        let (pc, is_interrupted) = (cursor.address(), cursor.is_interrupted());
        let evaluated = match module {
            Some(module) => self
                .modules
                .tables(module)
                .and_then(|tables| tables.evaluate(pc, is_interrupted, &callee, self.memory)),
            None => self.modules.evaluate_generated(pc, is_interrupted, &callee, self.memory),
        };
        let Some(Evaluated { caller, is_signal_frame }) = evaluated else {
            // The rule came from the code's bytes, not from a table.
            if has_offsets::<P>(rule) {
                return self.follow_offsets(rule, cursor);
            }
            return Err(WalkEnd::BadRule.into());
        };
        if is_signal_frame {
            *address = cursor.pc;
        }
        match caller {
            Ok(Some(registers)) => Ok(self.enter_caller(&registers, is_signal_frame, index)),
            Ok(None) => Err(WalkEnd::Root.into()),
            Err(EvaluationError::UnknownRegister) => Err(Stop::UnknownRegister),
            Err(EvaluationError::Unreadable) => Err(WalkEnd::Unreadable.into()),
            Err(EvaluationError::Malformed) => Err(WalkEnd::BadRule.into()),
        }
    }

    /// Keeps the registers of the caller of frame `index`, in case its own row needs them.
    #[inline]
    fn enter_caller(&mut self, caller: &FrameRegisters<P>, is_interrupted: bool, index: usize) -> Cursor {
        self.recovered = Some((index.wrapping_add(1), *caller));
        self.cursor_at(caller, is_interrupted)
    }
}
