//! Decoding an x86-64 instruction, as far as its length and what it does to the stack and to the flow of control.

// The numbers of registers in instructions, which are not DWARF's.
const SP: u8 = 4;
const FP: u8 = 5;

/// The distance of a jump counts from the end of its instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    /// It is a no-op, which compilers put between functions and before the targets of jumps.
    Pads,
    /// It adds this to the stack pointer, and neither pushes nor pops.
    MovesSp(i64),
    Pushes(Operand),
    Pops(Operand),
    /// It stores the frame pointer this far above the stack pointer.
    StoresFp(i64),
    /// It loads the frame pointer from this far above the stack pointer.
    LoadsFp(i64),
    /// It points the frame pointer this far above the stack pointer.
    SetsFp(i64),
    /// It points the stack pointer this far above the frame pointer.
    SetsSpFromFp(i64),
    Leaves,
    /// It gives the stack pointer a value that the code does not show.
    LosesSp,
    Calls,
    Returns,
    Jumps(i64),
    JumpsIndirectly,
    /// It jumps to the address in a global variable, which is how another module's function is called.
    JumpsToImport,
    /// It may jump.
    Branches(i64),
    Traps,
}

/// What is pushed or popped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Fp,
    /// Another register that a function keeps for its caller.
    Kept,
    Other,
}

/// An instruction's parts. Only those of the oldest table of opcodes are filled in.
#[derive(Default)]
struct Parts {
    /// The REX prefix, or zero. Bit 3 makes operands 64 bits wide, and the others extend the numbers of registers.
    rex: u8,
    /// The first operand's register, or for some opcodes which operation is meant.
    register: u8,
    /// The second operand, if that is a register.
    other_register: Option<u8>,
    /// The second operand's register and displacement, if that is an address made of nothing else.
    address: Option<(u8, i64)>,
    /// The second operand is an address that is relative to the instruction.
    is_global: bool,
    immediate: i64,
}

struct Decoder<'a> {
    rest: &'a [u8],
    has_short_operands: bool,
    parts: Parts,
}

/// The length and the effect of the first instruction. `None` if it is not known, or is cut short.
pub fn decode(bytes: &[u8]) -> Option<(usize, Effect)> {
    let mut decoder = Decoder { rest: bytes, has_short_operands: false, parts: Parts::default() };
    let effect = decoder.instruction()?;
    Some((bytes.len().wrapping_sub(decoder.rest.len()), effect))
}

impl Decoder<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    /// A signed number of so many bytes.
    fn number(&mut self, bytes: usize) -> Option<i64> {
        let mut number = 0;
        for (place, &byte) in self.rest.split_off(..bytes)?.iter().rev().enumerate() {
            number = if place == 0 { (byte as i8).into() } else { number << 8 | i64::from(byte) };
        }
        Some(number)
    }

    /// Reads the ModRM byte, and the SIB byte and displacement that it may call for.
    fn operands(&mut self) -> Option<()> {
        let (byte, rex) = (self.byte()?, self.parts.rex);
        let (mode, mut base) = (byte >> 6, byte & 7);
        self.parts.register = byte >> 3 & 7 | (rex & 4) << 1;
        if mode == 3 {
            self.parts.other_register = Some(base | (rex & 1) << 3);
            return Some(());
        }
        self.parts.is_global = (mode, base) == (0, 5);
        let mut has_index = false;
        if base == 4 {
            let sib = self.byte()?;
            has_index = sib >> 3 & 7 != 4 || rex & 2 != 0;
            base = sib & 7;
        }
        let has_base = mode != 0 || base != 5;
        let displacement = self.number(if mode == 2 || !has_base { 4 } else { mode.into() })?;
        if has_base && !has_index {
            self.parts.address = Some((base | (rex & 1) << 3, displacement));
        }
        Some(())
    }

    fn instruction(&mut self) -> Option<Effect> {
        loop {
            // The vector prefixes VEX and EVEX say which table their opcode is from.
            let (table, prefix_bytes) = match self.byte()? {
                0x66 => {
                    self.has_short_operands = true;
                    continue;
                }
                0x26 | 0x2e | 0x36 | 0x3e | 0x64 | 0x65 | 0x67 | 0xf0 | 0xf2 | 0xf3 => continue,
                rex @ 0x40..=0x4f => {
                    self.parts.rex = rex;
                    continue;
                }
                0x0f => match self.rest.first()? {
                    0x38 => (2, 1),
                    0x3a => (3, 1),
                    _ => (1, 0),
                },
                0xc5 => (1, 1),
                0xc4 => (self.rest.first()? & 31, 2),
                0x62 => (self.rest.first()? & 7, 3),
                opcode => return self.in_oldest_table(opcode),
            };
            self.rest = self.rest.get(prefix_bytes..)?;
            return self.in_later_table(table);
        }
    }

    fn in_later_table(&mut self, table: u8) -> Option<Effect> {
        let opcode = self.byte()?;
        let immediate_bytes = match (table, opcode) {
            (1, 0x0b) => return Some(Effect::Traps),
            (1, 0xb9 | 0xff) => return None,
            (1, 0x80..=0x8f) => return Some(Effect::Branches(self.number(4)?)),
            (1, 0x05 | 0x30..=0x33 | 0x77 | 0xa2 | 0xc8..=0xcf) => return Some(Effect::Nothing),
            (1, 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6) | (3, _) => 1,
            (1 | 2 | 5 | 6, _) => 0,
            _ => return None,
        };
        self.operands()?;
        self.number(immediate_bytes)?;
        Some(if (table, opcode) == (1, 0x1f) { Effect::Pads } else { Effect::Nothing })
    }

    fn in_oldest_table(&mut self, opcode: u8) -> Option<Effect> {
        let is_wide = self.parts.rex & 8 != 0;
        let full = if self.has_short_operands && !is_wide { 2 } else { 4 };
        let (has_operands, mut immediate_bytes) = match opcode {
            0x00..=0x3f => match opcode & 7 {
                0..=3 => (true, 0),
                4 => (false, 1),
                5 => (false, full),
                _ => return None,
            },
            0x50..=0x5f | 0x90..=0x99 | 0x9b..=0x9f | 0xa4..=0xa7 | 0xaa..=0xaf => (false, 0),
            0xc3 | 0xc9 | 0xf4 | 0xf5 | 0xf8..=0xfd => (false, 0),
            0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xe0..=0xe3 | 0xeb => (false, 1),
            0xe8 | 0xe9 => (false, 4),
            0xa0..=0xa3 => (false, 8),
            0xb8..=0xbf if is_wide => (false, 8),
            0x68 | 0xa9 | 0xb8..=0xbf => (false, full),
            0x63 | 0x84..=0x8f | 0xd0..=0xd3 | 0xd8..=0xdf | 0xfe | 0xff => (true, 0),
            0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 | 0xc6 | 0xf6 => (true, 1),
            0x69 | 0x81 | 0xc7 | 0xf7 => (true, full),
            _ => return None,
        };
        if has_operands {
            self.operands()?;
        }
        // Of the operations of these two, only `test` has an immediate.
        if matches!(opcode, 0xf6 | 0xf7) && self.parts.register & 7 >= 2 {
            immediate_bytes = 0;
        }
        self.parts.immediate = self.number(immediate_bytes)?;
        Some(self.parts.effect(opcode))
    }
}

impl Parts {
    fn effect(&self, opcode: u8) -> Effect {
        match (opcode, self.register & 7) {
            (0x5c, _) if self.rex & 1 == 0 => Effect::LosesSp,
            (0x50..=0x57, _) => Effect::Pushes(self.operand_in(opcode)),
            (0x58..=0x5f, _) => Effect::Pops(self.operand_in(opcode)),
            (0x68 | 0x6a | 0x9c, _) | (0xff, 6) => Effect::Pushes(Operand::Other),
            (0x8f | 0x9d, _) => Effect::Pops(Operand::Other),
            (0x90, _) => Effect::Pads,
            (0xf4, _) => Effect::Traps,
            (0xc9, _) => Effect::Leaves,
            (0xc3, _) => Effect::Returns,
            (0xe8, _) | (0xff, 2) => Effect::Calls,
            (0xe9 | 0xeb, _) => Effect::Jumps(self.immediate),
            (0xff, 4) if self.is_global => Effect::JumpsToImport,
            (0xff, 3..=5) => Effect::JumpsIndirectly,
            (0x70..=0x7f | 0xe0..=0xe3, _) => Effect::Branches(self.immediate),
            _ if self.rex & 8 != 0 => self.effect_of_wide_operation(opcode),
            _ => Effect::Nothing,
        }
    }

    fn operand_in(&self, opcode: u8) -> Operand {
        match opcode & 7 | (self.rex & 1) << 3 {
            FP => Operand::Fp,
            3 | 12..=15 => Operand::Kept,
            _ => Operand::Other,
        }
    }

    fn effect_of_wide_operation(&self, opcode: u8) -> Effect {
        match (opcode, self.register, self.address) {
            (0x89, FP, Some((SP, distance))) => return Effect::StoresFp(distance),
            (0x8b, FP, Some((SP, distance))) => return Effect::LoadsFp(distance),
            // `xchg`
            (0x87, SP, _) => return Effect::LosesSp,
            (0x87, ..) if self.other_register == Some(SP) => return Effect::LosesSp,
            (0x94, ..) if self.rex & 1 == 0 => return Effect::LosesSp,
            _ => {}
        }
        // `mov` in either direction, and `lea`.
        let (target, source) = match opcode {
            0x89 => (self.other_register, Some((self.register, 0))),
            0x8b => (Some(self.register), self.other_register.map(|register| (register, 0))),
            0x8d => (Some(self.register), self.address),
            // Arithmetic with an immediate: `add`, `sub` and `cmp` are operations 0, 5 and 7.
            0x81 | 0x83 => match self.register & 7 {
                0 => (self.other_register, self.other_register.zip(Some(self.immediate))),
                5 => (self.other_register, self.other_register.zip(Some(self.immediate.wrapping_neg()))),
                7 => (None, None),
                _ => (self.other_register, None),
            },
            // Other arithmetic, in either direction.
            0x00..=0x37 if opcode & 7 == 1 => (self.other_register, None),
            0x00..=0x37 if opcode & 7 == 3 => (Some(self.register), None),
            _ => (None, None),
        };
        match (target, source) {
            (Some(SP), Some((SP, distance))) => Effect::MovesSp(distance),
            (Some(SP), Some((FP, distance))) => Effect::SetsSpFromFp(distance),
            (Some(SP), _) => Effect::LosesSp,
            (Some(FP), Some((SP, distance))) => Effect::SetsFp(distance),
            _ => Effect::Nothing,
        }
    }
}
