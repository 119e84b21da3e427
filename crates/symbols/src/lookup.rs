//! Looking for particular symbols and texts in a module's file, which is how a runtime is recognised.

use std::cell::{Cell, OnceCell};
use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;
use object::LittleEndian;
use object::elf::{STT_TLS, Sym64};
use object::read::elf::{SectionHeader, Sym};

use crate::elf::{Header, Segment};
use crate::file::{ModuleFile, rows_in};

/// Larger read-only data, or a larger table of names, is not searched: that would hold up the draining of samples.
const MAX_SEARCHED_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub struct FoundSymbol {
    /// The address in the file's own terms, or for a thread-local variable the offset in its block.
    pub value: u64,
    pub size: u64,
    pub is_thread_local: bool,
}

/// A section that is searched. Most are searched once, so it is kept in memory only from the second time on.
struct Searched<'a> {
    header: &'a Header,
    was_searched: Cell<bool>,
    kept: OnceCell<Option<Arc<[u8]>>>,
}

impl<'a> Searched<'a> {
    fn new(header: &'a Header) -> Self {
        Self { header, was_searched: Cell::new(false), kept: OnceCell::new() }
    }

    fn for_each_piece(
        &self,
        file: &ModuleFile,
        overlap: usize,
        mut visit: impl FnMut(u64, &[u8]),
    ) -> Option<()> {
        if !self.was_searched.replace(true) {
            return file.for_each_piece(self.header, overlap, visit);
        }
        let (offset, length) = self.header.file_range(LittleEndian)?;
        visit(0, self.kept.get_or_init(|| file.read_at(offset, length)).as_ref()?);
        Some(())
    }

    /// The offsets of the first `most` places that have this text.
    fn find(&self, file: &ModuleFile, text: &[u8], most: usize) -> Vec<u64> {
        let mut offsets = Vec::new();
        if self.header.sh_size(LittleEndian) <= MAX_SEARCHED_BYTES {
            self.for_each_piece(file, text.len().saturating_sub(1), |start, piece| {
                let found = memmem::find_iter(piece, text).take(most - offsets.len());
                offsets.extend(found.map(|index| start + index as u64));
            });
        }
        offsets
    }
}

pub struct FileLookup<'a> {
    file: &'a ModuleFile,
    segments: Vec<Segment>,
    variables: Range<u64>,
    /// Each is symbols and their names. Most files have none of the names, so those are searched first.
    tables: Vec<[Searched<'a>; 2]>,
    constants: Option<Searched<'a>>,
}

impl<'a> FileLookup<'a> {
    /// `None` if it is no ELF file.
    pub fn new(file: &'a ModuleFile) -> Option<Self> {
        let elf = file.elf()?;
        let section = |name: &str| elf.section(name).map(Searched::new);
        let tables = [(".dynsym", ".dynstr"), (".symtab", ".strtab")].into_iter();
        Some(Self {
            file,
            segments: Segment::all_of(elf),
            variables: elf.variables(),
            tables: tables
                .filter_map(|(symbols, names)| Some([section(symbols)?, section(names)?]))
                .collect(),
            constants: section(".rodata"),
        })
    }

    /// The addresses of the variables whose first values are in the file.
    pub fn variables(&self) -> Range<u64> {
        self.variables.clone()
    }

    /// A symbol that the file defines.
    pub fn symbol(&self, name: &CStr) -> Option<FoundSymbol> {
        self.tables.iter().find_map(|[symbols, names]| {
            // A name can be stored as the end of a longer one.
            let offsets = names.find(self.file, name.to_bytes_with_nul(), usize::MAX);
            if offsets.is_empty() {
                return None;
            }
            let is_wanted = |symbol: &&Sym64<LittleEndian>| {
                offsets.contains(&symbol.st_name(LittleEndian).into()) && !symbol.is_undefined(LittleEndian)
            };
            let mut found = None;
            symbols.for_each_piece(self.file, 0, |_, piece| {
                found = found.or_else(|| rows_in(piece).iter().find(is_wanted).copied());
            });
            let symbol = found?;
            Some(FoundSymbol {
                value: symbol.st_value(LittleEndian),
                size: symbol.st_size(LittleEndian),
                is_thread_local: symbol.st_type() == STT_TLS,
            })
        })
    }

    /// The address at which these bytes first occur in the read-only data.
    pub fn find_text(&self, text: &[u8]) -> Option<u64> {
        let constants = self.constants.as_ref()?;
        constants.header.sh_addr(LittleEndian).checked_add(*constants.find(self.file, text, 1).first()?)
    }

    /// Up to `length` of the bytes that are loaded at an address.
    pub fn bytes_at(&self, address: u64, length: u64) -> Option<Arc<[u8]>> {
        let segment = self.segments.iter().find(|segment| segment.addresses.contains(&address))?;
        self.file.read_at(segment.offset_of(address)?, length.min(segment.addresses.end - address))
    }
}
