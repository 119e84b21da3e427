//! V8's low-level log: an architecture's name, then records of a tag and a C struct, with no lengths and no times.

use tickscope_format::records::INTERPRETED;

use super::logged::Logged;
use super::names::Dialect;
use super::parser::{MAX_RECORD_BYTES, Parser, Step};
use crate::little_endian::{u32_at, u64_at};

const WIDE: [&str; 7] = ["x64", "arm64", "ppc64", "loong64", "s390x", "riscv64", "unknown"];
const NARROW: [&str; 4] = ["ia32", "arm", "mips", "riscv32"];

/// The header's length, and that of a pointer.
pub(super) fn architecture(head: &[u8]) -> Option<(usize, usize)> {
    let name = str::from_utf8(&head[..head.iter().take(8).position(|&byte| byte == 0)?]).ok()?;
    let pointer_bytes = WIDE.contains(&name).then_some(8).or(NARROW.contains(&name).then_some(4))?;
    Some((name.len() + 1, pointer_bytes))
}

#[derive(Default)]
pub(super) struct LowLevelLog {
    pointer_bytes: Option<usize>,
}

impl Parser for LowLevelLog {
    fn next(&mut self, input: &mut &[u8], dialect: &mut Dialect, _: bool) -> Option<Step> {
        let Some(word) = self.pointer_bytes else {
            let Some((length, word)) = architecture(input) else {
                return (input.len() >= 8).then_some(Step::Fatal);
            };
            (*input, self.pointer_bytes) = (&input[length..], Some(word));
            return Some(Step::Nothing);
        };
        let (&tag, body) = input.split_first()?;
        let pointer = |index: usize| {
            if word == 8 { u64_at(body, 8 * index) } else { u32_at(body, 4 * index).map(u64::from) }
        };
        let (size, step) = match tag {
            b'C' => {
                // The padding after each length is whatever was on V8's stack.
                let [name_bytes, code_bytes] =
                    [u32_at(body, 0)?, u32_at(body, 2 * word)?].map(|length| length as usize);
                if name_bytes + code_bytes > MAX_RECORD_BYTES {
                    return Some(Step::Fatal);
                }
                let (name, code) = body.get(3 * word..)?.get(..name_bytes + code_bytes)?.split_at(name_bytes);
                let mut info = dialect.describe_marked(name);
                // Such a record holds bytecode.
                if info.tier != INTERPRETED {
                    info.bytes = code.to_vec();
                }
                (3 * word + name_bytes + code_bytes, Step::code(None, pointer(1)?, code_bytes as u64, info))
            }
            b'M' => {
                (2 * word, Step::Found(Logged::Move { time_ns: None, from: pointer(0)?, to: pointer(1)? }))
            }
            b'G' => (0, Step::Found(Logged::Marker)),
            b'D' => (word, Step::Found(Logged::Delete { start: pointer(0)? })),
            b'P' => (2 * word, Step::Nothing),
            _ => return Some(Step::Fatal),
        };
        *input = body.get(size..)?;
        Some(step)
    }
}
