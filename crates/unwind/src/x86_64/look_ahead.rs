//! Rules for x86-64 code that has no table, and may have no frame pointer either: assembly, programs that were built
//! without tables, and what LLVM generates for a function that cannot throw.
//!
//! This follows the instructions that could run next until it comes to a return, and adds up what they do to the stack
//! pointer. Every path through a function gives the same sum. The hazard is a call that never returns, after which a path
//! goes on in unrelated code, so the paths with the fewest calls are followed first.

use core::ops::Range;

use super::instruction::{Effect, Operand, decode};
use super::packing::pack;
use crate::processor::ReadCode;
use crate::rule::{Kind, Rule};

// These bound the time and the memory of one search.
const MAX_INSTRUCTIONS: usize = 4096;
const MAX_TARGETS: usize = 256;
const MAX_WAITING_PATHS: usize = 48;

/// How far one path has come. Places on the stack are distances above the stack pointer at the start.
#[derive(Clone, Copy, Default)]
struct Path {
    pc: u64,
    /// `None` while the stack pointer has a value that the code does not show.
    sp: Option<i32>,
    /// Where the frame pointer points, if this path has set it.
    fp: Option<i32>,
    /// Where the value in the frame pointer lay at the start. `None` if it was in the register.
    fp_origin: Option<i32>,
    /// The highest place at which this path has stored the frame pointer, and the origin of what it stored.
    fp_copy: Option<(i32, Option<i32>)>,
    highest_push: Option<i32>,
    /// The stack pointer at the first call.
    sp_at_call: Option<i32>,
    /// Whether the path is in an epilogue, where a jump to an unknown place is a tail call.
    is_leaving: bool,
    calls: u16,
    /// Whether the path has passed a call that padding follows. That is the sign of one which never returns.
    is_doubtful: bool,
}

fn plus(place: Option<i32>, distance: i64) -> Option<i32> {
    place?.checked_add(distance.try_into().ok()?)
}

impl Path {
    fn store_fp(&mut self, place: Option<i32>) {
        if place > self.fp_copy.map(|(other, _)| other) {
            self.fp_copy = place.map(|place| (place, self.fp_origin));
        }
    }

    fn load_fp(&mut self, place: Option<i32>) {
        let copy = self.fp_copy.take_if(|&mut (other, _)| Some(other) == place);
        self.fp_origin = copy.map_or(place, |(_, origin)| origin);
    }

    fn pop(&mut self, operand: Operand) {
        if operand == Operand::Fp {
            self.load_fp(self.sp);
        }
        self.sp = plus(self.sp, 8);
        self.is_leaving = operand != Operand::Other;
    }

    fn push(&mut self, operand: Operand) {
        self.sp = plus(self.sp, -8);
        self.highest_push = self.highest_push.max(self.sp);
        if operand == Operand::Fp {
            self.store_fp(self.sp);
        }
        self.is_leaving = false;
    }

    /// The rule at the start, given that the return address is now at the top of the stack.
    fn rule_at_return(&self) -> Option<Rule> {
        // A return address that this path has pushed is not yet there.
        let slot = self.sp.filter(|&slot| slot >= 0 && Some(slot) > self.highest_push)?;
        let cfa = i64::from(slot).wrapping_add(8);
        let rule = pack(Kind::FromSp, cfa, self.fp_origin.map(|place| cfa.wrapping_sub(place.into())));
        rule.is_ordinary().then(|| rule.as_suggestion())
    }

    /// Whether the first call was made with the stack aligned, as nearly all are. That fails for a path which has run from a
    /// call that never returns into the next function.
    fn is_aligned(&self) -> bool {
        self.sp.zip(self.sp_at_call).is_none_or(|(slot, at_call)| slot.wrapping_sub(at_call) & 15 == 8)
    }
}

/// A list of fixed size.
struct List<T, const N: usize> {
    items: [T; N],
    length: usize,
}

impl<T: Copy + Default, const N: usize> List<T, N> {
    fn new() -> Self {
        Self { items: [T::default(); N], length: 0 }
    }

    /// Returns `None` if the list is full.
    fn push(&mut self, item: T) -> Option<()> {
        *self.items.get_mut(self.length)? = item;
        self.length = self.length.wrapping_add(1);
        Some(())
    }

    /// Takes out an item that has the least key. The last one is preferred.
    fn take_least(&mut self, key: impl Fn(&T) -> u16) -> Option<T> {
        let items = self.items.get_mut(..self.length)?;
        let (last, others) = items.split_last_mut()?;
        if let Some(least) =
            others.iter_mut().min_by_key(|item| key(item)).filter(|item| key(item) < key(last))
        {
            core::mem::swap(least, last);
        }
        self.length = others.len();
        Some(*last)
    }
}

struct Search<'a> {
    read: ReadCode<'a>,
    code: &'a Range<u64>,
    instructions_left: usize,
    /// Where jumps have led, so that a loop is followed only once.
    targets: List<u64, MAX_TARGETS>,
    waiting: List<Path, MAX_WAITING_PATHS>,
    /// The answers if no path gives a better one. GCC does not align the stack for a callee that it knows not to need it.
    doubtful: Option<Rule>,
    unaligned: Option<Rule>,
}

/// It is [`Rule::GUESS`] if the frame pointer is in use, or if no path tells.
#[inline(never)]
pub fn rule_at(pc: u64, is_interrupted: bool, code: &Range<u64>, read: ReadCode<'_>) -> Rule {
    let mut search = Search {
        read,
        code,
        instructions_left: MAX_INSTRUCTIONS,
        targets: List::new(),
        waiting: List::new(),
        doubtful: None,
        unaligned: None,
    };
    let mut first = Path { pc, sp: Some(0), ..Path::default() };
    if !is_interrupted {
        search.pass_call(&mut first);
    }
    search.waiting.push(first);
    while let Some(path) = search.waiting.take_least(|path| path.calls) {
        if let Some(rule) = search.follow(path) {
            return rule;
        }
    }
    search.doubtful.or(search.unaligned).unwrap_or(Rule::GUESS)
}

impl Search<'_> {
    /// The target of a jump, if it is one to follow.
    fn new_target(&mut self, path: &Path, distance: i64) -> Option<u64> {
        let target = path.pc.wrapping_add_signed(distance);
        if self.targets.items.get(..self.targets.length)?.contains(&target) {
            return None;
        }
        self.targets.push(target).map(|()| target)
    }

    fn instruction_at(&mut self, pc: u64) -> Option<(usize, Effect)> {
        self.instructions_left = self.instructions_left.checked_sub(1)?;
        let first = (self.read)(pc)?.to_le_bytes();
        decode(&first)
            .or_else(|| decode([first, (self.read)(pc.wrapping_add(8))?.to_le_bytes()].as_flattened()))
    }

    fn pass_call(&mut self, path: &mut Path) {
        path.sp_at_call = path.sp_at_call.or(path.sp);
        path.is_leaving = false;
        path.calls = path.calls.saturating_add(1);
        path.is_doubtful |= matches!(self.instruction_at(path.pc), Some((_, Effect::Pads)));
    }

    fn follow(&mut self, mut path: Path) -> Option<Rule> {
        while self.code.contains(&path.pc) {
            let (length, effect) = self.instruction_at(path.pc)?;
            path.pc = path.pc.wrapping_add(length as u64);
            match effect {
                Effect::Nothing | Effect::Pads => {}
                Effect::MovesSp(distance) => path.sp = plus(path.sp, distance),
                Effect::Pushes(operand) => path.push(operand),
                Effect::Pops(operand) => path.pop(operand),
                Effect::StoresFp(distance) => path.store_fp(plus(path.sp, distance)),
                Effect::LoadsFp(distance) => path.load_fp(plus(path.sp, distance)),
                Effect::SetsFp(distance) => path.fp = plus(path.sp, distance),
                Effect::SetsSpFromFp(_) | Effect::Leaves if path.fp.is_none() => return Some(Rule::GUESS),
                Effect::SetsSpFromFp(distance) => path.sp = plus(path.fp, distance),
                Effect::Leaves => {
                    path.sp = path.fp;
                    path.pop(Operand::Fp);
                }
                Effect::LosesSp => path.sp = None,
                Effect::Calls => {
                    self.pass_call(&mut path);
                    // It waits for paths with fewer calls, if there is room.
                    if self.waiting.push(path).is_some() {
                        return None;
                    }
                }
                Effect::Branches(distance) => {
                    if let Some(pc) = self.new_target(&path, distance) {
                        self.waiting.push(Path { pc, ..path });
                    }
                }
                Effect::Jumps(distance) if self.code.contains(&path.pc.wrapping_add_signed(distance)) => {
                    path.pc = self.new_target(&path, distance)?;
                }
                Effect::JumpsIndirectly if !path.is_leaving => return None,
                Effect::Returns | Effect::Jumps(_) | Effect::JumpsIndirectly | Effect::JumpsToImport => {
                    let rule = path.rule_at_return()?;
                    match (path.is_aligned(), path.is_doubtful) {
                        (true, false) => return Some(rule),
                        (true, true) => self.doubtful = self.doubtful.or(Some(rule)),
                        (false, false) => self.unaligned = self.unaligned.or(Some(rule)),
                        (false, true) => {}
                    }
                    return None;
                }
                Effect::Traps => return (self.targets.length == 0).then_some(Rule::DEAD_END),
            }
        }
        None
    }
}
