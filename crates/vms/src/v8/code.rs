//! Finding the `Code` on the heap that holds an address.
//!
//! Instructions begin at a multiple of 64 bytes, just after their object's header. So a search backwards from the address
//! finds the header, with no need of the heap's own tables, which take locks and differ in every version.

use tickscope_reader::{Fields, Memo, digest};

use super::heap::Heap;

const ALIGNMENT: u64 = 64;
/// The search remembers its result for the addresses in an aligned span of this many bytes.
const SPAN_BYTES: u64 = 512;
/// The heap is made of aligned pages of this size. Code that is longer than half of one begins a run of pages of its own.
const PAGE_BYTES: u64 = 256 << 10;
const MAX_PAGES: u64 = 8;
/// The first object of a page begins within this distance.
const MAX_PAGE_HEADER_BYTES: u64 = 16 << 10;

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
        let mut search = Search { heap, memo, pc, tries_left: 256 };
        if let Some(code) = search.remembered(span_key(pc)).or_else(|| search.remembered(page_key(pc))) {
            return Some(code);
        }
        let code = search.backwards().or_else(|| search.at_page_starts()).filter(|code| code.holds(pc))?;
        memo.put(if code.size > PAGE_BYTES / 2 { page_key(pc) } else { span_key(pc) }, code.start);
        Some(code)
    }

    pub fn holds(&self, pc: u64) -> bool {
        pc.wrapping_sub(self.start) < self.size
    }
}

/// The address may be in another runtime's code, so the search has to give up soon.
struct Search<'a> {
    heap: &'a Heap<'a>,
    memo: &'a Memo,
    pc: u64,
    /// How many more words may look like a header and not be one.
    tries_left: u32,
}

impl Search<'_> {
    fn remembered(&self, key: u64) -> Option<Code> {
        Code::starting_at(self.heap, self.memo.get(key)?).filter(|code| code.holds(self.pc))
    }

    /// The code that begins here, if any. The outer `None` ends the search.
    fn try_start(&mut self, start: u64) -> Option<Option<Code>> {
        if !could_begin_object(self.heap.thread.read_u64(start.checked_sub(self.heap.known.code.header)?)?) {
            return Some(None);
        }
        self.tries_left = self.tries_left.checked_sub(1)?;
        Some(Code::starting_at(self.heap, start))
    }

    fn backwards(&mut self) -> Option<Code> {
        let lowest = (self.pc & !(PAGE_BYTES - 1)).max(self.pc.saturating_sub(PAGE_BYTES / 2));
        let mut start = self.pc & !(ALIGNMENT - 1);
        while start >= lowest {
            if let Some(code) = self.try_start(start)? {
                return Some(code);
            }
            let is_last_in_span = start.is_multiple_of(SPAN_BYTES);
            start = start.checked_sub(ALIGNMENT)?;
            if is_last_in_span && let Some(code) = self.remembered(span_key(start)) {
                return Some(code);
            }
        }
        None
    }

    fn at_page_starts(&mut self) -> Option<Code> {
        let mut page = self.pc & !(PAGE_BYTES - 1);
        for _ in 0..MAX_PAGES {
            for offset in (ALIGNMENT..MAX_PAGE_HEADER_BYTES).step_by(ALIGNMENT as usize) {
                // A guard that cannot be read may follow the page's header.
                if let Some(Some(code)) = self.try_start(page | offset) {
                    return Some(code);
                }
            }
            page = page.checked_sub(PAGE_BYTES)?;
        }
        None
    }
}

fn page_key(address: u64) -> u64 {
    digest(&[u64::from_le_bytes(*b"v8: page"), address / PAGE_BYTES])
}

fn span_key(address: u64) -> u64 {
    digest(&[u64::from_le_bytes(*b"v8: code"), address / SPAN_BYTES])
}

/// Whether a word could be a map, or the address to which an object has moved. Few instructions look like either, and the
/// test spares a read at a wild address.
fn could_begin_object(word: u64) -> bool {
    word & 6 == 0 && (1 << 16..1 << 47).contains(&word)
}
