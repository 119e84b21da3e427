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

/// As much of a body as is intact.
pub fn inflate(deflated: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = DeflateDecoder::new(deflated).take(MAX_BODY_BYTES).read_to_end(&mut bytes);
    bytes
}
