//! Naming stubs. Most have a blob of their own, whose name is theirs. The intrinsics share a few large blobs, and are
//! listed by `StubCodeDesc` (`stubCodeGenerator.hpp`), which the JVM's tables leave out.

use core::ops::Range;

use tickscope_reader::{Fields, Function, RawFrame, could_be_pointer, digest};

use super::code_cache::Blob;
use super::jvm::{Jvm, Known};
use super::tables::Row;

/// A blob, and a `StubCodeDesc`.
pub const STUB_BLOB: u8 = RawFrame::COMPILED | 1;
pub const LISTED_STUB: u8 = RawFrame::COMPILED | 2;

/// The fields of a `StubCodeDesc`, after the pointer to the next. Java 8 has an index before the range.
const GROUP: u64 = 8;
const NAME: u64 = 16;
const MAX_STUBS: usize = 2048;
/// The value of [`Known::StubList`] if the search found nothing.
const NO_LIST: u64 = 1;
const MEMO_KIND: u64 = u64::from_le_bytes(*b"jvm stub");

pub fn frame(jvm: &mut Jvm<'_>, address: u64, pc: u64) -> Option<RawFrame> {
    let blob = Blob::at(jvm, address)?;
    if let Some(stub) = listed_stub(jvm, &blob, pc) {
        let position = pc.wrapping_sub(range(jvm, stub)?.start);
        return Some(RawFrame { kind: LISTED_STUB, code: stub, check: 0, position, detail: 0 });
    }
    let check = digest(&[jvm.u64(address, Row::BlobName)?, blob.code.start, blob.code.end]);
    Some(RawFrame {
        kind: STUB_BLOB,
        code: address,
        check,
        position: pc.checked_sub(blob.code.start)?,
        detail: 0,
    })
}

pub fn describe(jvm: &Jvm<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
    function.tier.push(b"builtin");
    if frame.kind == LISTED_STUB {
        function.code = range(jvm, frame.code)?;
        function.name.push_c_string(jvm.thread, jvm.thread.u64_at(frame.code, NAME)?)
    } else {
        function.code = Blob::at(jvm, frame.code)?.code;
        function.name.push_c_string(jvm.thread, jvm.u64(frame.code, Row::BlobName)?)
    }
}

fn range(jvm: &Jvm<'_>, stub: u64) -> Option<Range<u64>> {
    let begin = stub.checked_add(if jvm.release == 8 { 32 } else { 24 })?;
    Some(jvm.thread.u64_at(begin, 0)?..jvm.thread.u64_at(begin, 8)?)
}

fn listed_stub(jvm: &mut Jvm<'_>, blob: &Blob, pc: u64) -> Option<u64> {
    // A hot stub is interrupted at many addresses, so neighbours share an entry of the memo.
    let (near_key, missing_key) = (digest(&[MEMO_KIND, pc / 64]), digest(&[MEMO_KIND, 0, pc]));
    if let Some(stub) = jvm.memo.get(near_key)
        && range(jvm, stub)?.contains(&pc)
    {
        return Some(stub);
    }
    let name = blob.name(jvm)?;
    let is_shared =
        [&b"StubRoutines"[..], b"MethodHandles"].iter().any(|start| name.as_bytes().starts_with(start));
    if !is_shared || jvm.memo.get(missing_key).is_some() {
        return None;
    }
    let mut stub = jvm.thread.pointer_at(list(jvm)?, 0)?;
    for _ in 0..MAX_STUBS {
        if range(jvm, stub)?.contains(&pc) {
            jvm.memo.put(near_key, stub);
            return Some(stub);
        }
        let Some(next) = jvm.thread.pointer_at(stub, 0) else { break };
        stub = next;
    }
    jvm.memo.put(missing_key, 0);
    None
}

/// The address of the head of the list. Linkers keep the variables of files in the order of the files' names, so it lies a
/// little before those of `stubRoutines.cpp`. No other variable points at a stub's group and code.
fn list(jvm: &mut Jvm<'_>) -> Option<u64> {
    const REACH_WORDS: u64 = 1024;
    if jvm.known(Known::StubList) == 0 {
        let near = jvm.get(Row::CallStubReturn)?;
        let mut variables = (1..REACH_WORDS).map(|words| near.wrapping_sub(words.wrapping_mul(8)));
        let found = variables.find(|&variable| points_at_stub(jvm, variable) == Some(true));
        jvm.learn(Known::StubList, found.unwrap_or(NO_LIST));
    }
    Some(jvm.known(Known::StubList)).filter(|&list| list != NO_LIST)
}

fn points_at_stub(jvm: &Jvm<'_>, variable: u64) -> Option<bool> {
    let stub = jvm.thread.read_u64(variable)?;
    if !could_be_pointer(stub) || jvm.is_generated(stub) || !jvm.is_generated(range(jvm, stub)?.start) {
        return Some(false);
    }
    let group = jvm.thread.bytes_at::<6>(jvm.thread.u64_at(stub, GROUP)?, 0)?;
    Some([b"StubRo", b"Method", b"ICache", b"VM_Ver"].contains(&&group))
}
