//! Reading HotSpot's own structures out of its process. A sample can catch a frame half built, so any address may be
//! garbage.
//!
//! The path to a method's name is `Method` → `ConstMethod` → `ConstantPool` → `InstanceKlass`, and then to a `Symbol` for
//! each of the class, the method and the source file.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tickscope_format::records::HotSpotLayout;

use super::compiled::{line_at, method_name};
use crate::little_endian::{u32_at, u64_at};
use crate::runtime::SharedMemory;

/// How far before its code a compiled method's header is looked for: first nearby, and then as far as it can be.
const HEADER_DISTANCES: [u64; 2] = [2 << 10, 64 << 10];
const MAX_LINE_TABLE_BYTES: usize = 4096;
const HAS_LINE_TABLE: u64 = 1;

pub(super) struct Method {
    pub name: String,
    pub file: String,
    bytecodes: Range<u64>,
    /// Each line with the offset of its first bytecode, offset first.
    lines: Vec<(u32, u32)>,
}

impl Method {
    /// Zero for an address outside the method.
    pub fn line_at(&self, bytecode: u64) -> u32 {
        if !self.bytecodes.contains(&bytecode) {
            return 0;
        }
        line_at(&self.lines, (bytecode - self.bytecodes.start) as u32)
    }
}

pub(super) struct Structures {
    memory: SharedMemory,
    /// Offsets by `Type.field`, and sizes by `Type.`.
    layout: FxHashMap<String, u64>,
}

impl Structures {
    pub fn new(layout: HotSpotLayout, memory: SharedMemory) -> Self {
        let numbers = layout.numbers.into_iter();
        Self {
            memory,
            layout: numbers.map(|((kind, field), number)| (format!("{kind}.{field}"), number)).collect(),
        }
    }

    /// As many of these bytes as can be read, if any can.
    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = self.memory.read(address, &mut bytes);
        bytes.truncate(read);
        (read > 0).then_some(bytes)
    }

    /// The address of a field, or with `Type.` of what follows the object.
    fn address_of(&self, object: u64, name: &str) -> Option<u64> {
        object.checked_add(*self.layout.get(name)?)
    }

    fn u64_field(&self, object: u64, name: &str) -> Option<u64> {
        self.memory.read_u64(self.address_of(object, name)?)
    }

    fn u16_field(&self, object: u64, name: &str) -> Option<u64> {
        Some(self.u64_field(object, name)? & 0xffff)
    }

    fn symbol(&self, symbol: u64) -> Option<String> {
        let length = self.u16_field(symbol, "Symbol._length").filter(|length| (1..2048).contains(length))?;
        let bytes = self.bytes(self.address_of(symbol, "Symbol._body")?, length as usize)?;
        let text = String::from_utf8_lossy(&bytes);
        if text.contains(char::is_control) { None } else { Some(text.into_owned()) }
    }

    fn symbol_in_pool(&self, pool: u64, index: u64) -> Option<String> {
        let slot = self.address_of(pool, "ConstantPool.")?.checked_add(8 * index)?;
        self.symbol(self.memory.read_u64(slot)?)
    }

    pub fn method(&self, address: u64) -> Option<Method> {
        if !address.is_multiple_of(8) {
            return None;
        }
        let const_method = self.u64_field(address, "Method._constMethod")?;
        let pool = self.u64_field(const_method, "ConstMethod._constants")?;
        let class = self.u64_field(pool, "ConstantPool._pool_holder")?;
        if self.u64_field(class, "InstanceKlass._constants")? == 0 {
            return None;
        }
        let class_name = self.symbol(self.u64_field(class, "Klass._name")?)?;
        let own_name = self.symbol_in_pool(pool, self.u16_field(const_method, "ConstMethod._name_index")?)?;
        // Which of the two has the index depends on the version.
        let file_index = self
            .u16_field(pool, "ConstantPool._source_file_name_index")
            .or_else(|| self.u16_field(class, "InstanceKlass._source_file_name_index"));
        let start = self.address_of(const_method, "ConstMethod.")?;
        let end = start.checked_add(self.u16_field(const_method, "ConstMethod._code_size")?)?;
        Some(Method {
            name: method_name(&class_name, &own_name),
            file: file_index.and_then(|index| self.symbol_in_pool(pool, index)).unwrap_or_default(),
            bytecodes: start..end,
            lines: self.line_table(const_method, end).unwrap_or_default(),
        })
    }

    /// The table follows the bytecodes. It holds steps in offset and line: both in one byte, or else after a byte of 255
    /// as two numbers. A zero ends it.
    fn line_table(&self, const_method: u64, address: u64) -> Option<Vec<(u32, u32)>> {
        // Since the version that renamed the flags, every byte of a number is stored plus one.
        let (flags, byte_bias) = match self.u64_field(const_method, "ConstMethod._flags._flags") {
            Some(flags) => (flags, 1),
            None => (self.u64_field(const_method, "ConstMethod._flags")?, 0),
        };
        if flags & HAS_LINE_TABLE == 0 {
            return None;
        }
        let mut bytes = self.bytes(address, MAX_LINE_TABLE_BYTES)?.into_iter();
        let mut lines = Vec::new();
        let (mut offset, mut line) = (0_u32, 0_u32);
        while let Some(byte @ 1..) = bytes.next() {
            if byte == 0xff {
                offset = offset.wrapping_add(read_signed(&mut bytes, byte_bias));
                line = line.wrapping_add(read_signed(&mut bytes, byte_bias));
            } else {
                offset = offset.wrapping_add(u32::from(byte >> 3));
                line = line.wrapping_add(u32::from(byte & 7));
            }
            lines.push((offset, line));
        }
        Some(lines)
    }

    /// Which compiler made the code at this address.
    pub fn tier(&self, code: u64) -> Option<&'static str> {
        HEADER_DISTANCES.into_iter().find_map(|distance| self.tier_within(code, distance))
    }

    /// Looks back from the code for its header.
    fn tier_within(&self, code: u64, distance: u64) -> Option<&'static str> {
        // A code heap's first page can be the first that is readable.
        let mut candidates = (code.checked_sub(distance)? & !7..code).step_by(256);
        let from = candidates.find(|&from| self.memory.read_u64(from).is_some())?;
        let before = self.bytes(from, (code - from) as usize)?;
        let [size_at, name_at, level_at] =
            ["CodeBlob._size", "CodeBlob._name", "nmethod._comp_level"].map(|field| self.layout.get(field));
        let (size_at, name_at, level_at) = (*size_at? as usize, *name_at? as usize, *level_at? as usize);
        // A header has a size that covers the code, and a name that says that it is a method's.
        let tier_in = |header: &[u8]| {
            if !(header.len() as u64..1 << 26).contains(&u32_at(header, size_at)?.into()) {
                return None;
            }
            let name = self.bytes(u64_at(header, name_at)?, 16)?;
            match (name.starts_with(b"nmethod\0"), header.get(level_at)?) {
                (true, 1..=3) => Some("C1"),
                (true, 4) => Some("C2"),
                _ => name.starts_with(b"native nmethod\0").then_some("native wrapper"),
            }
        };
        (0..before.len()).step_by(8).rev().find_map(|at| tier_in(&before[at..]))
    }
}

/// Reads a zigzag-encoded number of up to five bytes, in which a byte below 192 is the last.
fn read_signed(bytes: &mut impl Iterator<Item = u8>, byte_bias: u32) -> u32 {
    let mut sum = 0_u32;
    for (shift, byte) in [0, 6, 12, 18, 24].into_iter().zip(bytes) {
        sum = sum.wrapping_add(u32::from(byte).wrapping_sub(byte_bias) << shift);
        if byte < 192 {
            break;
        }
    }
    (sum >> 1) ^ (sum & 1).wrapping_neg()
}
