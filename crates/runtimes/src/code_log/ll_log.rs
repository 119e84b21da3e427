//! Parses V8's low-level log: an architecture's name, then records of a tag and a C struct, with no lengths and no times.

use tickscope_format::records::INTERPRETED;

use super::event::LogEvent;
use super::names::Dialect;
use super::parser::{MAX_RECORD_BYTES, Parser, Step};
use crate::little_endian::{u32_at, u64_at};

const NAMES_64_BIT: [&str; 7] = ["x64", "arm64", "ppc64", "loong64", "s390x", "riscv64", "unknown"];
const NAMES_32_BIT: [&str; 4] = ["ia32", "arm", "mips", "riscv32"];

/// A name and the zero after it take at most this much.
const MAX_HEADER_BYTES: usize = 8;

pub(super) struct Header {
    length: usize,
    pointer_bytes: usize,
}

impl Header {
    pub fn parse(head: &[u8]) -> Option<Self> {
        let end = head.iter().take(MAX_HEADER_BYTES).position(|&byte| byte == 0)?;
        let pointer_bytes = match str::from_utf8(&head[..end]).ok()? {
            name if NAMES_64_BIT.contains(&name) => 8,
            name if NAMES_32_BIT.contains(&name) => 4,
            _ => return None,
        };
        Some(Self { length: end + 1, pointer_bytes })
    }
}

#[derive(Default)]
pub(super) struct LowLevelLog {
    /// This is `None` until the header has been read.
    pointer_bytes: Option<usize>,
}

impl Parser for LowLevelLog {
    fn next(&mut self, input: &mut &[u8], dialect: &mut Dialect, _: bool) -> Option<Step> {
        let Some(word) = self.pointer_bytes else {
            let Some(header) = Header::parse(input) else {
                return (input.len() >= MAX_HEADER_BYTES).then_some(Step::Fatal);
            };
            *input = &input[header.length..];
            self.pointer_bytes = Some(header.pointer_bytes);
            return Some(Step::Nothing);
        };
        let (&tag, body) = input.split_first()?;
        let pointer = |index: usize| {
            if word == 8 { u64_at(body, 8 * index) } else { u32_at(body, 4 * index).map(u64::from) }
        };
        let (size, step) = match tag {
            // Code is created: the name's length, the address, the code's length, the name and the code.
            b'C' => {
                // The padding after each length is whatever was on V8's stack.
                let [name_bytes, code_bytes] =
                    [u32_at(body, 0)?, u32_at(body, 2 * word)?].map(|length| length as usize);
                if name_bytes + code_bytes > MAX_RECORD_BYTES {
                    return Some(Step::Fatal);
                }
                let (name, code) = body.get(3 * word..)?.get(..name_bytes + code_bytes)?.split_at(name_bytes);
                let mut info = dialect.describe_marked(name);
                // An interpreted function's record holds bytecode.
                if info.tier != INTERPRETED {
                    info.bytes = code.to_vec();
                }
                (3 * word + name_bytes + code_bytes, Step::code(None, pointer(1)?, code_bytes as u64, info))
            }
            b'M' => {
                (2 * word, Step::Found(LogEvent::Move { time_ns: None, from: pointer(0)?, to: pointer(1)? }))
            }
            // A garbage collection that moves code.
            b'G' => (0, Step::Found(LogEvent::Marker)),
            b'D' => (word, Step::Found(LogEvent::Delete { start: pointer(0)? })),
            // This record says nothing that we use.
            b'P' => (2 * word, Step::Nothing),
            _ => return Some(Step::Fatal),
        };
        *input = body.get(size..)?;
        Some(step)
    }
}
