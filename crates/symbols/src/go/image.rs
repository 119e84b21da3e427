//! A file by the addresses at which it is loaded. Go's tables are large, so only the pages that are asked for are read.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use tickscope_unwind::ProcessMemory;

use crate::elf::{Elf, Segment};
use crate::file::ModuleFile;
use crate::relocations::{self, DynamicSymbols, Relocation};

const PAGE_BYTES: u64 = 16 << 10;

/// It does not hold the file, which is closed when many others have been opened since.
pub(super) struct Image {
    segments: Vec<Segment>,
    /// What has been read, by its offset in the file.
    pages: Mutex<FxHashMap<u64, Arc<[u8]>>>,
}

impl Image {
    pub fn new(elf: &Elf) -> Self {
        Self { segments: Segment::all_of(elf), pages: Mutex::default() }
    }

    /// Fills in the pointers at these addresses, as the loader would. Some linkers leave zeros in the file.
    pub fn relocate(&mut self, file: &ModuleFile, addresses: Range<u64>) {
        let symbols = DynamicSymbols::of(file);
        relocations::for_each(file, |Relocation { address, symbol, addend }| {
            if addresses.contains(&address) {
                let base = symbols.as_ref().and_then(|symbols| symbols.address(symbol)).unwrap_or(0);
                let pointer = base.wrapping_add_signed(addend);
                self.with_bytes(file, address, |bytes| {
                    bytes.first_chunk_mut().map(|word| *word = pointer.to_le_bytes())
                });
            }
        });
    }

    /// Gives `work` the bytes from `address` to the end of their page or segment.
    fn with_bytes<T>(&self, file: &ModuleFile, address: u64, work: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
        let segment = self.segments.iter().find(|segment| segment.addresses.contains(&address))?;
        let offset = segment.offset_of(address)?;
        let start = offset - offset % PAGE_BYTES;
        let mut pages = self.pages.lock().ok()?;
        let page = match pages.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(file.read_at(start, PAGE_BYTES.min(file.length().checked_sub(start)?))?)
            }
        };
        let bytes = Arc::get_mut(page)?.get_mut((offset - start) as usize..)?;
        let length = (bytes.len() as u64).min(segment.addresses.end - address);
        Some(work(&mut bytes[..length as usize]))
    }
}

pub(super) struct OpenImage<'a>(pub &'a Image, pub &'a ModuleFile);

impl ProcessMemory for OpenImage<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len() {
            let copy = |bytes: &mut [u8]| {
                let length = bytes.len().min(buffer.len() - done);
                buffer[done..][..length].copy_from_slice(&bytes[..length]);
                length
            };
            match self.0.with_bytes(self.1, address.wrapping_add(done as u64), copy) {
                None | Some(0) => break,
                Some(length) => done += length,
            }
        }
        done
    }
}
