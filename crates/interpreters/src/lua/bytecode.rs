//! Decoding the few instructions that matter here. Their fields were rearranged in 5.4.

use super::layout::Offsets;

#[derive(Clone, Copy)]
pub struct Instruction {
    pub word: u32,
    offsets: &'static Offsets,
}

/// Where an instruction takes a value from. A key is the number of a constant.
#[derive(Clone, Copy)]
pub enum Load {
    Register(u32),
    Upvalue(u32),
    Global { key: u32 },
    UpvalueField { upvalue: u32, key: u32 },
    Field { table: u32, key: u32 },
    Method { key: u32 },
}

impl Instruction {
    pub fn new(word: u32, offsets: &'static Offsets) -> Self {
        Self { word, offsets }
    }

    fn is_old(self) -> bool {
        self.offsets.minor < 4
    }

    fn opcode(self) -> u8 {
        self.word as u8 & if self.is_old() { 0x3f } else { 0x7f }
    }

    /// The first operand, which is mostly the register that takes the result.
    pub fn a(self) -> u32 {
        (if self.is_old() { self.word >> 6 } else { self.word >> 7 }) & 0xff
    }

    fn b(self) -> u32 {
        if self.is_old() { self.word >> 23 } else { self.word >> 16 & 0xff }
    }

    /// The third operand, if it is a constant and not a register.
    fn constant_c(self) -> Option<u32> {
        let is_constant = match self.offsets.minor {
            ..4 => self.word & 1 << 22 != 0,
            4 => self.opcode() != self.offsets.opcodes.get_method || self.word & 1 << 15 != 0,
            _ => true,
        };
        is_constant.then_some(if self.is_old() { self.word >> 14 & 0xff } else { self.word >> 24 })
    }

    /// Whether it calls the function in register A, perhaps as a tail call.
    pub fn is_call(self) -> bool {
        self.opcode().wrapping_sub(self.offsets.opcodes.call) <= 1
    }

    pub fn calls_iterator(self) -> bool {
        self.opcode() == self.offsets.opcodes.call_iterator
    }

    /// How far it jumps, from the next instruction.
    pub fn jump(self) -> Option<i32> {
        if self.opcode() != self.offsets.opcodes.jump {
            None
        } else if self.is_old() {
            ((self.word >> 14) as i32).checked_sub(0x1_ffff)
        } else {
            ((self.word >> 7) as i32).checked_sub(0xff_ffff)
        }
    }

    /// False for jumps, comparisons and extra arguments, which set no register. Stores set none either, but are not
    /// told apart.
    pub fn may_set_a(self) -> bool {
        let opcodes = &self.offsets.opcodes;
        self.opcode().wrapping_sub(opcodes.jump) > 3 && Some(self.opcode()) != opcodes.extra_argument
    }

    /// What it puts in register A, if that is something with a name.
    pub fn load(self) -> Option<Load> {
        const MOVE: u8 = 0;
        let opcodes = &self.offsets.opcodes;
        let opcode = self.opcode();
        if opcode == MOVE {
            Some(Load::Register(self.b()))
        } else if opcode == opcodes.get_upvalue {
            Some(Load::Upvalue(self.b()))
        } else if opcode == opcodes.get_global && self.offsets.minor == 1 {
            Some(Load::Global { key: self.word >> 14 })
        } else if opcode == opcodes.get_global {
            Some(Load::UpvalueField { upvalue: self.b(), key: self.constant_c()? })
        } else if opcode == opcodes.get_field {
            Some(Load::Field { table: self.b(), key: self.constant_c()? })
        } else if opcode == opcodes.get_method {
            Some(Load::Method { key: self.constant_c()? })
        } else {
            None
        }
    }
}
