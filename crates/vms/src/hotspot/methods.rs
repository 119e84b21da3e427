//! A method's name, file and lines (`method.hpp`, `constMethod.hpp`, `constantPool.hpp`).
//!
//! When a class is unloaded, another can take every one of its addresses, and nothing that the JVM publishes tells the two
//! apart. So a method's check word is a digest of its names themselves, and its position is the line.

use core::ops::Range;

use tickscope_reader::{Fields, Function, RawFrame, Text, digest};

use super::jvm::Jvm;
use super::stream::Stream;
use super::tables::Row;

pub const METHOD: u8 = 0;

const HAS_LINE_TABLE: u8 = 1;
/// A method has fewer bytecodes than this.
const MAX_LINES: usize = 1 << 16;

pub struct Method {
    address: u64,
    const_method: u64,
    bytecodes: Range<u64>,
}

/// The addresses of the `Symbol`s that name a method. A class need not have a file.
struct Names {
    class: u64,
    method: u64,
    file: Option<u64>,
}

impl Method {
    pub fn at(jvm: &Jvm<'_>, address: u64) -> Option<Self> {
        let const_method = jvm.pointer(address, Row::MethodConstMethod)?;
        let start = jvm.address(const_method, Row::ConstMethodSize)?;
        let end = start.checked_add(jvm.u16(const_method, Row::ConstMethodCodeSize)?.into())?;
        Some(Self { address, const_method, bytecodes: start..end })
    }

    pub fn bytecode_index(&self, address: u64) -> Option<u32> {
        self.bytecodes.contains(&address).then_some(address.wrapping_sub(self.bytecodes.start) as u32)
    }

    /// The frame of this method at a bytecode, if that is known.
    pub fn frame(&self, jvm: &Jvm<'_>, bytecode_index: Option<u32>) -> Option<RawFrame> {
        let names = self.names(jvm)?;
        let (first_line, line) = self.lines(jvm, bytecode_index.unwrap_or(0))?;
        let mut check = u64::from(first_line);
        for symbol in [Some(names.class), Some(names.method), names.file].into_iter().flatten() {
            check = digest_symbol(jvm, symbol, check)?;
        }
        let position = if bytecode_index.is_some() { line.into() } else { 0 };
        Some(RawFrame { kind: METHOD, code: self.address, check, position, detail: 0 })
    }

    pub fn describe(&self, jvm: &Jvm<'_>, function: &mut Function) -> Option<()> {
        let names = self.names(jvm)?;
        let mut class = Text::<256>::default();
        push_symbol(jvm, names.class, &mut class)?;
        for &byte in without_address(class.as_bytes()) {
            function.name.push(&[if byte == b'/' { b'.' } else { byte }]);
        }
        function.name.push(b".");
        push_symbol(jvm, names.method, &mut function.name)?;
        if let Some(file) = names.file {
            // A class names its file without a folder. By convention, that is its package's.
            let mut package = without_address(class.as_bytes()).split_inclusive(|&byte| byte == b'/');
            package.next_back();
            for folder in package {
                function.file.push(folder);
            }
            push_symbol(jvm, file, &mut function.file)?;
        }
        function.first_line = self.lines(jvm, 0)?.0;
        Some(())
    }

    fn names(&self, jvm: &Jvm<'_>) -> Option<Names> {
        let pool = jvm.pointer(self.const_method, Row::ConstMethodPool)?;
        let class = jvm.pointer(pool, Row::PoolClass)?;
        // After a redefinition, a method that still runs has another pool than its class. An intrinsic for method handles,
        // which has no bytecodes, has a pool of its own with only its name.
        let (file_pool, file_index) = match jvm.get(Row::PoolFileIndex) {
            Some(offset) => {
                let pool = if self.bytecodes.is_empty() { jvm.pointer(class, Row::ClassPool)? } else { pool };
                (pool, jvm.thread.u16_at(pool, offset)?)
            }
            None => (jvm.pointer(class, Row::ClassPool)?, jvm.u16(class, Row::ClassFileIndex)?),
        };
        Some(Names {
            class: jvm.pointer(class, Row::ClassName)?,
            method: symbol_in_pool(jvm, pool, jvm.u16(self.const_method, Row::ConstMethodNameIndex)?)?,
            file: if file_index == 0 { None } else { Some(symbol_in_pool(jvm, file_pool, file_index)?) },
        })
    }

    /// The lines of the first bytecode and of that at `wanted`, or zeros.
    ///
    /// The table follows the bytecodes, and is in no order. It holds steps in index and line: both in one byte, or else as
    /// two numbers after a byte of 255. A zero ends it.
    fn lines(&self, jvm: &Jvm<'_>, wanted: u32) -> Option<(u32, u32)> {
        if jvm.u8(self.const_method, Row::ConstMethodFlags)? & HAS_LINE_TABLE == 0 {
            return Some((0, 0));
        }
        let mut stream = Stream::new(jvm, self.bytecodes.end);
        let (mut index, mut line) = (0_u32, 0_u32);
        let (mut first_line, mut best_index, mut best_line) = (0, None, 0);
        for _ in 0..MAX_LINES {
            let (index_step, line_step) = match stream.byte()? {
                0 => return Some((first_line, best_line)),
                0xff => (stream.signed()?, stream.signed()?),
                both => ((both >> 3).into(), (both & 7).into()),
            };
            index = index.wrapping_add_signed(index_step);
            line = line.wrapping_add_signed(line_step);
            if index == 0 && first_line == 0 {
                first_line = line;
            }
            if index <= wanted && Some(index) >= best_index && best_index != Some(wanted) {
                (best_index, best_line) = (Some(index), line);
            }
        }
        None
    }
}

/// Old versions mark an entry in its lowest bit.
pub fn symbol_in_pool(jvm: &Jvm<'_>, pool: u64, index: u16) -> Option<u64> {
    Some(jvm.thread.u64_at(jvm.address(pool, Row::PoolSize)?, u64::from(index).wrapping_mul(8))? & !1)
}

pub fn push_symbol<const N: usize>(jvm: &Jvm<'_>, symbol: u64, text: &mut Text<N>) -> Option<()> {
    text.push_from(
        jvm.thread,
        jvm.address(symbol, Row::SymbolBody)?,
        jvm.u16(symbol, Row::SymbolLength)?.into(),
    )
}

/// Mixes into `check` as much of a symbol as a name has room for.
fn digest_symbol(jvm: &Jvm<'_>, symbol: u64, check: u64) -> Option<u64> {
    let mut text = Text::<256>::default();
    push_symbol(jvm, symbol, &mut text)?;
    let (words, rest) = text.as_bytes().as_chunks();
    let last = rest.iter().fold(1, |word: u64, &byte| word << 8 | u64::from(byte));
    Some(words.iter().fold(digest(&[check, last]), |check, &word| digest(&[check, u64::from_le_bytes(word)])))
}

/// The name of a hidden class ends with an address, which differs from run to run.
fn without_address(class: &[u8]) -> &[u8] {
    let end = class.windows(3).position(|mark| mark == b"+0x" || mark == b"/0x").unwrap_or(class.len());
    class.get(..end).unwrap_or(class)
}
