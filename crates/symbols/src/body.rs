//! What a recording keeps of a sampled function, so that it can be annotated without its file.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::file::ModuleFile;
use super::table::FunctionTable;
use super::{Answer, demangle};
use crate::machine_code::{Architecture, Target};

/// Anything longer is most likely a label that has no size.
const MAX_BODY_BYTES: u64 = 1 << 20;

/// What is worth keeping from one function of a module to the next.
#[derive(Default)]
pub(super) struct Bodies {
    architecture: Option<Architecture>,
    /// The name of each target, if it has one.
    names: FxHashMap<Target, Option<String>>,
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

        Some(Answer::Body { module, start: addresses.start, bytes: bytes.to_vec(), targets })
    }
}
