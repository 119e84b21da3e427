//! What a recording keeps of a sampled function, so that it can be annotated without its file.

use std::io::{Read, Write};
use std::ops::Range;

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use rustc_hash::FxHashMap;

use super::file::ModuleFile;
use super::table::FunctionTable;
use super::{Answer, demangle};
use crate::machine_code::{Architecture, Target};

/// Anything longer is most likely a label that has no size.
const MAX_BODY_BYTES: u64 = 1 << 20;
/// DEFLATE spends at least two bits on 258 bytes.
const MAX_DEFLATE_RATIO: u64 = 1032;

/// What is worth keeping from one function of a module to the next.
#[derive(Default)]
pub(super) struct Bodies {
    architecture: Option<Architecture>,
    /// The name of each target, if it has one.
    names: FxHashMap<Target, Option<String>>,
    /// Making one takes longer than deflating a function.
    encoder: Option<DeflateEncoder<Vec<u8>>>,
}

impl Bodies {
    pub fn new(architecture: Option<Architecture>) -> Self {
        Self { architecture, ..Self::default() }
    }

    pub fn read(
        &mut self,
        module: u32,
        addresses: &Range<u64>,
        file: &ModuleFile,
        functions: &mut FunctionTable,
    ) -> Option<Answer> {
        let length = Some(addresses.end - addresses.start).filter(|&length| length <= MAX_BODY_BYTES)?;
        let bytes = file.read_at(functions.file_offset(addresses.start, file)?, length)?;
        let named = |target: Target| {
            let (Target::At(address) | Target::Through(address)) = target;
            let name = self.names.entry(target).or_insert_with(|| {
                let symbol = match target {
                    Target::At(_) => functions.starting_at(address, file),
                    Target::Through(_) => functions.pointed_to_from(address, file),
                };
                symbol.as_deref().map(demangle::readable)
            });
            Some((address, name.clone()?))
        };
        let targets = self
            .architecture
            .into_iter()
            .flat_map(|architecture| architecture.possible_targets(&bytes, addresses.start))
            .filter_map(named)
            .collect();
        let deflated = self.deflate(&bytes)?;
        Some(Answer::Body { module, start: addresses.start, deflated, targets })
    }

    fn deflate(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let encoder =
            self.encoder.get_or_insert_with(|| DeflateEncoder::new(Vec::new(), Compression::fast()));
        encoder.write_all(bytes).and_then(|()| encoder.reset(Vec::new())).ok()
    }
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
