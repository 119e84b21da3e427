//! Which regular expression is running.
//!
//! Its code does not know. But the code, and the interpreter that stands in for it, are called as C functions whose last
//! three arguments are on the stack: who is calling, the isolate, and the expression.

use tickscope_reader::{Fields, Function, RawFrame, digest};

use super::code::Code;
use super::heap::{Heap, Object, small_integer};
use super::strings::JsString;
use super::{isolate, kinds};

// The arguments, by how far they are above the caller's stack pointer.
const ORIGIN: u64 = 0;
const ISOLATE: u64 = 8;
const EXPRESSION: u64 = 16;

/// The part that all objects for one pattern and its flags share: a `RegExpData`, or an array before V8 13.
#[derive(Clone, Copy)]
pub struct RegExp {
    pub data: u64,
    source: JsString,
    flags: i32,
}

impl RegExp {
    fn at(heap: &Heap<'_>, data: u64) -> Option<Self> {
        let field = heap.layout.regexp_source;
        let source = JsString::new(heap, heap.field(data, field)?)?;
        Some(Self { data, source, flags: small_integer(heap.thread.u64_at(data, field.wrapping_add(8))?)? })
    }

    fn in_arguments(heap: &Heap<'_>, arguments: u64) -> Option<Self> {
        const JS_REGEXP_DATA: u64 = 24;
        let Object { address, instance_type } = heap.field(arguments, EXPRESSION)?;
        if instance_type != heap.layout.regexp_type {
            return None;
        }
        let is_data = heap.known.is_at_least(13, 0);
        Self::at(heap, if is_data { address } else { heap.field(address, JS_REGEXP_DATA)?.address })
    }

    /// The expression of this code. A collection does not update the argument, so the expression has to have the code.
    pub fn running(heap: &Heap<'_>, code: &Code, callers_sp: u64) -> Option<Self> {
        const WRAPPED: u64 = 8;
        let regexp = Self::in_arguments(heap, callers_sp)?;
        for field in (16..64).step_by(8) {
            let Some(object) = heap.field(regexp.data, heap.layout.regexp_source.wrapping_add(field)) else {
                continue;
            };
            if object.address == code.object
                || heap.typed_field(object.address, WRAPPED, heap.layout.code_type) == Some(code.object)
            {
                return Some(regexp);
            }
        }
        None
    }

    /// What tells it from any other. V8 has hashed the source to look for it in a cache, and the hash is in its header.
    pub fn identity(&self, heap: &Heap<'_>) -> Option<u64> {
        Some(digest(&[heap.thread.u64_at(self.source.address(), 8)?, self.flags as u64]))
    }
}

/// The frame of the expression that is being interpreted, if a builtin with this stack pointer has called for that.
pub fn interpreted_frame(heap: &Heap<'_>, sp: u64) -> Option<RawFrame> {
    const FROM_SCRIPT: u32 = 1;
    if heap.thread.u32_at(sp, ORIGIN)? != FROM_SCRIPT
        || heap.thread.u64_at(sp, ISOLATE) != isolate::current(heap.thread, &heap.layout)
    {
        return None;
    }
    let regexp = RegExp::in_arguments(heap, sp)?;
    Some(RawFrame {
        kind: kinds::REGEXP,
        code: regexp.data,
        check: regexp.identity(heap)?,
        ..RawFrame::default()
    })
}

/// `data` is zero if the expression is not known.
pub fn describe(heap: &Heap<'_>, data: u64, function: &mut Function) -> Option<()> {
    /// Each flag's letter and bit, in the order in which JavaScript prints them.
    const FLAGS: [(u8, u8); 9] =
        [(b'd', 7), (b'g', 0), (b'i', 1), (b'l', 6), (b'm', 2), (b's', 5), (b'u', 4), (b'v', 8), (b'y', 3)];
    function.name.push(b"RegExp");
    if data == 0 {
        return Some(());
    }
    let regexp = RegExp::at(heap, data)?;
    function.name.push(b" /");
    regexp.source.push_to(heap, &mut function.name)?;
    function.name.push(b"/");
    for (letter, bit) in FLAGS {
        if regexp.flags >> bit & 1 == 1 {
            function.name.push(&[letter]);
        }
    }
    Some(())
}
