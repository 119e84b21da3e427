//! One step from a frame to its caller, by any kind of rule.

use tickscope_wire::event::WalkEnd;

use super::cursor::Cursor;
use super::lookup::{cached_rule, rule_from_code, rule_from_tables};
use crate::cache::RuleCache;
use crate::guest::Guest;
use crate::memory::{Memory, Trust};
use crate::modules::{Module, Modules};
use crate::processor::Processor;
use crate::registers::FrameRegisters;
use crate::rule::{Kind, Rule};
use crate::tables::{Evaluated, EvaluationError, Tables};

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
    /// The link register of the last frame that was interrupted.
    link: u64,
    /// Whether a frame pointer or generated code has led here, so that what looks like the root may be garbage.
    has_guessed: bool,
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
        Self { memory, modules, cache, rule_misses: 0, link: 0, has_guessed: false, leaf, recovered: None }
    }

    /// Begins at the leaf, or begins again.
    #[inline]
    pub fn start(&mut self) -> Cursor {
        self.has_guessed = false;
        self.recovered = None;
        self.cursor_at(self.leaf, true)
    }

    #[inline]
    fn cursor_at(&mut self, registers: &FrameRegisters<P>, is_interrupted: bool) -> Cursor {
        if let Some(link) = P::LINK {
            self.link = self.memory.strip_signature(registers.get(link).unwrap_or(0));
        }
        Cursor::from_registers(registers, is_interrupted)
    }

    /// The rule for the frame at `cursor`. Generated code has no `module`.
    #[inline(always)]
    pub fn rule(&mut self, module: Option<&Module>, cursor: Cursor, guest: &impl Guest) -> Rule {
        if let Some(module) = module {
            let rule =
                cached_rule(self.cache, module, cursor).unwrap_or_else(|| self.read_rule(module, cursor));
            if !rule.is(Kind::Guess) {
                return rule;
            }
        }
        // Every rule that no table gave comes from here, so this is where the walk stops trusting its addresses.
        // A signal trampoline that tables led to is no guess, and its frame may be on an alternate stack.
        let rule = rule_from_code::<P>(cursor, module.is_some(), guest, self.memory);
        let is_certain = rule.is(Kind::Guess)
            && self.memory.trust() == Trust::Certain
            && P::is_signal_trampoline(cursor.pc, cursor.sp, cursor.fp, self.memory);
        if !is_certain {
            self.memory.distrust();
        }
        rule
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
        let caller = if has_offsets::<P>(rule) && !(ALL_REGISTERS && module.is_some()) {
            self.follow_offsets(rule, cursor)
        } else if rule.is(Kind::Root) {
            Err(WalkEnd::Root.into())
        } else if rule.is(Kind::Planted) && self.has_guessed {
            Err(WalkEnd::NoUnwindInfo.into())
        } else if rule.is(Kind::Planted) {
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
            self.has_guessed = true;
            self.follow_frame_pointer(cursor)
        };
        self.has_guessed |= module.is_none();
        match caller {
            Ok(caller) if P::could_be_code(caller.pc) => Step { address, caller: Ok(caller) },
            _ => Step { address, caller: Err(self.reason_to_stop(caller, rule, cursor)) },
        }
    }

    /// Judges a step that failed, or that gave a caller where no code can be.
    #[cold]
    fn reason_to_stop(&self, caller: Result<Cursor, Stop>, rule: Rule, cursor: Cursor) -> Stop {
        match caller {
            Err(Stop::UnknownRegister) => Stop::UnknownRegister,
            // A null return address is how runtimes mark the first frame of a stack that they made.
            Ok(Cursor { pc: 0, .. }) if !self.has_guessed => WalkEnd::Root.into(),
            _ if self.memory.is_stack_top(cursor.sp) => WalkEnd::Root.into(),
            Ok(_) if rule.is(Kind::Guess) => WalkEnd::NoUnwindInfo.into(),
            Ok(_) => WalkEnd::BadRule.into(),
            Err(stop) => stop,
        }
    }

    #[inline]
    fn follow_offsets(&mut self, rule: Rule, cursor: Cursor) -> Result<Cursor, Stop> {
        if is_linked::<P>(rule) {
            return Ok(Cursor::caller(self.link, cursor.sp.wrapping_add(P::cfa_offset(rule)), cursor.fp));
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
        let tables = module.and_then(|module| self.modules.tables(module));
        let evaluated = tables.and_then(|tables| {
            tables.evaluate(cursor.address(), cursor.is_interrupted(), &callee, self.memory)
        });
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
