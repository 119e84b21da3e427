//! What a recording keeps of a sampled function, so that it can be annotated without its file.

use std::io::{Read, Write};
use std::ops::Range;

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;

use super::file::ModuleFile;
use super::table::FunctionTable;
use super::{Answer, demangle};
use crate::jit::calls::{Target, possible_targets};

/// Anything longer is most likely a label that has no size.
const MAX_BODY_BYTES: u64 = 1 << 20;
/// DEFLATE spends at least two bits on 258 bytes.
const MAX_DEFLATE_RATIO: u64 = 1032;

pub(super) fn read(
    module: u32,
    addresses: &Range<u64>,
    file: &ModuleFile,
    functions: &mut FunctionTable,
) -> Option<Answer> {
    let length = Some(addresses.end - addresses.start).filter(|&length| length <= MAX_BODY_BYTES)?;
    let bytes = file.read_at(functions.file_offset(addresses.start, file)?, length)?;
    let named = |target: Target| match target {
        Target::At(address) => Some((address, functions.starting_at(address, file)?)),
        Target::Through(slot) => Some((slot, functions.pointed_to_from(slot, file)?)),
    };
    let targets = possible_targets(&bytes, addresses.start).into_iter().filter_map(named);
    let targets = targets.map(|(address, symbol)| (address, demangle::readable(&symbol))).collect();
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
    let deflated = encoder.write_all(&bytes).and_then(|()| encoder.finish()).ok()?;
    Some(Answer::Body { module, start: addresses.start, deflated, targets })
}

/// The most that [`inflate`] can return.
pub fn inflated_at_most(deflated: &[u8], symbol_length: u64) -> u64 {
    symbol_length.min(MAX_BODY_BYTES).min(deflated.len() as u64 * MAX_DEFLATE_RATIO)
}

/// As much of a body as is intact, and within its symbol.
pub fn inflate(deflated: &[u8], symbol_length: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ =
        DeflateDecoder::new(deflated).take(inflated_at_most(deflated, symbol_length)).read_to_end(&mut bytes);
    bytes
}
