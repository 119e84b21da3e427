//! Reads the machine code of a sampled function and names what it calls, so that it can be annotated without its file.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::file::ModuleFile;
use crate::machine_code::{Architecture, Target};
use crate::request::Answer;
use crate::table::FunctionTable;

/// Anything longer is most likely a label that has no size.
const MAX_BODY_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct BodyReader {
    architecture: Option<Architecture>,
    /// The name of each target so far, if it has one. A module's functions mostly call the same ones.
    names: FxHashMap<Target, Option<String>>,
}

impl BodyReader {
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
        let length = addresses.end - addresses.start;
        if length > MAX_BODY_BYTES {
            return None;
        }
        let bytes = file.read_at(functions.file_offset(addresses.start)?, length)?;
        let named = |target: Target| {
            let (Target::At(address) | Target::Through(address)) = target;
            let name = self.names.entry(target).or_insert_with(|| {
                let symbol = match target {
                    Target::At(_) => functions.starting_at(address, file),
                    Target::Through(_) => functions.pointed_to_from(address, file),
                };
                symbol.as_deref().map(|symbol| functions.readable(symbol, address, file))
            });
            Some((address, name.clone()?))
        };
        let targets = match self.architecture {
            Some(architecture) => {
                architecture.possible_targets(&bytes, addresses.start).into_iter().filter_map(named).collect()
            }
            None => Vec::new(),
        };
        Some(Answer::Body { module, start: addresses.start, bytes: bytes.to_vec(), targets })
    }
}
