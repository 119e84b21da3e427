//! The raw frames of machine code on the heap, and the functions that run at each place in it.

use tickscope_reader::{Fields, Function, RawFrame, RawFrames, digest};

use super::code::{Code, Kind};
use super::functions::{self, Place};
use super::heap::{ARRAY_DATA, Heap, Object};
use super::positions::{self, Position};
use super::{baseline, kinds};

/// `shared` is the function of baseline code.
pub fn frame(heap: &Heap<'_>, code: &Code, pc: u64, shared: Option<u64>) -> Option<RawFrame> {
    let identity = match (code.kind, shared) {
        // A frame that is being built still has some other word in the place of its function.
        (Kind::Baseline, Some(shared)) if !baseline::belongs_to(heap, code, shared) => return None,
        (Kind::Baseline, _) => functions::identity(heap, shared?)?,
        (Kind::Maglev | Kind::TurboFan, _) => Optimised::of(heap, code)?.element(Optimised::ID)?,
        (Kind::RegExp | Kind::Stub, _) => 0,
    };
    Some(RawFrame {
        kind: kinds::CODE,
        code: code.start,
        check: digest(&[code.object, code.size, code.kind as u64, identity]),
        position: pc.wrapping_sub(code.start),
        detail: shared.unwrap_or(0),
    })
}

pub fn describe(heap: &Heap<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
    let code = Code::starting_at(heap, frame.code)?;
    function.code = code.start..code.start.checked_add(code.size)?;
    let (tier, name) = match code.kind {
        Kind::Baseline => ("baseline", ""),
        Kind::Maglev => ("maglev", ""),
        Kind::TurboFan => ("turbofan", ""),
        Kind::RegExp => ("regexp", "(regular expression)"),
        Kind::Stub => ("builtin", "(stub)"),
    };
    function.tier.push(tier.as_bytes());
    function.name.push(name.as_bytes());
    Some(())
}

pub fn push_calls(heap: &Heap<'_>, frame: &RawFrame, calls: &mut RawFrames<'_>) -> Option<()> {
    let code = Code::starting_at(heap, frame.code)?;
    match code.kind {
        Kind::Baseline => {
            calls.push(functions::frame(heap, frame.detail, baseline::place(heap, &code, frame.position)?)?)
        }
        Kind::Maglev | Kind::TurboFan => Optimised::of(heap, &code)?.push_calls(&code, frame.position, calls),
        Kind::RegExp | Kind::Stub => Some(()),
    }
}

/// The `DeoptimizationData` of optimised code, which is an array.
struct Optimised<'a> {
    heap: &'a Heap<'a>,
    data: Object,
}

impl<'a> Optimised<'a> {
    const LITERALS: u64 = 2;
    /// An isolate gives each piece of optimised code a new one.
    const ID: u64 = 5;
    const SHARED: u64 = 6;
    const INLINED_CALLS: u64 = 7;

    fn of(heap: &'a Heap<'a>, code: &Code) -> Option<Self> {
        Some(Self { heap, data: heap.field(code.object, heap.known.code.data)? })
    }

    fn element(&self, index: u64) -> Option<u64> {
        // V8 13 has a second array of literals before these.
        self.heap.element(self.data, index.wrapping_add(self.heap.known.is_at_least(13, 0).into()))
    }

    fn object(&self, index: u64) -> Option<Object> {
        self.heap.object(self.element(index)?)
    }

    /// The function that the code was compiled for.
    fn shared(&self) -> Option<u64> {
        const WRAPPED: u64 = 8;
        let object = self.object(Self::SHARED)?;
        if object.instance_type == self.heap.layout.shared_type {
            Some(object.address)
        } else {
            self.heap.typed_field(object.address, WRAPPED, self.heap.layout.shared_type)
        }
    }

    /// The function that an inlined call runs, and the position of the call.
    fn inlined_call(&self, index: u64) -> Option<(u64, Position)> {
        const ENTRY_BYTES: u64 = 16;
        let heap = self.heap;
        let calls = self.object(Self::INLINED_CALLS)?;
        if index >= heap.length(calls)? / ENTRY_BYTES {
            return None;
        }
        let entry = calls.address.wrapping_add(ARRAY_DATA).wrapping_add(index.wrapping_mul(ENTRY_BYTES));
        let position = Position::from_word(heap.thread.read_u64(entry)?);
        // A function that is inlined into itself has the index -1.
        let Ok(literal) = u64::try_from(heap.thread.u32_at(entry, 8)? as i32) else {
            return Some((self.shared()?, position));
        };
        let shared = heap.object(heap.element(self.object(Self::LITERALS)?, literal)?)?;
        if shared.instance_type == heap.layout.shared_type { Some((shared.address, position)) } else { None }
    }

    fn push_calls(&self, code: &Code, offset: u64, calls: &mut RawFrames<'_>) -> Option<()> {
        let heap = self.heap;
        let place = |position: Position| position.offset.map_or(Place::Start, Place::Source);
        let mut position =
            positions::find(heap, heap.field(code.object, heap.known.code.positions)?, offset)?;
        while let Some(index) = position.inlining {
            let (shared, call) = self.inlined_call(index)?;
            calls.push(functions::frame(heap, shared, place(position))?)?;
            position = call;
        }
        calls.push(functions::frame(heap, self.shared()?, place(position))?)
    }
}
