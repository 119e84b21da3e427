//! The walk from leaf to root.
//!
//! The quick walk follows only pc, sp and fp, by cached rules. A rare row needs some other register of
//! a frame that is not the leaf; the walk then starts again and recovers every register of every frame.

use tickscope_wire::event::{Frame, WalkEnd};

use crate::arch::{self, FP, PC, SP};
use crate::cache::Key;
use crate::evaluate::{self, Failure};
use crate::rule::{Kind, Rule};
use crate::{Memory, Module, Modules, Registers, RuleCache, Trust};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walk {
    /// How many frames were written.
    pub depth: usize,
    pub end: WalkEnd,
    /// How often the tables were read.
    pub rule_misses: u32,
}

/// Writes the [`Frame`]s of a thread that was interrupted with `registers`, leaf first.
pub fn walk<'a>(
    registers: &Registers,
    memory: &mut impl Memory,
    modules: &mut impl Modules<'a>,
    cache: &RuleCache,
    frames: &mut [u64],
) -> Walk {
    let mut walker = Walker { memory, modules, cache, depth: 0, rule_misses: 0, recovered: (0, *registers) };
    let mut stop = walker.run::<false>(registers, frames);
    if stop == Stop::UnknownRegister {
        stop = walker.run::<true>(registers, frames);
    }
    let end = match stop {
        Stop::End(end) => end,
        Stop::UnknownRegister => WalkEnd::BadRule,
    };
    Walk { depth: walker.depth, end, rule_misses: walker.rule_misses }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    End(WalkEnd),
    UnknownRegister,
}

impl From<WalkEnd> for Stop {
    fn from(end: WalkEnd) -> Self {
        Self::End(end)
    }
}

#[derive(Clone, Copy)]
struct Cursor {
    pc: u64,
    sp: u64,
    fp: u64,
    /// `pc` is an instruction that was about to run, and not a return address.
    interrupted: bool,
}

impl Cursor {
    fn new(registers: &Registers, interrupted: bool) -> Self {
        let value = |number: u16| registers.get(number).unwrap_or(0);
        Self { pc: value(PC), sp: value(SP), fp: value(FP), interrupted }
    }

    /// A return address may belong to the next line or function, so use a byte of the call before it.
    #[inline]
    fn address(&self) -> u64 {
        self.pc.wrapping_sub(u64::from(!self.interrupted))
    }
}

struct Walker<'w, M, L> {
    memory: &'w mut M,
    modules: &'w mut L,
    cache: &'w RuleCache,
    depth: usize,
    rule_misses: u32,
    /// All that is known of the registers of the frame with this index.
    recovered: (usize, Registers),
}

impl<'a, M: Memory, L: Modules<'a>> Walker<'_, M, L> {
    fn run<const THOROUGH: bool>(&mut self, registers: &Registers, frames: &mut [u64]) -> Stop {
        let mut cursor = Cursor::new(registers, true);
        let mut trust = Trust::Certain;
        let mut module = Module { start: 0, end: 0, cache_id: 0, tables: None };
        self.recovered = (0, *registers);
        for (index, frame) in frames.iter_mut().enumerate() {
            let address = cursor.address();
            let mut in_module = module.contains(address);
            if !in_module && let Some(found) = self.modules.find(address, trust) {
                (module, in_module) = (found, true);
            }
            *frame = Frame::new(address, in_module).0;
            let rule = if in_module { self.rule(&module, cursor) } else { Rule::GUESS };
            let caller = if !THOROUGH && (rule.is(Kind::FromSp) || rule.is(Kind::FromFp)) {
                self.follow(rule, cursor)
            } else if rule.is(Kind::Root) {
                Err(WalkEnd::Root.into())
            } else if rule.is(Kind::Guess) {
                trust = Trust::Guessed;
                self.guess(cursor)
            } else {
                self.evaluate(&module, rule, cursor, index, frame)
            };
            let stop = match caller {
                Ok(caller) if arch::could_be_code(caller.pc) => {
                    cursor = caller;
                    continue;
                }
                // A null return address is how runtimes mark the first frame of a stack that they made.
                Ok(Cursor { pc: 0, .. }) if trust == Trust::Certain => WalkEnd::Root.into(),
                Ok(_) if rule.is(Kind::Guess) => WalkEnd::NoUnwindInfo.into(),
                Ok(_) => WalkEnd::BadRule.into(),
                Err(stop) => stop,
            };
            self.depth = index.wrapping_add(1);
            return stop;
        }
        self.depth = frames.len();
        WalkEnd::Depth.into()
    }

    #[inline]
    fn rule(&mut self, module: &Module<'a>, cursor: Cursor) -> Rule {
        let key = Key::new(module, cursor.address());
        key.and_then(|key| self.cache.get(key)).unwrap_or_else(|| self.derive_rule(module, cursor, key))
    }

    #[cold]
    fn derive_rule(&mut self, module: &Module<'a>, cursor: Cursor, key: Option<Key>) -> Rule {
        self.rule_misses = self.rule_misses.saturating_add(1);
        let rule = match module.tables.and_then(|tables| tables.with_row(cursor.address(), arch::condense)) {
            Some(rule) => rule,
            // A call is longer than a byte, so an instruction's start never shares a key with a return address.
            None if cursor.interrupted => {
                self.memory.read(cursor.pc).map_or(Rule::GUESS, arch::leaf_without_table)
            }
            None => Rule::GUESS,
        };
        if let Some(key) = key {
            self.cache.insert(key, rule);
        }
        rule
    }

    #[inline]
    fn follow(&mut self, rule: Rule, cursor: Cursor) -> Result<Cursor, Stop> {
        let base = if rule.is(Kind::FromSp) { cursor.sp } else { cursor.fp };
        let cfa = base.wrapping_add(rule.cfa_offset());
        // The caller may be on another stack, so sp need not rise. But it must move.
        if cfa == cursor.sp {
            return Err(WalkEnd::BadRule.into());
        }
        let pc = self.memory.read(cfa.wrapping_sub(8)).ok_or(WalkEnd::Unreadable)?;
        let fp = match rule.fp_below_cfa() {
            0 => cursor.fp,
            below => self.memory.read(cfa.wrapping_sub(below)).unwrap_or(0),
        };
        Ok(Cursor { pc, sp: cfa, fp, interrupted: false })
    }

    #[inline]
    fn guess(&mut self, Cursor { sp, fp, .. }: Cursor) -> Result<Cursor, Stop> {
        if self.memory.is_stack_top(sp) {
            return Err(WalkEnd::Root.into());
        }
        if fp & 7 != 0 || fp < sp || !self.memory.could_be_frame(sp, fp) {
            return Err(WalkEnd::NoUnwindInfo.into());
        }
        let mut read = |offset: u64| self.memory.read(fp.wrapping_add(offset)).ok_or(WalkEnd::NoUnwindInfo);
        Ok(Cursor { fp: read(0)?, pc: read(8)?, sp: fp.wrapping_add(16), interrupted: false })
    }

    #[cold]
    fn evaluate(
        &mut self,
        module: &Module<'a>,
        rule: Rule,
        cursor: Cursor,
        index: usize,
        frame: &mut u64,
    ) -> Result<Cursor, Stop> {
        self.rule_misses = self.rule_misses.saturating_add(1);
        let callee = match self.recovered {
            (at, registers) if at == index => registers,
            _ => Registers::minimal(cursor.pc, cursor.sp, cursor.fp),
        };
        let outcome = module.tables.and_then(|tables| {
            tables.with_row(cursor.address(), |found| {
                (evaluate::caller(found, &callee, self.memory), found.is_signal_frame)
            })
        });
        let Some((caller, is_signal_frame)) = outcome else {
            // The rule came from the code's bytes, not from a table.
            return if rule.is(Kind::FromSp) {
                self.follow(rule, cursor)
            } else {
                Err(WalkEnd::BadRule.into())
            };
        };
        if is_signal_frame {
            // Nothing called the trampoline: its return address is its first instruction.
            *frame = Frame::new(cursor.pc, true).0;
        }
        match caller {
            Ok(Some(registers)) => {
                self.recovered = (index.wrapping_add(1), registers);
                Ok(Cursor::new(&registers, is_signal_frame))
            }
            Ok(None) => Err(WalkEnd::Root.into()),
            Err(Failure::UnknownRegister) => Err(Stop::UnknownRegister),
            Err(Failure::Unreadable) => Err(WalkEnd::Unreadable.into()),
            Err(Failure::Malformed) => Err(WalkEnd::BadRule.into()),
        }
    }
}
