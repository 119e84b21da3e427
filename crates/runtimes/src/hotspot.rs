//! Reading HotSpot's own structures out of its process, for what JVMTI does not tell: the methods that the interpreter is
//! running, and the tier of compiled code. A sample can catch a frame half built, so any address may be garbage.

use std::fs::File;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tickscope_format::records::HotSpotLayout;

use super::java::{line_at, method_name};
use crate::little_endian::{u32_at, u64_at};

/// A class can be unloaded and its memory used again, so an answer is checked after this long.
const FRESH_NS: u64 = 1_000_000_000;
const MAX_METHODS: usize = 1 << 18;
/// A compiled method's header is no further than this before its code.
const HEADER_REACHES: [u64; 2] = [2 << 10, 64 << 10];
const MAX_LINE_TABLE_BYTES: usize = 4096;

#[derive(Default)]
pub struct Method {
    pub name: String,
    pub file: String,
    bytecodes: std::ops::Range<u64>,
    lines: Vec<(u32, u32)>,
    /// Its id among the process's definitions, once it has one.
    pub function: Option<u32>,
}

impl Method {
    pub fn line_at(&self, bytecode: u64) -> u32 {
        if self.bytecodes.contains(&bytecode) {
            line_at(&self.lines, (bytecode - self.bytecodes.start) as u32)
        } else {
            0
        }
    }
}

pub struct HotSpot {
    reader: Reader,
    /// By address, with when each was read.
    methods: FxHashMap<u64, (u64, Option<Method>)>,
}

struct Reader {
    memory: Arc<File>,
    /// By `Type.field`, and sizes by `Type.`.
    layout: FxHashMap<String, u64>,
}

impl HotSpot {
    pub fn new(layout: HotSpotLayout, memory: Arc<File>) -> Self {
        let layout = layout
            .numbers
            .into_iter()
            .map(|((kind, field), number)| (format!("{kind}.{field}"), number))
            .collect();
        Self { reader: Reader { memory, layout }, methods: FxHashMap::default() }
    }

    pub fn method(&mut self, address: u64, time_ns: u64) -> Option<&mut Method> {
        if self.methods.len() > MAX_METHODS {
            self.methods.clear();
        }
        let (read_ns, known) = self.methods.entry(address).or_default();
        if *read_ns == 0 || time_ns.saturating_sub(*read_ns) > FRESH_NS {
            *read_ns = time_ns;
            // Once the process is gone, what was read before has to do.
            *known = self.reader.method(address).or(known.take());
        }
        known.as_mut()
    }

    pub fn tier(&self, code: u64) -> Option<&'static str> {
        HEADER_REACHES.into_iter().find_map(|reach| self.reader.tier(code, reach))
    }
}

impl Reader {
    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = tickscope_os::files::read_at(&self.memory, &mut bytes, address).ok()?;
        bytes.truncate(read);
        Some(bytes)
    }

    fn word(&self, address: u64) -> Option<u64> {
        u64_at(&self.bytes(address, 8)?, 0)
    }

    fn field(&self, object: u64, name: &str) -> Option<u64> {
        self.word(object.checked_add(*self.layout.get(name)?)?)
    }

    fn short(&self, object: u64, name: &str) -> Option<u64> {
        self.field(object, name).map(|word| word & 0xffff)
    }

    fn symbol(&self, symbol: u64) -> Option<String> {
        let length = self.short(symbol, "Symbol._length").filter(|length| (1..2048).contains(length))?;
        let text = String::from_utf8_lossy(
            &self.bytes(symbol.checked_add(*self.layout.get("Symbol._body")?)?, length as usize)?,
        )
        .into_owned();
        Some(text).filter(|text| !text.contains(char::is_control))
    }

    fn method(&self, address: u64) -> Option<Method> {
        let constant = self.field(address, "Method._constMethod").filter(|_| address.is_multiple_of(8))?;
        let pool = self.field(constant, "ConstMethod._constants")?;
        let class = self
            .field(pool, "ConstantPool._pool_holder")
            .filter(|&class| self.field(class, "InstanceKlass._constants").is_some_and(|own| own != 0))?;
        let text = |index: u64| {
            self.symbol(
                self.word(pool.checked_add(self.layout.get("ConstantPool.")?.checked_add(8 * index)?)?)?,
            )
        };
        let name = method_name(
            &self.symbol(self.field(class, "Klass._name")?)?,
            &text(self.short(constant, "ConstMethod._name_index")?)?,
        );
        let file = self
            .short(pool, "ConstantPool._source_file_name_index")
            .or_else(|| self.short(class, "InstanceKlass._source_file_name_index"));
        let start = constant.checked_add(*self.layout.get("ConstMethod.")?)?;
        let bytecodes = start..start.checked_add(self.short(constant, "ConstMethod._code_size")?)?;
        let lines = self.lines(constant, bytecodes.end).unwrap_or_default();
        Some(Method { name, file: file.and_then(text).unwrap_or_default(), bytecodes, lines, function: None })
    }

    /// The table follows the bytecodes. Each entry is a step, in one byte or else after a byte of 255 in two numbers.
    fn lines(&self, constant: u64, table: u64) -> Option<Vec<(u32, u32)>> {
        // Since the version that renamed the flags, numbers have no byte that is zero.
        let (flags, excluded) = match self.field(constant, "ConstMethod._flags._flags") {
            Some(flags) => (flags, 1),
            None => (self.field(constant, "ConstMethod._flags")?, 0),
        };
        let mut bytes = self.bytes(table, MAX_LINE_TABLE_BYTES).filter(|_| flags & 1 == 1)?.into_iter();
        let signed = |bytes: &mut std::vec::IntoIter<u8>| {
            let mut sum = 0_u32;
            for (shift, byte) in (0..5).map(|place| 6 * place).zip(bytes) {
                sum = sum.wrapping_add(u32::from(byte).wrapping_sub(excluded) << shift);
                if byte < 192 {
                    break;
                }
            }
            (sum >> 1) ^ (sum & 1).wrapping_neg()
        };
        let (mut lines, mut at) = (Vec::new(), (0_u32, 0_u32));
        while let Some(byte) = bytes.next().filter(|&byte| byte != 0) {
            let step = if byte == 0xff {
                (signed(&mut bytes), signed(&mut bytes))
            } else {
                (u32::from(byte >> 3), u32::from(byte & 7))
            };
            at = (at.0.wrapping_add(step.0), at.1.wrapping_add(step.1));
            lines.push(at);
        }
        Some(lines)
    }

    /// Looks back from the code for a header whose size covers it, and whose name says that it is a method's.
    fn tier(&self, code: u64, reach: u64) -> Option<&'static str> {
        let [size, name, level] = ["CodeBlob._size", "CodeBlob._name", "nmethod._comp_level"]
            .map(|field| self.layout.get(field).map(|&offset| offset as usize));
        // A code heap's first page can be the first that is readable.
        let from =
            (code.checked_sub(reach)? & !7..code).step_by(256).find(|&from| self.word(from).is_some())?;
        let before = self.bytes(from, (code - from) as usize)?;
        (0..before.len()).step_by(8).rev().find_map(|at| {
            let header = &before[at..];
            (header.len() as u64..1 << 26).contains(&u32_at(header, size?)?.into()).then_some(())?;
            let name = self.bytes(u64_at(header, name?)?, 16)?;
            match (name.starts_with(b"nmethod\0"), header.get(level?)?) {
                (true, 1..=3) => Some("C1"),
                (true, 4) => Some("C2"),
                _ => name.starts_with(b"native nmethod\0").then_some("native wrapper"),
            }
        })
    }
}
