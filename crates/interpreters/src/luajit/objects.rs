//! LuaJIT's values and objects. These offsets are the same in every build that detection accepts.

use tickscope_reader::{Fields, Thread, could_be_pointer, digest};

/// The types of objects. A value has the type's complement above a 47-bit address.
pub mod kind {
    pub const STRING: u8 = 4;
    pub const STATE: u8 = 6;
    pub const PROTOTYPE: u8 = 7;
    pub const FUNCTION: u8 = 8;
    pub const TRACE: u8 = 9;
    pub const TABLE: u8 = 11;
}

/// `lua_State`
pub mod state {
    pub const GLOBALS: u64 = 16;
    pub const BASE: u64 = 32;
    pub const STACK_END: u64 = 48;
    pub const STACK: u64 = 56;
    pub const C_FRAME: u64 = 80;
}

/// The native frame of an entry into the interpreter, from its stack pointer.
pub mod c_frame {
    pub const STATE: u64 = 16;
    pub const SAVED_PC: u64 = 24;
    /// The C frame before this one on the same state.
    pub const PREVIOUS: u64 = 32;
    /// Pointers to C frames have flags in these bits.
    pub const FLAGS: u64 = 3;
}

/// `GCproto`
pub mod prototype {
    pub const INSTRUCTION_COUNT: u64 = 12;
    pub const SIZE: u64 = 56;
    pub const CHUNK_NAME: u64 = 64;
    pub const FIRST_LINE: u64 = 72;
    pub const LINE_COUNT: u64 = 76;
    pub const LINES: u64 = 80;
    pub const BYTECODE: u64 = 104;
}

/// `GCstr`
pub mod string {
    /// A serial number, and then the hash.
    pub const IDENTITY: u64 = 12;
    pub const LENGTH: u64 = 20;
    pub const BYTES: u64 = 24;
}

const KIND_OFFSET: u64 = 9;
const ADDRESS_BITS: u32 = 47;
pub const INSTRUCTION_BYTES: u64 = 4;

/// The object that a value refers to, if it is of this type.
pub fn object_in(value: u64, kind: u8) -> Option<u64> {
    let address = value & const { (1 << ADDRESS_BITS) - 1 };
    if (value as i64) >> ADDRESS_BITS == !i64::from(kind) { Some(address) } else { None }
}

pub fn could_be_address(word: u64) -> bool {
    word >> ADDRESS_BITS == 0 && could_be_pointer(word & !7)
}

pub fn is_object(thread: &dyn Thread, address: u64, kind: u8) -> bool {
    read_object::<{ KIND_OFFSET as usize + 1 }>(thread, address, kind).is_some()
}

/// The first bytes of an object of this type. One read costs less than one for each field.
fn read_object<const N: usize>(thread: &dyn Thread, address: u64, kind: u8) -> Option<[u8; N]> {
    if !could_be_address(address) || !could_be_pointer(address) {
        return None;
    }
    thread.bytes_at(address, 0).filter(|bytes| field(bytes, KIND_OFFSET) == Some([kind]))
}

fn field<const N: usize>(bytes: &[u8], offset: u64) -> Option<[u8; N]> {
    bytes.get(offset as usize..)?.first_chunk().copied()
}

/// The code of a Lua function, which its closures share.
#[derive(Clone, Copy)]
pub struct Prototype {
    pub address: u64,
    instruction_count: u64,
    size: u32,
    chunk_name: u64,
    /// The first line, and the number of lines.
    line_range: u64,
}

impl Prototype {
    pub fn at(thread: &dyn Thread, address: u64) -> Option<Self> {
        let header: [u8; prototype::LINES as usize] = read_object(thread, address, kind::PROTOTYPE)?;
        Some(Self {
            address,
            instruction_count: u32::from_le_bytes(field(&header, prototype::INSTRUCTION_COUNT)?).into(),
            size: u32::from_le_bytes(field(&header, prototype::SIZE)?),
            chunk_name: u64::from_le_bytes(field(&header, prototype::CHUNK_NAME)?),
            line_range: u64::from_le_bytes(field(&header, prototype::FIRST_LINE)?),
        })
    }

    /// The prototype that an instruction belongs to. Its bytecode begins with a header, whose opcodes are the highest.
    pub fn around(thread: &dyn Thread, pc: u64) -> Option<Self> {
        const LOWEST_HEADER_OPCODE: u8 = 89;
        const MAX_INSTRUCTIONS: usize = 4096;
        for header in (0..=pc).rev().step_by(INSTRUCTION_BYTES as usize).take(MAX_INSTRUCTIONS) {
            if thread.u8_at(header, 0)? >= LOWEST_HEADER_OPCODE
                && let Some(found) = Self::at(thread, header.wrapping_sub(prototype::BYTECODE))
            {
                return found.index_of(pc).and(Some(found));
            }
        }
        None
    }

    pub fn index_of(self, pc: u64) -> Option<u64> {
        let offset = pc.wrapping_sub(self.address).wrapping_sub(prototype::BYTECODE);
        let index = offset / INSTRUCTION_BYTES;
        if offset.is_multiple_of(INSTRUCTION_BYTES) && index < self.instruction_count {
            Some(index)
        } else {
            None
        }
    }

    pub fn instruction(self, thread: &dyn Thread, index: u64) -> Option<u32> {
        if index >= self.instruction_count {
            return None;
        }
        thread.u32_at(self.address, prototype::BYTECODE.wrapping_add(index.wrapping_mul(INSTRUCTION_BYTES)))
    }

    /// Whether its chunk's name is that of a file that ends in `.lua`.
    pub fn is_from_lua_file(self, thread: &dyn Thread) -> Option<bool> {
        let [length @ .., mark] = thread.bytes_at::<5>(self.chunk_name, string::LENGTH)?;
        let ending = string::BYTES.wrapping_add(u32::from_le_bytes(length).saturating_sub(4).into());
        Some(mark == b'@' && thread.bytes_at(self.chunk_name, ending) == Some(*b".lua"))
    }

    /// What would differ in another prototype at this address. No two strings have the same serial number.
    pub fn check(self, thread: &dyn Thread) -> Option<u64> {
        let name = thread.u64_at(self.chunk_name, string::IDENTITY)?;
        Some(digest(&[name, self.line_range, self.size.into(), self.instruction_count]))
    }
}

/// What a frame runs.
#[derive(Clone, Copy)]
pub enum Callee {
    Lua(Prototype),
    /// A function in C or assembly. LuaJIT's own have a `number` above 1. Its only instruction is at `pc`.
    Native {
        number: u8,
        pc: u64,
    },
    /// The frame only holds a link.
    Dummy,
}

impl Callee {
    /// Reads a `GCfunc`.
    pub fn at(thread: &dyn Thread, address: u64) -> Option<Self> {
        const NUMBER: u64 = 10;
        const PC: u64 = 32;
        let header: [u8; 40] = read_object(thread, address, kind::FUNCTION)?;
        let pc = u64::from_le_bytes(field(&header, PC)?);
        match u8::from_le_bytes(field(&header, NUMBER)?) {
            0 => Prototype::at(thread, pc.wrapping_sub(prototype::BYTECODE)).map(Self::Lua),
            number => Some(Self::Native { number, pc }),
        }
    }

    /// The function of the frame with this base.
    pub fn below(thread: &dyn Thread, base: u64) -> Option<Self> {
        let value = thread.read_u64(base.wrapping_sub(16))?;
        match object_in(value, kind::FUNCTION) {
            Some(address) => Self::at(thread, address),
            None => object_in(value, kind::STATE).and(Some(Self::Dummy)),
        }
    }

    pub fn has_instruction(self, address: u64) -> bool {
        match self {
            Self::Lua(prototype) => prototype.index_of(address).is_some(),
            Self::Native { pc, .. } => pc == address,
            Self::Dummy => false,
        }
    }
}
