//! Describing a compiled method, and finding the methods and lines at a place in it (`nmethod.hpp`, `scopeDesc.cpp`).
//!
//! A sorted array of `PcDesc`s gives the scope of the code that ends at each offset. A scope is three numbers: the scope
//! of its caller, the index of its method in the metadata, and the index of its bytecode.

use core::ops::Range;

use tickscope_reader::{Fields, Function, RawFrame, RawFrames};

use super::code_cache::Blob;
use super::jvm::Jvm;
use super::methods::Method;
use super::stream::Stream;
use super::tables::Row;

pub const NMETHOD: u8 = RawFrame::COMPILED;

/// The level of a native wrapper. C1 has the levels between it and C2's.
const NOT_COMPILED: u8 = 0;
const C2_LEVEL: u8 = 4;

/// No two compilations have the same id, so it tells this code from any that takes its memory later.
pub fn frame(jvm: &Jvm<'_>, address: u64, pc: u64) -> Option<RawFrame> {
    let position = pc.checked_sub(Blob::at(jvm, address)?.code.start)?;
    let check = u64::from(jvm.u32(address, Row::NmethodId)?) << 32 ^ jvm.u64(address, Row::NmethodMethod)?;
    Some(RawFrame { kind: NMETHOD, code: address, check, position, detail: 0 })
}

pub fn describe(jvm: &Jvm<'_>, address: u64, function: &mut Function) -> Option<()> {
    own_method(jvm, address)?.describe(jvm, function)?;
    function.code = Blob::at(jvm, address)?.code;
    let tier = match jvm.u8(address, Row::NmethodLevel)? {
        NOT_COMPILED => "native wrapper",
        C2_LEVEL => "C2",
        _ => "C1",
    };
    function.tier.push(tier.as_bytes());
    Some(())
}

pub fn calls(jvm: &Jvm<'_>, address: u64, offset: u64, calls: &mut RawFrames<'_>) -> Option<()> {
    let blob = Blob::at(jvm, address)?;
    let is_in_prologue = blob.code.start.checked_add(offset)? < blob.frame_complete(jvm)?;
    let mut scope = if is_in_prologue || jvm.u8(address, Row::NmethodLevel)? == NOT_COMPILED {
        0
    } else {
        scope_at(jvm, address, offset)?
    };
    if scope == 0 {
        return calls.push(own_method(jvm, address)?.frame(jvm, is_in_prologue.then_some(0))?);
    }
    let (scopes, metadata) = (scopes(jvm, address)?, metadata(jvm, address)?);
    while scope != 0 {
        let mut stream = Stream::new(jvm, scopes.checked_add(scope.into())?);
        scope = stream.unsigned()?;
        let method_index = u64::from(stream.unsigned()?.checked_sub(1)?);
        // Zero stands for the method's entry.
        let bytecode_index = stream.unsigned()?.saturating_sub(1);
        let method = Method::at(jvm, jvm.thread.pointer_at(metadata, method_index.wrapping_mul(8))?)?;
        calls.push(method.frame(jvm, Some(bytecode_index))?)?;
    }
    Some(())
}

fn own_method(jvm: &Jvm<'_>, address: u64) -> Option<Method> {
    Method::at(jvm, jvm.pointer(address, Row::NmethodMethod)?)
}

/// The scope of the first `PcDesc` after `offset`, or zero.
fn scope_at(jvm: &Jvm<'_>, address: u64, offset: u64) -> Option<u32> {
    let (array, size) = (pc_descs(jvm, address)?, jvm.get(Row::PcDescSize)?);
    let entry = |index: u64| array.start.wrapping_add(index.wrapping_mul(size));
    let count = array.end.checked_sub(array.start)?.checked_div(size)?;
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        // The first entry has an offset of -1.
        if i64::from(jvm.u32(entry(middle), Row::PcDescOffset)? as i32) > offset as i64 {
            high = middle;
        } else {
            low = middle.wrapping_add(1);
        }
    }
    if low == count { Some(0) } else { jvm.u32(entry(low), Row::PcDescScope) }
}

/// Java 23 moved this array and the scopes out of the code cache.
fn pc_descs(jvm: &Jvm<'_>, address: u64) -> Option<Range<u64>> {
    let (base, next) = match jvm.get(Row::NmethodImmutableData) {
        Some(offset) => (jvm.thread.u64_at(address, offset)?, Row::NmethodScopesOffset),
        None => (address, Row::NmethodDependenciesOffset),
    };
    Some(jvm.offset_from(base, address, Row::NmethodPcsOffset)?..jvm.offset_from(base, address, next)?)
}

fn scopes(jvm: &Jvm<'_>, address: u64) -> Option<u64> {
    if jvm.get(Row::NmethodScopesBegin).is_some() {
        jvm.u64(address, Row::NmethodScopesBegin)
    } else if jvm.get(Row::NmethodImmutableData).is_some() {
        Some(pc_descs(jvm, address)?.end)
    } else {
        jvm.offset_from(address, address, Row::NmethodScopesOffset)
    }
}

/// Java 23 made the offset shorter, and Java 25 moved the metadata out of the code cache, after the relocations.
fn metadata(jvm: &Jvm<'_>, address: u64) -> Option<u64> {
    if jvm.get(Row::BlobMutableData).is_some() {
        jvm.offset_from(jvm.pointer(address, Row::BlobMutableData)?, address, Row::BlobRelocationSize)
    } else if jvm.get(Row::NmethodImmutableData).is_some() {
        let data = jvm.offset_from(address, address, Row::BlobDataOffset)?;
        data.checked_add(jvm.u16(address, Row::NmethodMetadataOffset)?.into())
    } else {
        jvm.offset_from(address, address, Row::NmethodMetadataOffset)
    }
}
