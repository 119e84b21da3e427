//! Finding the `Code` on the heap that holds an address.
//!
//! Instructions begin at a multiple of 64 bytes, just after their object's header. So a search backwards from the address
//! finds the header, with no need of the heap's own tables, which take locks and differ in every version.

use tickscope_reader::{Fields, Memo, digest};

use super::heap::Heap;

const ALIGNMENT: u64 = 64;
/// The search remembers its result for the addresses in an aligned span of this many bytes.
const SPAN_BYTES: u64 = 512;
const MAX_CODE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Baseline,
    Maglev,
    TurboFan,
    RegExp,
    /// A wrapper between JavaScript and WebAssembly, or a copy of a builtin.
    Stub,
}

#[derive(Clone, Copy)]
pub struct Code {
    /// The address of the `Code` object.
    pub object: u64,
    /// That of its first instruction.
    pub start: u64,
    pub size: u64,
    pub kind: Kind,
}

impl Code {
    /// The code whose instructions begin here.
    pub fn starting_at(heap: &Heap<'_>, start: u64) -> Option<Self> {
        const STREAM_CODE: u64 = 8;
        let fields = &heap.known.code;
        // While code is being moved, frames still return to the old instructions.
        let stream = heap.object_at(start.wrapping_sub(fields.header))?;
        if stream.instance_type != heap.layout.stream_type {
            return None;
        }
        let mut object = stream.address;
        if let Some(start_field) = fields.start {
            object = heap.typed_field(stream.address, STREAM_CODE, heap.layout.code_type)?;
            let claimed = heap.thread.u64_at(object, start_field)?;
            if claimed != start && claimed != stream.address.wrapping_add(fields.header) {
                return None;
            }
        }
        let number = u64::from(heap.thread.u8_at(object, fields.flags)? & 0xf);
        let kind = match number.checked_sub(heap.layout.baseline_kind) {
            Some(0) => Kind::Baseline,
            Some(1) => Kind::Maglev,
            Some(2) => Kind::TurboFan,
            _ if number == if heap.known.is_at_least(14, 2) { 4 } else { 3 } => Kind::RegExp,
            _ => Kind::Stub,
        };
        Some(Self { object, start, size: heap.thread.u32_at(object, fields.size)?.into(), kind })
    }

    pub fn holding(heap: &Heap<'_>, memo: &mut Memo, pc: u64) -> Option<Self> {
        let remembered = |memo: &Memo, address| {
            Self::starting_at(heap, memo.get(span_key(address))?).filter(|code| code.holds(pc))
        };
        if let Some(code) = remembered(memo, pc) {
            return Some(code);
        }
        let mut start = pc & !(ALIGNMENT - 1);
        let code = loop {
            let first_word = heap.thread.read_u64(start.checked_sub(heap.known.code.header)?)?;
            if could_begin_object(first_word)
                && let Some(code) = Self::starting_at(heap, start)
            {
                break code;
            }
            let is_last_in_span = start.is_multiple_of(SPAN_BYTES);
            start = start.checked_sub(ALIGNMENT).filter(|&start| pc.wrapping_sub(start) < MAX_CODE_BYTES)?;
            if is_last_in_span && let Some(code) = remembered(memo, start) {
                break code;
            }
        };
        if !code.holds(pc) {
            return None;
        }
        memo.put(span_key(pc), code.start);
        Some(code)
    }

    pub fn holds(&self, pc: u64) -> bool {
        pc.wrapping_sub(self.start) < self.size
    }
}

fn span_key(address: u64) -> u64 {
    digest(&[u64::from_le_bytes(*b"v8: code"), address / SPAN_BYTES])
}

/// Whether a word could be a map, or the address to which an object has moved. Few instructions look like either, and the
/// test spares a read at a wild address.
fn could_begin_object(word: u64) -> bool {
    word & 6 == 0 && (1 << 16..1 << 47).contains(&word)
}
