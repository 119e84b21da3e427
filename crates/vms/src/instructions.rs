//! Decoding x86-64 instructions, just enough to know their lengths, where they lead and what they do to the stack.

pub const RSP: u8 = 4;
pub const RBP: u8 = 5;

/// Registers have the numbers that instructions give them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(u8),
    /// At an offset from a register.
    Memory(u8, i32),
    /// In memory, with an index and perhaps a base register.
    Indexed(Option<u8>),
    Other,
}

/// Distances are from the end of the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Push(Operand),
    Pop(Operand),
    Move {
        to: Operand,
        from: Operand,
    },
    /// Sets the first register to the second plus a constant.
    Offset(u8, u8, i32),
    /// Adds one register to another.
    AddRegister(u8),
    /// Keeps only these bits of a register.
    Mask(u8, i32),
    /// Changes a register in some other way. Few instructions that do so are recognised, bar those that change `rsp`.
    Change(u8),
    Leave,
    Call(Option<i32>),
    Return,
    Jump(i32),
    Branch(i32),
    /// A jump to the address in an operand.
    JumpTo(Operand),
    /// A jump through a table that a register indexes.
    Switch,
    Trap,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub length: u64,
    pub action: Action,
    /// What its ModRM byte names besides a register.
    pub operand: Operand,
}

struct Decoder<'a> {
    rest: &'a [u8],
    rex: u8,
    /// The register in the ModRM byte, which for some opcodes is a further part of the opcode.
    register: u8,
    operand: Operand,
}

/// Returns `None` for an instruction that is cut short, or that is not known, such as those of APX.
pub fn decode(bytes: &[u8]) -> Option<Instruction> {
    let mut decoder = Decoder { rest: bytes, rex: 0, register: 0, operand: Operand::Other };
    let mut immediate_bytes = 4;
    let mut opcode = decoder.byte()?;
    while matches!(opcode, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3) {
        decoder.rex = if opcode & 0xf0 == 0x40 { opcode } else { 0 };
        if opcode == 0x66 {
            immediate_bytes = 2;
        }
        opcode = decoder.byte()?;
    }
    let action = match opcode {
        0x0f => match decoder.byte()? {
            0x38 => decoder.escaped(2),
            0x3a => decoder.escaped(3),
            second => decoder.two_byte(second),
        },
        // The long form of VEX, and EVEX. They hold the bits of REX that extend registers, inverted.
        0xc4 | 0x62 => {
            let first = decoder.byte()?;
            decoder.rex = !first >> 5;
            decoder.skip(if opcode == 0xc4 { 1 } else { 2 })?;
            decoder.escaped(first & 7)
        }
        0xc5 => decoder.byte().and_then(|_| decoder.escaped(1)),
        _ => decoder.one_byte(opcode, if decoder.is_wide() { 4 } else { immediate_bytes }),
    }?;
    let length = bytes.len().wrapping_sub(decoder.rest.len()) as u64;
    Some(Instruction { length, action, operand: decoder.operand })
}

impl Decoder<'_> {
    fn is_wide(&self) -> bool {
        self.rex & 8 != 0
    }

    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    /// Skips a constant of this many bytes, and returns its value if it has one or four.
    fn constant(&mut self, length: usize) -> Option<i32> {
        Some(match *self.rest.split_off(..length)? {
            [byte] => (byte as i8).into(),
            [a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
            _ => 0,
        })
    }

    /// Decodes the ModRM byte and the address that follows it.
    fn operands(&mut self) -> Option<()> {
        let byte = self.byte()?;
        let mode = byte >> 6;
        let extension = (self.rex & 1) << 3;
        self.register = (self.rex & 4) << 1 | byte >> 3 & 7;
        let mut base = byte & 7;
        if mode == 3 {
            self.operand = Operand::Register(extension | base);
            return Some(());
        }
        let mut is_indexed = false;
        if base == RSP {
            let scaled_index = self.byte()?;
            is_indexed = (self.rex & 2) << 2 | scaled_index >> 3 & 7 != RSP;
            base = scaled_index & 7;
        }
        let has_base = mode != 0 || base != RBP;
        let offset = self.constant(if mode == 2 || !has_base { 4 } else { mode.into() })?;
        if is_indexed {
            self.operand = Operand::Indexed(has_base.then_some(extension | base));
        } else if has_base {
            self.operand = Operand::Memory(extension | base, offset);
        }
        Some(())
    }

    /// An instruction with a ModRM byte and a constant of this length, which does nothing of interest.
    fn plain(&mut self, constant_bytes: usize) -> Option<Action> {
        self.operands()?;
        self.skip(constant_bytes)
    }

    fn skip(&mut self, constant_bytes: usize) -> Option<Action> {
        self.constant(constant_bytes).map(|_| Action::Other)
    }

    /// The opcode in one of the further maps, and all that follows.
    fn escaped(&mut self, map: u8) -> Option<Action> {
        let opcode = self.byte()?;
        match map {
            1 => self.two_byte(opcode),
            2 | 5 | 6 => self.plain(0),
            3 => self.plain(1),
            _ => None,
        }
    }

    fn two_byte(&mut self, opcode: u8) -> Option<Action> {
        match opcode {
            0x0b => Some(Action::Trap),
            0x05 | 0x31 | 0x77 | 0xa2 | 0xc8..=0xcf => Some(Action::Other),
            0x80..=0x8f => self.constant(4).map(Action::Branch),
            0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6 => self.plain(1),
            _ => self.plain(0),
        }
    }

    /// `full` is the length of a constant that is as wide as the operands.
    fn one_byte(&mut self, opcode: u8, full: usize) -> Option<Action> {
        let in_opcode = (self.rex & 1) << 3 | opcode & 7;
        match opcode {
            0x00..=0x3f => match opcode & 7 {
                0..=3 => self.arithmetic(opcode),
                4 => self.skip(1),
                5 => self.skip(full),
                _ => None,
            },
            0x50..=0x57 => Some(Action::Push(Operand::Register(in_opcode))),
            0x58..=0x5f => Some(Action::Pop(Operand::Register(in_opcode))),
            0x68 => self.skip(4).and(Some(Action::Push(Operand::Other))),
            0x6a => self.skip(1).and(Some(Action::Push(Operand::Other))),
            0x70..=0x7f | 0xe3 => self.constant(1).map(Action::Branch),
            0x81 => self.arithmetic_with_constant(full),
            0x83 => self.arithmetic_with_constant(1),
            0x89 | 0x8b | 0x8d if self.is_wide() => self.wide_move(opcode),
            0x8b | 0x8d => self.operands().map(|()| Action::Change(self.register)),
            0x8f => self.operands().map(|()| Action::Pop(self.operand)),
            0x63 | 0x84..=0x8e | 0xd0..=0xd3 | 0xd8..=0xdf | 0xfe => self.plain(0),
            0x6b | 0x80 | 0xc0 | 0xc1 | 0xc6 => self.plain(1),
            0x69 | 0xc7 => self.plain(full),
            0x9c => Some(Action::Push(Operand::Other)),
            0x9d => Some(Action::Pop(Operand::Other)),
            0x90..=0x9f | 0xa4..=0xa7 | 0xaa..=0xaf | 0xf5 | 0xf8..=0xfd => Some(Action::Other),
            0xa0..=0xa3 => self.skip(8),
            0xa8 | 0xb0..=0xb7 => self.skip(1),
            0xa9 => self.skip(full),
            0xb8..=0xbf => {
                self.skip(if self.is_wide() { 8 } else { full }).and(Some(Action::Change(in_opcode)))
            }
            0xc2 => self.skip(2).and(Some(Action::Return)),
            0xc3 => Some(Action::Return),
            0xc9 => Some(Action::Leave),
            0xcc | 0xf4 => Some(Action::Trap),
            0xe8 => self.constant(4).map(|distance| Action::Call(Some(distance))),
            0xe9 => self.constant(4).map(Action::Jump),
            0xeb => self.constant(1).map(Action::Jump),
            0xf6 | 0xf7 => {
                self.operands()?;
                let is_test = self.register & 7 == 0;
                if is_test { self.skip(if opcode == 0xf6 { 1 } else { full }) } else { Some(Action::Other) }
            }
            0xff => self.operands().map(|()| match self.register & 7 {
                2 => Action::Call(None),
                4 if matches!(self.operand, Operand::Indexed(_)) => Action::Switch,
                4 => Action::JumpTo(self.operand),
                6 => Action::Push(self.operand),
                _ => Action::Other,
            }),
            _ => None,
        }
    }

    fn arithmetic(&mut self, opcode: u8) -> Option<Action> {
        const ADD: u8 = 0;
        const COMPARE: u8 = 7;
        self.operands()?;
        let changed = if opcode & 2 == 0 { self.operand } else { Operand::Register(self.register) };
        Some(match (opcode >> 3, changed, self.operand) {
            (ADD, Operand::Register(register), Operand::Register(_)) if self.is_wide() => {
                Action::AddRegister(register)
            }
            (..COMPARE, Operand::Register(register), _) if self.is_wide() => Action::Change(register),
            _ => Action::Other,
        })
    }

    fn arithmetic_with_constant(&mut self, length: usize) -> Option<Action> {
        const ADD: u8 = 0;
        const AND: u8 = 4;
        const SUBTRACT: u8 = 5;
        const COMPARE: u8 = 7;
        self.operands()?;
        let constant = self.constant(length)?;
        let Operand::Register(register) = self.operand else { return Some(Action::Other) };
        Some(match self.register & 7 {
            ADD => Action::Offset(register, register, constant),
            SUBTRACT => Action::Offset(register, register, constant.wrapping_neg()),
            AND => Action::Mask(register, constant),
            COMPARE => Action::Other,
            _ => Action::Change(register),
        })
    }

    fn wide_move(&mut self, opcode: u8) -> Option<Action> {
        self.operands()?;
        let register = Operand::Register(self.register);
        Some(match (opcode, self.operand) {
            (0x89, to) => Action::Move { to, from: register },
            (0x8b, from) => Action::Move { to: register, from },
            (_, Operand::Memory(base, offset)) => Action::Offset(self.register, base, offset),
            _ => Action::Change(self.register),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Operand::{Indexed, Memory, Other, Register};
    use super::*;

    #[test]
    fn an_instruction_has_its_length_action_and_operand_and_none_if_it_is_cut_short() {
        let cases: [(&str, &[u8], Action, Operand); 9] = [
            ("push r13", &[0x41, 0x55], Action::Push(Register(13)), Other),
            (
                "sub rsp, 0x100",
                &[0x48, 0x81, 0xec, 0, 1, 0, 0],
                Action::Offset(RSP, RSP, -256),
                Register(RSP),
            ),
            ("and rsp, -16", &[0x48, 0x83, 0xe4, 0xf0], Action::Mask(RSP, -16), Register(RSP)),
            (
                "lea rsp, [rbp + rcx * 8]",
                &[0x48, 0x8d, 0x64, 0xcd, 0],
                Action::Change(RSP),
                Indexed(Some(RBP)),
            ),
            ("mov edx, [rbp - 8]", &[0x8b, 0x55, 0xf8], Action::Change(2), Memory(RBP, -8)),
            ("mov r10, 1", &[0x49, 0xba, 1, 0, 0, 0, 0, 0, 0, 0], Action::Change(10), Other),
            ("jmp [r10 + rbx * 8]", &[0x41, 0xff, 0x24, 0xda], Action::Switch, Indexed(Some(10))),
            ("vmovsd xmm0, [r13 + 8]", &[0xc4, 0xc1, 0x7b, 0x10, 0x45, 8], Action::Other, Memory(13, 8)),
            ("vmovdqu64 zmm0, [rsi]", &[0x62, 0xf1, 0xfe, 0x48, 0x6f, 6], Action::Other, Memory(6, 0)),
        ];
        for (text, bytes, action, operand) in cases {
            assert_eq!(
                decode(bytes),
                Some(Instruction { length: bytes.len() as u64, action, operand }),
                "{text}"
            );
            assert_eq!(decode(&bytes[..bytes.len() - 1]), None, "{text}");
        }
    }
}
