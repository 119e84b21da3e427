//! The raw frames of JavaScript functions, and what they stand for.
//!
//! All closures of one piece of source share a `SharedFunctionInfo`, called `shared` here. A frame's key has its address, which
//! tells isolates apart, and its number in its script and that script's id, which no other function of the isolate ever has.

use tickscope_reader::{Fields, Function, Memo, RawFrame, digest};

use super::heap::{Heap, Object, is_object};
use super::lines::{self, Location};
use super::{kinds, names, positions};

/// The field of a `SharedFunctionInfo` that has its bytecode, or its baseline code.
pub const FUNCTION_DATA: u64 = 8;
const SCRIPT_ID: u64 = 64;

/// A place in a function.
#[derive(Clone, Copy)]
pub enum Place {
    /// It stands for any place that is not known.
    Start,
    /// An offset in the script's source.
    Source(u32),
    /// An offset in the bytecode that has this table of positions.
    Bytecode { offset: u32, table: u64 },
}

impl Place {
    pub fn in_bytecode(heap: &Heap<'_>, array: u64, offset: u64) -> Self {
        let field = if heap.known.is_at_least(12, 4) { 24 } else { 32 };
        // V8 may have put off making the table.
        match heap.field(array, field) {
            Some(table) if heap.length(table).is_some() => {
                Self::Bytecode { offset: offset as u32, table: table.address }
            }
            _ => Self::Start,
        }
    }

    /// An offset in the bytecode that a function has now.
    pub fn in_function(heap: &Heap<'_>, shared: u64, offset: u64) -> Option<Self> {
        let mut data = heap.field(shared, FUNCTION_DATA)?;
        if data.instance_type == heap.layout.code_type {
            data = heap.field(data.address, heap.known.code.data)?;
        }
        if data.instance_type != heap.layout.bytecode_array_type || offset >= heap.length(data)? {
            return None;
        }
        Some(Self::in_bytecode(heap, data.address, offset)).filter(|place| !matches!(place, Self::Start))
    }

    /// The `position` and `detail` of a raw frame.
    fn to_words(self) -> (u64, u64) {
        match self {
            Self::Start => (0, 0),
            Self::Source(offset) => (1 << 32 | u64::from(offset), 0),
            Self::Bytecode { offset, table } => (2 << 32 | u64::from(offset), table),
        }
    }

    fn of(frame: &RawFrame) -> Self {
        match frame.position >> 32 {
            1 => Self::Source(frame.position as u32),
            2 => Self::Bytecode { offset: frame.position as u32, table: frame.detail },
            _ => Self::Start,
        }
    }
}

/// The `SharedFunctionInfo` of the `JSFunction` in a tagged word.
pub fn shared(heap: &Heap<'_>, function: u64) -> Option<u64> {
    heap.typed_field(heap.object(function)?.address, heap.layout.function_shared, heap.layout.shared_type)
}

/// The `BytecodeArray` and the saved offset in it, if the frame is an interpreted function's.
pub fn bytecode_in_frame(heap: &Heap<'_>, fp: u64) -> Option<(u64, u64)> {
    // From the lowest, the slots are the offset, the array, the number of arguments, the function and the context.
    let slots = fp.wrapping_sub(40);
    if !is_object(heap.thread.u64_at(slots, 32)?) {
        return None;
    }
    let biased = heap.integer_field(slots, 0)?;
    let array = heap.typed_field(slots, 8, heap.layout.bytecode_array_type)?;
    // The check for stack overflow at a function's entry has the offset before the first.
    Some((array, offset_in_bytecode(heap, array, biased as u64).unwrap_or(0)))
}

/// The interpreter counts its offsets from the array's tagged address.
pub fn offset_in_bytecode(heap: &Heap<'_>, array: u64, biased: u64) -> Option<u64> {
    let length = heap.length(Object { address: array, instance_type: heap.layout.bytecode_array_type })?;
    biased.wrapping_add(1).checked_sub(heap.layout.bytecode_header).filter(|&offset| offset < length)
}

/// It is `None` for a function that is built in.
fn script(heap: &Heap<'_>, shared: u64) -> Option<u64> {
    const DEBUG_INFO_SCRIPT: u64 = 24;
    let object = heap.field(shared, heap.layout.shared_script)?;
    if object.instance_type == heap.layout.script_type {
        Some(object.address)
    } else if heap.known.is_at_least(12, 0) {
        None
    } else {
        heap.typed_field(object.address, DEBUG_INFO_SCRIPT, heap.layout.script_type)
    }
}

/// Whether it only wraps a function that a WebAssembly module exports, which has a frame of its own.
pub fn is_wasm(heap: &Heap<'_>, shared: u64) -> bool {
    const SCRIPT_TYPE: u64 = 48;
    const WASM: i32 = 3;
    script(heap, shared).and_then(|script| heap.integer_field(script, SCRIPT_TYPE)) == Some(WASM)
}

/// What tells the function from any other that may come to have its address.
pub fn identity(heap: &Heap<'_>, shared: u64) -> Option<u64> {
    let Some(script) = script(heap, shared) else {
        // The header of a name has its hash and its length.
        let name = heap.field(shared, heap.layout.shared_name);
        return Some(name.and_then(|name| heap.thread.u64_at(name.address, 8)).unwrap_or(0));
    };
    let literal_id = heap.thread.u32_at(shared, heap.layout.shared_literal_id)?;
    Some(digest(&[heap.thread.u64_at(script, SCRIPT_ID)?, literal_id.into()]))
}

pub fn frame(heap: &Heap<'_>, shared: u64, place: Place) -> Option<RawFrame> {
    let (position, detail) = place.to_words();
    Some(RawFrame { kind: kinds::FUNCTION, code: shared, check: identity(heap, shared)?, position, detail })
}

pub fn describe(heap: &Heap<'_>, memo: &mut Memo, frame: &RawFrame, function: &mut Function) -> Option<()> {
    let shared = frame.code;
    names::push_name(heap, shared, &mut function.name)?;
    let Some(script) = script(heap, shared) else {
        if function.name.is_empty() {
            function.name.push(b"(built in)");
        }
        return Some(());
    };
    names::describe_script(heap, script, function)?;
    let start = names::start_in_source(heap, shared);
    if let Some(Location { line, column }) = start.and_then(|start| lines::locate(heap, memo, script, start))
    {
        (function.first_line, function.first_column) = (line, column);
    }
    if function.name.is_empty() {
        names::name_anonymous(function, start == Some(0))?;
    }
    Some(())
}

pub fn location(heap: &Heap<'_>, memo: &mut Memo, frame: &RawFrame) -> Option<Location> {
    let shared = frame.code;
    let Some(script) = script(heap, shared) else { return Some(Location::default()) };
    let offset = match Place::of(frame) {
        Place::Start => None,
        Place::Source(offset) => Some(offset),
        Place::Bytecode { offset, table } => {
            positions::find(heap, heap.object_at(table)?, offset.into())?.offset
        }
    };
    lines::locate(heap, memo, script, offset.or_else(|| names::start_in_source(heap, shared))?)
}
