//! Following generated code ahead of where it was stopped, to see what it will do with the stack.
//!
//! HotSpot says how large a frame is once it is built, but nothing of prologues, epilogues and most stubs. Every path out
//! of a piece of code leaves the stack the same, so any one will do. We follow only moves of whole words, and changes to
//! the stack pointer. Calls are passed over. Other instructions may spoil a register, but then none that the way out needs.

use core::ops::Range;

use tickscope_reader::{NativeFrame, Thread};

use crate::instructions::{Action, Instruction, Operand, RBP, RSP, decode};

/// By the number that instructions use.
type Register = u8;

pub const RDX: Register = 2;
pub const R13: Register = 13;
/// Java code keeps its `JavaThread` here.
const R15: Register = 15;

/// DWARF's number for each register.
const DWARF_NUMBERS: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
/// The registers that a call of C may change.
const CALLER_SAVED: [Register; 9] = [0, 1, 2, 6, 7, 8, 9, 10, 11];
const MAX_STORES: usize = 64;
/// Only memory this near to the stack pointer is read, and the `JavaThread`. Anything else would be slow and of no use.
const STACK_REACH: u64 = 1 << 20;

/// A register of the innermost native frame.
pub fn register_of(thread: &dyn Thread, register: Register) -> Option<u64> {
    thread.register(*DWARF_NUMBERS.get(usize::from(register))?)
}

#[derive(Clone, Copy)]
struct State {
    pc: u64,
    registers: [Option<u64>; 16],
    store_count: usize,
}

pub struct Lookahead<'a> {
    thread: &'a dyn Thread,
    /// A jump to elsewhere is a way out.
    code: Range<u64>,
    first_sp: u64,
    state: State,
    /// The words that the code would have written.
    stores: [(u64, Option<u64>); MAX_STORES],
    /// A bit for each branch, by its address. A branch is taken every second time, which gets out of any loop.
    branches: [u64; 16],
    /// The other side of the last branch, for when this side turns out to end in a fatal error.
    alternative: Option<State>,
}

/// How the code is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Return,
    Jump,
    JumpToRegister(Register),
    JumpThroughMemory,
    JumpThroughTable,
}

impl<'a> Lookahead<'a> {
    /// `is_leaf` says that the thread's registers are the frame's own.
    pub fn new(thread: &'a dyn Thread, frame: &NativeFrame, is_leaf: bool, code: Range<u64>) -> Self {
        let registers = core::array::from_fn(|index| match index as Register {
            RSP => Some(frame.sp),
            RBP => Some(frame.fp),
            register if is_leaf => register_of(thread, register),
            _ => None,
        });
        let pc = frame.pc.wrapping_add((!frame.is_interrupted).into());
        let state = State { pc, registers, store_count: 0 };
        Self {
            thread,
            code,
            first_sp: frame.sp,
            state,
            stores: [(0, None); _],
            branches: [0; _],
            alternative: None,
        }
    }

    pub fn pc(&self) -> u64 {
        self.state.pc
    }

    pub fn register(&self, register: Register) -> Option<u64> {
        *self.state.registers.get(usize::from(register))?
    }

    /// The word that would be at this address by now.
    pub fn word(&self, address: u64) -> Option<u64> {
        match self.stores.get(..self.state.store_count)?.iter().find(|&&(stored, _)| stored == address) {
            Some(&(_, word)) => word,
            None => self.thread.read_u64(address),
        }
    }

    /// The word that is `offset` bytes from the stack pointer.
    pub fn stack_word(&self, offset: i32) -> Option<u64> {
        self.word(self.address(RSP, offset)?)
    }

    /// The next instruction.
    pub fn fetch(&self) -> Option<Instruction> {
        let mut bytes = [0; 16];
        let length = self.thread.read(self.state.pc, &mut bytes);
        decode(bytes.get(..length)?)
    }

    /// The way out that the next instruction is, if it is one.
    pub fn exit(&self, instruction: Instruction) -> Option<Exit> {
        match instruction.action {
            Action::Return => Some(Exit::Return),
            Action::Jump(distance) if !self.code.contains(&self.target(instruction, distance)) => {
                Some(Exit::Jump)
            }
            Action::JumpTo(Operand::Register(register)) => Some(Exit::JumpToRegister(register)),
            Action::JumpTo(_) => Some(Exit::JumpThroughMemory),
            Action::Switch => Some(Exit::JumpThroughTable),
            _ => None,
        }
    }

    /// Runs the next instruction, which must be no way out. It returns `None` if the code cannot be followed further.
    pub fn run(&mut self, instruction: Instruction) -> Option<()> {
        let mut next = self.target(instruction, 0);
        match instruction.action {
            Action::Push(from) => self.push(self.get(from))?,
            Action::Pop(to) => self.pop(to)?,
            Action::Move { to, from } => self.put(to, self.get(from))?,
            Action::Offset(to, base, offset) => self.set(to, self.address(base, offset)),
            Action::Mask(register, mask) => {
                self.set(register, self.register(register).map(|word| word & i64::from(mask) as u64));
            }
            Action::AddRegister(register) | Action::Change(register) => self.set(register, None),
            Action::Leave => {
                self.set(RSP, self.register(RBP));
                self.pop(Operand::Register(RBP))?;
            }
            // A call of the next instruction is a way to push its address.
            Action::Call(Some(0)) => self.push(Some(next))?,
            Action::Call(_) => {
                for register in CALLER_SAVED {
                    self.set(register, None);
                }
            }
            Action::Branch(distance) => next = self.branch(next, self.target(instruction, distance))?,
            Action::Jump(distance) => next = self.target(instruction, distance),
            Action::Other => {}
            _ => return self.turn_back(),
        }
        self.state.pc = next;
        if self.code.contains(&next) { Some(()) } else { self.turn_back() }
    }

    /// Takes the other side of the last branch.
    pub fn turn_back(&mut self) -> Option<()> {
        self.state = self.alternative.take()?;
        Some(())
    }

    fn target(&self, instruction: Instruction, distance: i32) -> u64 {
        self.state.pc.wrapping_add(instruction.length).wrapping_add_signed(distance.into())
    }

    fn branch(&mut self, next: u64, target: u64) -> Option<u64> {
        if !self.code.contains(&target) {
            return Some(next);
        }
        let bits = self.branches.get_mut((next / 64 % 16) as usize)?;
        let bit = 1_u64.wrapping_shl(next as u32);
        *bits ^= bit;
        let (chosen, other) = if *bits & bit == 0 { (target, next) } else { (next, target) };
        self.alternative = Some(State { pc: other, ..self.state });
        Some(chosen)
    }

    fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(place) = self.state.registers.get_mut(usize::from(register)) {
            *place = value;
        }
    }

    fn address(&self, base: Register, offset: i32) -> Option<u64> {
        self.register(base)?.checked_add_signed(offset.into())
    }

    fn followed_address(&self, operand: Operand) -> Option<u64> {
        let Operand::Memory(base, offset) = operand else { return None };
        self.address(base, offset)
            .filter(|address| base == R15 || address.abs_diff(self.first_sp) < STACK_REACH)
    }

    fn get(&self, operand: Operand) -> Option<u64> {
        match operand {
            Operand::Register(register) => self.register(register),
            _ => self.word(self.followed_address(operand)?),
        }
    }

    /// `None` if there is no room to note it.
    fn put(&mut self, operand: Operand, word: Option<u64>) -> Option<()> {
        if let Operand::Register(register) = operand {
            self.set(register, word);
        } else if let Some(address) = self.followed_address(operand) {
            let count = self.state.store_count;
            let index =
                self.stores.get(..count)?.iter().position(|&(stored, _)| stored == address).unwrap_or(count);
            *self.stores.get_mut(index)? = (address, word);
            self.state.store_count = count.max(index.wrapping_add(1));
        }
        Some(())
    }

    fn push(&mut self, word: Option<u64>) -> Option<()> {
        self.set(RSP, self.address(RSP, -8));
        self.put(Operand::Memory(RSP, 0), word)
    }

    fn pop(&mut self, to: Operand) -> Option<()> {
        let word = self.stack_word(0);
        self.set(RSP, self.address(RSP, 8));
        self.put(to, word)
    }
}
