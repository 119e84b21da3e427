//! The walk from leaf to root.
//!
//! The quick walk follows only pc, sp and fp, by cached rules, and takes runs of ordinary frames in a loop of their own.
//! A rare row needs some other register of
//! a frame that is not the leaf; the walk then starts again and recovers every register of every frame.

use tickscope_wire::event::{Frame, WalkEnd};

use crate::arch::{self, FP, PC, SP};
use crate::cache::Key;
use crate::rule::{Kind, Rule};
use crate::tables::{Evaluated, Failure, Miss};
use crate::trail::{Step, Tracks};
use crate::{Guest, Hint, Memory, Module, Modules, Registers, RuleCache, Tables, Trail};

/// An interpreter frame that is further than this below a native frame belongs to another stack.
const MAX_POSITION_LAG: u64 = 64 << 10;
/// Ends a walk through a cycle of frames, which skipping would never fill a buffer with.
const MAX_SKIPPED: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walk {
    /// How many frames were written.
    pub depth: usize,
    pub end: WalkEnd,
    /// How often the tables were read.
    pub rule_misses: u32,
}

/// What a walk reads.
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
    pub fn walk(self, registers: &Registers, skip: usize, frames: &mut [u64]) -> Walk {
        let Self { memory, modules, guest, cache, trail } = self;
        let mut walker =
            Walker { memory, modules, guest, cache, depth: 0, rule_misses: 0, link: 0, recovered: None };
        let mut stop =
            Trail::follow(trail, cache, |tracks| walker.run::<false>(registers, skip, frames, tracks));
        if stop == Stop::UnknownRegister {
            stop = walker.run_thoroughly(registers, skip, frames);
        }
        let end = match stop {
            Stop::End(end) => end,
            Stop::UnknownRegister => WalkEnd::BadRule,
        };
        Walk { depth: walker.depth, end, rule_misses: walker.rule_misses }
    }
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
    /// One for a return address, and zero for an instruction that was about to run. A `bool` would leave padding, and
    /// copying that stalls the processor.
    back: u64,
}

impl Cursor {
    fn new(registers: &Registers, interrupted: bool) -> Self {
        let value = |number: u16| registers.get(number).unwrap_or(0);
        Self { pc: value(PC), sp: value(SP), fp: value(FP), back: (!interrupted).into() }
    }

    /// A return address may belong to the next line or function, so use a byte of the call before it.
    #[inline]
    fn address(&self) -> u64 {
        self.pc.wrapping_sub(self.back)
    }

    #[inline]
    fn is_interrupted(&self) -> bool {
        self.back == 0
    }
}

/// Only an interrupted instruction has such a rule.
#[inline]
fn is_linked(rule: Rule) -> bool {
    arch::LINK.is_some() && rule.is(Kind::Linked)
}

#[inline]
fn is_simple(rule: Rule) -> bool {
    rule.is(Kind::FromSp) || rule.is(Kind::FromFp) || is_linked(rule)
}

struct Walker<'w, M, L, G> {
    memory: &'w mut M,
    modules: &'w mut L,
    guest: &'w mut G,
    cache: &'w RuleCache,
    depth: usize,
    rule_misses: u32,
    /// The link register of the last frame that was interrupted.
    link: u64,
    /// All that is known of the registers of the frame with this index.
    recovered: Option<(usize, Registers)>,
}

impl<M: Memory, L: Modules, G: Guest> Walker<'_, M, L, G> {
    #[inline(always)]
    fn run<const THOROUGH: bool>(
        &mut self,
        registers: &Registers,
        skip: usize,
        frames: &mut [u64],
        tracks: &mut Tracks<'_>,
    ) -> Stop {
        let (mut cursor, mut is_sp_loose) = (self.enter(registers, true), false);
        // Whether a frame pointer or generated code has led here, so that a mark of the root may be none.
        let mut has_guessed = false;
        let mut module = Module { start: 0, end: 0, cache_id: 0 };
        let capacity = frames.len();
        let mut places = frames.iter_mut();
        self.guest.rewind();
        let mut index = 0_usize;
        let stop = 'walk: loop {
            let address = cursor.address();
            let mut in_module = module.contains(address);
            if !in_module && let Some(found) = self.modules.find(address, self.memory.trust()) {
                (module, in_module) = (found, true);
            }
            if !in_module && !self.guest.is_walkable() {
                break WalkEnd::Withheld.into();
            }
            let mut frame = Frame::new(address, in_module).0;
            let mut rule = if in_module { self.rule(&module, cursor) } else { Rule::GUESS };
            if rule.is(Kind::Guess) {
                rule = self.rule_without_table(cursor, in_module);
            }
            if core::mem::replace(&mut is_sp_loose, rule.is_loose()) {
                cursor.sp = self.anchored_sp(rule, cursor);
            }
            let caller = if (!THOROUGH || !in_module) && is_simple(rule) {
                self.follow(rule, cursor)
            } else if rule.is(Kind::Root) {
                Err(WalkEnd::Root.into())
            } else if rule.is(Kind::Planted) && has_guessed {
                Err(WalkEnd::NoUnwindInfo.into())
            } else if rule.is(Kind::Planted) {
                frame = Frame::new(cursor.pc, true).0;
                Err(WalkEnd::Root.into())
            } else if rule.is(Kind::Guess)
                && let Some(registers) =
                    arch::interrupted_registers(cursor.pc, cursor.sp, cursor.fp, self.memory)
            {
                (frame, is_sp_loose, self.recovered) =
                    (Frame::new(cursor.pc, in_module).0, false, Some((index.wrapping_add(1), registers)));
                Ok(self.enter(&registers, true))
            } else if rule.is(Kind::Guess) {
                has_guessed = true;
                self.guess(cursor)
            } else {
                if index == 0 {
                    self.recovered = Some((0, *registers));
                }
                self.evaluate(&module, rule, cursor, index, &mut frame)
            };
            has_guessed |= !in_module;
            let caller = match caller {
                Ok(caller) if arch::could_be_code(caller.pc) => Ok(caller),
                other => Err(self.stop_for(other, cursor, rule, has_guessed)),
            };
            // An interpreter's frames go on the leaf side of the machine frame that runs them.
            let (low, high) = caller.map_or((0, u64::MAX), |caller| (cursor.sp, caller.sp));
            while self.guest.next_position() < high
                && low.saturating_sub(self.guest.next_position()) <= MAX_POSITION_LAG
            {
                let Some(place) = places.next() else { break 'walk WalkEnd::Depth.into() };
                *place = self.guest.take().0;
            }
            if index >= skip {
                if rule.is(Kind::Guess) {
                    for hint in self.guest.hints(address, cursor.fp, index == 0).into_iter().flatten() {
                        let Some(place) = places.next() else { break 'walk WalkEnd::Depth.into() };
                        *place = Frame::hint(self.word_for(hint, cursor)).0;
                    }
                }
                let Some(place) = places.next() else { break WalkEnd::Depth.into() };
                *place = frame;
            } else if index > MAX_SKIPPED {
                break WalkEnd::Depth.into();
            }
            match caller {
                Ok(caller) => (cursor, index) = (caller, index.wrapping_add(1)),
                Err(stop) => break stop,
            }
            if !THOROUGH
                && !is_sp_loose
                && index >= skip
                && !cursor.is_interrupted()
                && module.contains(cursor.address())
            {
                let free = places.into_slice();
                let taken = self.sprint(&module, &mut cursor, free, tracks);
                (places, index) =
                    (free.get_mut(taken..).unwrap_or_default().iter_mut(), index.wrapping_add(taken));
            }
        };
        self.depth = capacity.wrapping_sub(places.len());
        stop
    }

    #[inline]
    fn enter(&mut self, registers: &Registers, is_interrupted: bool) -> Cursor {
        if let Some(link) = arch::LINK {
            self.link = self.memory.unsigned(registers.get(link).unwrap_or(0));
        }
        Cursor::new(registers, is_interrupted)
    }

    /// After a step that left the stack pointer perhaps too low. A function that has saved a frame record points at it.
    #[inline]
    fn anchored_sp(&self, rule: Rule, Cursor { sp, fp, .. }: Cursor) -> u64 {
        let below =
            rule.fp_below_cfa().filter(|_| rule.is(Kind::FromSp) && self.memory.could_be_frame(sp, fp));
        below.map_or(sp, |below| fp.wrapping_add(below).wrapping_sub(rule.cfa_offset()).max(sp))
    }

    #[inline]
    fn word_for(&mut self, hint: Hint, cursor: Cursor) -> u64 {
        match hint {
            Hint::At(address) => self.memory.read(address).unwrap_or(0),
            Hint::WayBack if arch::LINK.is_some() => self.link,
            Hint::WayBack => self.memory.read(cursor.sp).unwrap_or(0),
        }
    }

    #[cold]
    #[inline(never)]
    fn run_thoroughly(&mut self, registers: &Registers, skip: usize, frames: &mut [u64]) -> Stop {
        self.recovered = None;
        self.run::<true>(registers, skip, frames, &mut Tracks::default())
    }

    /// The caller's pc, sp and fp by an ordinary rule, if plain loads give them and no interpreter frame comes first.
    #[inline(always)]
    fn plain_step(
        &self,
        rule: Rule,
        (_, sp, fp): (u64, u64, u64),
        next_guest: u64,
    ) -> Option<(u64, u64, u64)> {
        let cfa = if rule.is(Kind::FromSp) { sp } else { fp }.wrapping_add(rule.cfa_offset());
        let pc = self.memory.unsigned(self.memory.read_directly(cfa.wrapping_sub(rule.pc_below_cfa()))?);
        let fp = match rule.fp_below_cfa() {
            None => fp,
            Some(below) => self.memory.read_directly(cfa.wrapping_sub(below))?,
        };
        (sp < cfa && cfa <= next_guest).then_some((pc, cfa, fp))
    }

    /// Takes the frames that the last walk took too, but for the last of them, and returns how many.
    #[inline(never)]
    fn retrace(&self, steps: &[Step], at: &mut (u64, u64, u64), frames: &mut [u64]) -> usize {
        let (Some((&(mut step), rest)), next_guest) = (steps.split_first(), self.guest.next_position())
        else {
            return 0;
        };
        let (mut here, mut taken) = (*at, 0_usize);
        for (&next, frame) in rest.iter().zip(frames) {
            let is_as_before = |&(pc, ..): &(u64, u64, u64)| pc == next.pc && step.cache_id == next.cache_id;
            let Some(caller) = self.plain_step(step.rule, here, next_guest).filter(is_as_before) else {
                break;
            };
            // A module's addresses have none of a frame's marks.
            *frame = step.pc.wrapping_sub(1);
            (here, step, taken) = (caller, next, taken.wrapping_add(1));
        }
        *at = here;
        taken
    }

    /// Takes frames for as long as nothing is special about them, and returns how many.
    #[inline(never)]
    fn sprint(
        &self,
        module: &Module,
        cursor: &mut Cursor,
        frames: &mut [u64],
        tracks: &mut Tracks<'_>,
    ) -> usize {
        let (cache_id, next_guest) = (module.cache_id, self.guest.next_position());
        let (mut at, mut taken) = ((cursor.pc, cursor.sp, cursor.fp), 0_usize);
        while module.contains(at.0.wrapping_sub(1)) {
            tracks.pass_below(Step::height_of(at.1));
            let rule = match tracks.ahead {
                [step, ..] if (step.pc, step.cache_id) == (at.0, cache_id) => {
                    let count =
                        self.retrace(tracks.ahead, &mut at, frames.get_mut(taken..).unwrap_or_default());
                    tracks.keep(count);
                    taken = taken.wrapping_add(count);
                    tracks.ahead.split_off_first().map(|step| step.rule)
                }
                _ => Key::new(module, at.0.wrapping_sub(1)).and_then(|key| self.cache.get(key)),
            };
            let Some(rule) = rule.filter(|rule| rule.is(Kind::FromSp) || rule.is(Kind::FromFp)) else {
                break;
            };
            let caller = self.plain_step(rule, at, next_guest).filter(|&(pc, ..)| arch::could_be_code(pc));
            let Some((caller, frame)) = caller.zip(frames.get_mut(taken)) else { break };
            *frame = Frame::new(at.0.wrapping_sub(1), true).0;
            tracks.add(Step { pc: at.0, rule, cache_id, height: Step::height_of(at.1) });
            (at, taken) = (caller, taken.wrapping_add(1));
        }
        (cursor.pc, cursor.sp, cursor.fp) = at;
        taken
    }

    #[cold]
    fn stop_for(&self, caller: Result<Cursor, Stop>, cursor: Cursor, rule: Rule, has_guessed: bool) -> Stop {
        match caller {
            Err(Stop::UnknownRegister) => Stop::UnknownRegister,
            // A null return address is how runtimes mark the first frame of a stack that they made.
            Ok(Cursor { pc: 0, .. }) if !has_guessed => WalkEnd::Root.into(),
            _ if self.memory.is_stack_top(cursor.sp) => WalkEnd::Root.into(),
            Ok(_) if rule.is(Kind::Guess) => WalkEnd::NoUnwindInfo.into(),
            Ok(_) => WalkEnd::BadRule.into(),
            Err(stop) => stop,
        }
    }

    /// Every rule that no table gave comes from here, so this is where the walk stops trusting its addresses.
    #[inline]
    fn rule_without_table(&mut self, cursor: Cursor, in_module: bool) -> Rule {
        let rule = match (in_module, cursor.is_interrupted()) {
            (true, true) => arch::leaf_without_table(cursor.pc, self.memory),
            (true, false) => Rule::GUESS,
            (false, _) => self.generated_rule(cursor),
        };
        self.memory.distrust();
        rule
    }

    #[inline]
    fn generated_rule(&mut self, cursor: Cursor) -> Rule {
        if self.guest.has_trampolines()
            && let Some(rule) = self.trampoline_rule(cursor)
        {
            return rule;
        }
        match cursor.is_interrupted() {
            false => Rule::GUESS,
            true if self.guest.is_frameless(cursor.pc) => arch::NO_FRAME,
            true => arch::generated_leaf(cursor.pc, self.memory),
        }
    }

    /// Reading code takes a system call. But a page that has one trampoline holds only copies of it, until Python ends.
    #[inline(never)]
    fn trampoline_rule(&mut self, cursor: Cursor) -> Option<Rule> {
        if cursor.is_interrupted() {
            return arch::trampoline_leaf(cursor.pc, self.memory);
        }
        let key = Key::of_page(cursor.pc)?;
        self.cache.get(key).or_else(|| {
            arch::trampoline_caller(cursor.pc, self.memory).inspect(|&rule| self.cache.insert(key, rule))
        })
    }

    #[inline]
    fn rule(&mut self, module: &Module, cursor: Cursor) -> Rule {
        let key = Key::new(module, cursor.address());
        key.and_then(|key| self.cache.get(key)).unwrap_or_else(|| self.derive_rule(module, cursor, key))
    }

    #[cold]
    #[inline(never)]
    fn derive_rule(&mut self, module: &Module, cursor: Cursor, key: Option<Key>) -> Rule {
        self.rule_misses = self.rule_misses.saturating_add(1);
        let tables = self.modules.tables(module).ok_or(Miss::NoEntry);
        // A call is longer than a byte, so an instruction's start never shares a key with a return address.
        let rule = match tables
            .and_then(|tables| tables.rule(cursor.address(), cursor.is_interrupted(), self.memory))
        {
            Ok(rule) => rule,
            Err(Miss::NoEntry) => Rule::GUESS,
            Err(Miss::Unreadable) => return Rule::GUESS,
        };
        if let Some(key) = key {
            self.cache.insert(key, rule);
        }
        rule
    }

    #[inline]
    fn follow(&mut self, rule: Rule, cursor: Cursor) -> Result<Cursor, Stop> {
        if is_linked(rule) {
            return Ok(Cursor {
                pc: self.link,
                sp: cursor.sp.wrapping_add(rule.cfa_offset()),
                fp: cursor.fp,
                back: 1,
            });
        }
        let base = if rule.is(Kind::FromSp) { cursor.sp } else { cursor.fp };
        let cfa = base.wrapping_add(rule.cfa_offset());
        // The caller may be on another stack, so sp need not rise. But it must move.
        if cfa == cursor.sp {
            return Err(WalkEnd::BadRule.into());
        }
        let pc = self.memory.read(cfa.wrapping_sub(rule.pc_below_cfa())).ok_or(WalkEnd::Unreadable)?;
        let fp = match rule.fp_below_cfa() {
            None => cursor.fp,
            Some(below) => self.memory.read(cfa.wrapping_sub(below)).unwrap_or(0),
        };
        Ok(Cursor { pc: self.memory.unsigned(pc), sp: cfa, fp, back: 1 })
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
        let (callers_fp, pc) = (read(0)?, read(8)?);
        Ok(Cursor { fp: callers_fp, pc: self.memory.unsigned(pc), sp: fp.wrapping_add(16), back: 1 })
    }

    #[cold]
    #[inline(never)]
    fn evaluate(
        &mut self,
        module: &Module,
        rule: Rule,
        cursor: Cursor,
        index: usize,
        frame: &mut u64,
    ) -> Result<Cursor, Stop> {
        self.rule_misses = self.rule_misses.saturating_add(1);
        let callee = match self.recovered {
            Some((at, registers)) if at == index => registers,
            _ => Registers::minimal(cursor.pc, cursor.sp, cursor.fp),
        };
        let outcome = self.modules.tables(module).and_then(|tables| {
            tables.evaluate(cursor.address(), cursor.is_interrupted(), &callee, self.memory)
        });
        let Some(Evaluated { caller, is_signal_frame }) = outcome else {
            // The rule came from the code's bytes, not from a table.
            return if is_simple(rule) { self.follow(rule, cursor) } else { Err(WalkEnd::BadRule.into()) };
        };
        if is_signal_frame {
            // Nothing called the trampoline: its return address is its first instruction.
            *frame = Frame::new(cursor.pc, true).0;
        }
        match caller {
            Ok(Some(registers)) => {
                self.recovered = Some((index.wrapping_add(1), registers));
                Ok(self.enter(&registers, is_signal_frame))
            }
            Ok(None) => Err(WalkEnd::Root.into()),
            Err(Failure::UnknownRegister) => Err(Stop::UnknownRegister),
            Err(Failure::Unreadable) => Err(WalkEnd::Unreadable.into()),
            Err(Failure::Malformed) => Err(WalkEnd::BadRule.into()),
        }
    }
}
