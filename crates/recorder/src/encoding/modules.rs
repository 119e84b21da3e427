//! Working out which addresses of which files need names.
//!
//! Lanes are not ordered against each other, so a sample can arrive before the module that it ran in.
//! Every address is therefore looked up in every module that its process ever had there.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_format::records::Module;
use tickscope_symbols::{FileVersion, ModuleFile, Request, shown_path};
use tickscope_wire::event::Load;

/// Two loads are of one module, and share its names, if these are equal.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    path: Vec<u8>,
    build_id: Vec<u8>,
    headers: u64,
    /// A file can be mapped in part.
    extent: [u64; 2],
    /// Without a build id, only this tells a rebuilt file from the old one.
    version: Option<FileVersion>,
}

/// The modules of all processes.
#[derive(Default)]
pub(super) struct Modules {
    numbers: FxHashMap<Identity, u32>,
    /// By the module's number.
    has_file: Vec<bool>,
    /// Each request so far, as the module, the address in it, and whether that was a leaf.
    requested: FxHashSet<(u32, u64, bool)>,
    pub requests: Vec<Request>,
}

#[derive(PartialEq, Eq)]
struct Mapping {
    addresses: Range<u64>,
    bias: u64,
    module: u32,
}

/// What one process has loaded and run.
#[derive(Default)]
pub(super) struct AddressSpace {
    mappings: Vec<Mapping>,
    /// Each address with whether it was a leaf.
    sampled: BTreeSet<(u64, bool)>,
}

impl Modules {
    /// Returns the module's number, and its record if it is new.
    pub fn identify(&mut self, load: &Load<Vec<u8>>, file: Option<&ModuleFile>) -> (u32, Option<Module>) {
        let Load { path, build_id, headers, .. } = load.clone();
        let version = if build_id.is_empty() { file.map(ModuleFile::version) } else { None };
        let identity = Identity {
            path,
            build_id,
            headers,
            extent: [load.start, load.end].map(|address| address.wrapping_sub(load.bias)),
            version,
        };
        let (number, record) = match self.numbers.get(&identity).copied() {
            Some(number) => (number, None),
            None => {
                let record = Module {
                    path: shown_path(load, file),
                    build_id: load.build_id.clone(),
                    start: load.start.wrapping_sub(load.bias),
                    end: load.end.wrapping_sub(load.bias),
                    file_offset: file.map_or(0, ModuleFile::code_offset),
                };
                let number = self.has_file.len() as u32;
                self.has_file.push(false);
                self.numbers.insert(identity, number);
                (number, Some(record))
            }
        };
        if let Some(file) = file
            && !self.has_file[number as usize]
        {
            self.has_file[number as usize] = true;
            self.requests.push(Request::Open { module: number, file: file.clone() });
            if record.is_none() {
                // Another process may have asked for names while the file could not be found.
                for &(module, address, is_leaf) in self.requested.iter().filter(|asked| asked.0 == number) {
                    self.requests.push(Request::Keep { module, address, is_leaf });
                }
            }
        }
        (number, record)
    }

    pub fn count_without_file(&self) -> u64 {
        self.has_file.iter().filter(|&&has| !has).count() as u64
    }

    pub fn add_mapping(&mut self, space: &mut AddressSpace, load: &Load<Vec<u8>>, module: u32) {
        let mapping = Mapping { addresses: load.start..load.end, bias: load.bias, module };
        if !space.mappings.contains(&mapping) && !mapping.addresses.is_empty() {
            for &(address, is_leaf) in space.sampled.range((load.start, false)..(load.end, false)) {
                self.request(&mapping, address, is_leaf);
            }
            space.mappings.push(mapping);
        }
    }

    pub fn add_address(&mut self, space: &mut AddressSpace, address: u64, is_leaf: bool) {
        if space.sampled.insert((address, is_leaf)) {
            for mapping in space.mappings.iter().filter(|mapping| mapping.addresses.contains(&address)) {
                self.request(mapping, address, is_leaf);
            }
        }
    }

    fn request(&mut self, mapping: &Mapping, address: u64, is_leaf: bool) {
        let (module, address) = (mapping.module, address.wrapping_sub(mapping.bias));
        if self.requested.insert((module, address, is_leaf)) {
            self.requests.push(Request::Keep { module, address, is_leaf });
        }
    }
}
