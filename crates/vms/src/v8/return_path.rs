//! Finding where generated code has its return address, by reading on from the `pc`.
//!
//! The frame pointer is not always the running code's own. Functions have prologues and epilogues, many builtins make a
//! frame only on their slow paths, and some hold the return address in a register while they move arguments. Searching the
//! stack for a return address would find stale ones. So this follows the code until it returns, makes a tail call, or builds
//! or leaves a frame, and tracks what happens to the stack on the way. Any path will do, since all must agree.

use tickscope_unwind::ProcessMemory;

use crate::instructions::{Action, Instruction, Operand, RBP, RSP, decode};

/// Where a word is at the `pc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    Register(u8),
    /// This many bytes above the stack pointer.
    Stack(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The frame pointer is the code's own, or nothing else could be shown.
    Framed,
    Frameless {
        return_address: Home,
        caller_fp: Home,
    },
}

impl Shape {
    /// As it is just after a call.
    pub const AT_ENTRY: Self =
        Self::Frameless { return_address: Home::Stack(0), caller_fp: Home::Register(RBP) };

    pub fn to_word(self) -> u64 {
        let bits = |home| match home {
            Home::Register(register) => 1 << 16 | u64::from(register),
            Home::Stack(offset) => 2 << 16 | u64::from(offset),
        };
        match self {
            Self::Framed => 0,
            Self::Frameless { return_address, caller_fp } => bits(return_address) << 32 | bits(caller_fp),
        }
    }

    pub fn from_word(word: u64) -> Self {
        let home =
            |bits: u32| if bits >> 16 == 1 { Home::Register(bits as u8) } else { Home::Stack(bits as u16) };
        if word == 0 {
            return Self::Framed;
        }
        Self::Frameless { return_address: home((word >> 32) as u32), caller_fp: home(word as u32) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    Builtin,
    /// Code that has a frame except in its first and last few instructions.
    Function,
    /// Code that builds a frame only on the paths which call or spill, and so can run for long without one.
    OptimisedWasm,
}

/// A word, in terms of the registers at the `pc`. Bases past the registers stand for values that are not known.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Value {
    base: u8,
    offset: i32,
    /// The word is the one that was at this address.
    is_loaded: bool,
}

const UNKNOWN: Value = Value::start(u8::MAX);
/// The stack pointer after it has been changed by an amount that is not known.
const MOVED_STACK: u8 = 16;
/// The caller's frame pointer, as a frame holds it.
const SAVED_FP: Value = Value { base: RBP, offset: 0, is_loaded: true };

impl Value {
    const fn start(base: u8) -> Self {
        Self { base, offset: 0, is_loaded: false }
    }

    fn plus(self, offset: i32) -> Self {
        if self.is_loaded || self == UNKNOWN {
            return UNKNOWN;
        }
        Self { offset: self.offset.wrapping_add(offset), ..self }
    }

    fn home(self) -> Option<Home> {
        match self {
            Self { base: RSP, offset, is_loaded: true } => offset.try_into().ok().map(Home::Stack),
            Self { base: base @ ..MOVED_STACK, offset: 0, is_loaded: false } => Some(Home::Register(base)),
            _ => None,
        }
    }
}

/// One way through the code.
#[derive(Clone, Copy)]
struct Path {
    pc: u64,
    registers: [Value; 16],
    /// The latest words that were stored, each after its address, newest first.
    stores: [(Value, Value); 6],
    has_called: bool,
    /// The register that the last instruction added another to.
    sum: Option<u8>,
}

enum Outcome {
    Next,
    /// The path may also go on at this address.
    Fork(u64),
    Jumped,
    Found(Shape),
    DeadEnd,
}

impl Path {
    fn get(&self, operand: Operand) -> Value {
        match operand {
            Operand::Register(register) => {
                self.registers.get(usize::from(register)).copied().unwrap_or(UNKNOWN)
            }
            Operand::Memory(base, offset) => {
                let address = self.get(Operand::Register(base)).plus(offset);
                let stored = self.stores.iter().find(|&&(known, _)| known == address);
                stored.map_or(Value { is_loaded: true, ..address }, |&(_, value)| value)
            }
            Operand::Indexed(_) | Operand::Other => UNKNOWN,
        }
    }

    fn set(&mut self, operand: Operand, mut value: Value) {
        match operand {
            Operand::Register(register) => {
                if register == RSP && (value == UNKNOWN || value.is_loaded) {
                    value = Value::start(MOVED_STACK);
                    self.stores = [(UNKNOWN, UNKNOWN); _];
                }
                if let Some(place) = self.registers.get_mut(usize::from(register)) {
                    *place = value;
                }
            }
            Operand::Memory(base @ (RSP | RBP), offset) => {
                self.stores.rotate_right(1);
                self.stores[0] = (self.get(Operand::Register(base)).plus(offset), value);
            }
            _ => {}
        }
    }

    fn offset(&mut self, to: u8, from: u8, offset: i32) {
        self.set(Operand::Register(to), self.get(Operand::Register(from)).plus(offset));
    }

    fn pop(&mut self, to: Operand) {
        let value = self.get(Operand::Memory(RSP, 0));
        self.offset(RSP, RSP, 8);
        self.set(to, value);
    }

    /// The path has come to a point where the caller's registers are in these operands.
    fn end(&self, return_address: Operand, caller_fp: Operand) -> Outcome {
        match (self.get(return_address).home(), self.get(caller_fp).home()) {
            (Some(return_address), Some(caller_fp)) => {
                Outcome::Found(Shape::Frameless { return_address, caller_fp })
            }
            _ => Outcome::DeadEnd,
        }
    }

    fn run(&mut self, Instruction { length, action, operand }: Instruction, sort: Sort) -> Outcome {
        const TOP: Operand = Operand::Memory(RSP, 0);
        const FP: Operand = Operand::Register(RBP);
        if sort != Sort::Builtin
            && (matches!(operand, Operand::Memory(RBP, _)) || matches!(action, Action::Call(_)))
        {
            return Outcome::Found(Shape::Framed);
        }
        self.pc = self.pc.wrapping_add(length);
        let sum = self.sum.take();
        match action {
            Action::Move { to: FP, from: Operand::Register(RSP) } => {
                return self.end(Operand::Memory(RSP, 8), TOP);
            }
            Action::Move { to, from } => self.set(to, self.get(from)),
            Action::Push(from) => {
                let value = self.get(from);
                self.offset(RSP, RSP, -8);
                self.set(TOP, value);
            }
            Action::Pop(to) => self.pop(to),
            Action::Offset(to, from, offset) => self.offset(to, from, offset),
            Action::AddRegister(register) => {
                self.set(Operand::Register(register), UNKNOWN);
                self.sum = Some(register);
            }
            Action::Change(register) | Action::Mask(register, _) => {
                self.set(Operand::Register(register), UNKNOWN)
            }
            Action::Leave => {
                self.offset(RSP, RBP, 0);
                self.pop(FP);
            }
            // Frameless code calls only write barriers, which take nothing off the stack.
            Action::Call(_) => self.has_called = true,
            Action::Return => return self.end(TOP, FP),
            // A jump to a sum is how a switch is made in code that can be at any address.
            Action::JumpTo(to) if self.has_called || sum.map(Operand::Register) == Some(to) => {
                return Outcome::DeadEnd;
            }
            Action::JumpTo(_) => return self.end(TOP, FP),
            Action::Jump(distance) => {
                self.pc = self.pc.wrapping_add_signed(distance.into());
                return Outcome::Jumped;
            }
            Action::Branch(distance) => return Outcome::Fork(self.pc.wrapping_add_signed(distance.into())),
            Action::Switch | Action::Trap => return Outcome::DeadEnd,
            Action::Other => {}
        }
        if self.get(FP) == SAVED_FP { Outcome::Found(Shape::Framed) } else { Outcome::Next }
    }
}

/// The shape of the frame when the instruction at `pc` is about to run.
pub fn shape_at(memory: &(impl ProcessMemory + ?Sized), pc: u64, sort: Sort) -> Shape {
    let registers = core::array::from_fn(|register| Value::start(register as u8));
    let mut path = Path { pc, registers, stores: [(UNKNOWN, UNKNOWN); _], has_called: false, sum: None };
    // The latest branches that were not taken, and the latest targets of jumps, newest first.
    let mut untried = [None; 6];
    let mut visited = [0; 32];
    for _ in 0..if sort == Sort::Function { 40 } else { 600 } {
        let mut bytes = [0; 16];
        let length = memory.read(path.pc, &mut bytes);
        let instruction = bytes.get(..length).and_then(decode);
        match instruction.map_or(Outcome::DeadEnd, |instruction| path.run(instruction, sort)) {
            Outcome::Next => {}
            Outcome::Found(shape) => return shape,
            Outcome::Fork(other) => {
                if visit(&mut visited, other) {
                    untried.rotate_right(1);
                    untried[0] = Some(Path { pc: other, ..path });
                }
            }
            Outcome::Jumped if visit(&mut visited, !path.pc) => {}
            Outcome::Jumped | Outcome::DeadEnd => {
                let Some(next) = untried[0].take() else { break };
                untried.rotate_left(1);
                path = next;
            }
        }
    }
    Shape::Framed
}

/// Notes a target, and returns whether it is new. Those of jumps are inverted, since a branch's may never be tried.
fn visit(visited: &mut [u64; 32], target: u64) -> bool {
    if visited.contains(&target) {
        return false;
    }
    visited.rotate_right(1);
    visited[0] = target;
    true
}

/// Whether the instruction before this address could be a call.
pub fn follows_call(memory: &(impl ProcessMemory + ?Sized), address: u64) -> bool {
    let mut bytes = [0; 7];
    if memory.read(address.wrapping_sub(bytes.len() as u64), &mut bytes) < bytes.len() {
        return false;
    }
    (0..bytes.len()).filter_map(|start| bytes.get(start..)).any(|tail| {
        matches!(decode(tail), Some(Instruction { action: Action::Call(_), length, .. }) if length == tail.len() as u64)
    })
}
