//! Looking for particular symbols and texts in a module's file, which is how a runtime is recognised.

use std::cell::OnceCell;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;
use object::elf::{STT_TLS, Sym64};
use object::read::elf::Sym;
use object::{LittleEndian, Object, ObjectSection};

use crate::file::{ModuleFile, Segment, variables_of};

/// Larger read-only data, or a larger table of names, is not searched: that would hold up the draining of samples.
const MAX_SEARCHED_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub struct FoundSymbol {
    /// The address in the file's own terms, or for a thread-local variable the offset in its block.
    pub value: u64,
    pub size: u64,
    pub is_thread_local: bool,
}

/// A symbol table. Most files have none of the names, so the symbols themselves are read only when needed.
struct Table {
    names: Arc<[u8]>,
    /// Where the symbols are in the file, and their size.
    range: (u64, u64),
    symbols: OnceCell<Option<Arc<[u8]>>>,
}

pub struct FileLookup<'a> {
    file: &'a ModuleFile,
    segments: Vec<Segment>,
    variables: Range<u64>,
    tables: Vec<Table>,
    /// The address and the size of the read-only data, and its contents once they have been read.
    constants: (u64, u64),
    constant_bytes: OnceCell<Option<Arc<[u8]>>>,
}

impl<'a> FileLookup<'a> {
    /// `None` if it is no ELF file.
    pub fn new(file: &'a ModuleFile) -> Option<Self> {
        file.with_elf(|elf| {
            let mut tables = Vec::new();
            for (symbols, names) in [(".dynsym", ".dynstr"), (".symtab", ".strtab")] {
                if let Some(range) = elf.section_by_name(symbols).and_then(|section| section.file_range())
                    && elf.section_by_name(names).is_some_and(|section| section.size() <= MAX_SEARCHED_BYTES)
                    && let Some((_, names)) = file.section(elf, names)
                {
                    tables.push(Table { names, range, symbols: OnceCell::new() });
                }
            }
            let constants =
                elf.section_by_name(".rodata").map_or((0, 0), |section| (section.address(), section.size()));
            Some(Self {
                file,
                segments: Segment::all_of(elf),
                variables: variables_of(elf),
                tables,
                constants,
                constant_bytes: OnceCell::new(),
            })
        })
    }

    /// The addresses of the variables whose first values are in the file.
    pub fn variables(&self) -> Range<u64> {
        self.variables.clone()
    }

    /// A symbol that the file defines.
    pub fn symbol(&self, name: &CStr) -> Option<FoundSymbol> {
        self.tables.iter().find_map(|table| {
            // A name can be stored as the end of a longer one.
            let offsets = Vec::from_iter(memmem::find_iter(&table.names, name.to_bytes_with_nul()));
            if offsets.is_empty() {
                return None;
            }
            let bytes =
                table.symbols.get_or_init(|| self.file.read_at(table.range.0, table.range.1)).as_ref()?;
            let symbols: &[Sym64<LittleEndian>] = object::pod::slice_from_all_bytes(bytes).ok()?;
            let symbol = symbols.iter().find(|symbol| {
                offsets.contains(&(symbol.st_name(LittleEndian) as usize))
                    && !symbol.is_undefined(LittleEndian)
            })?;
            Some(FoundSymbol {
                value: symbol.st_value(LittleEndian),
                size: symbol.st_size(LittleEndian),
                is_thread_local: symbol.st_type() == STT_TLS,
            })
        })
    }

    /// The address at which these bytes first occur in the read-only data.
    pub fn find_text(&self, text: &[u8]) -> Option<u64> {
        let (address, size) = self.constants;
        if size > MAX_SEARCHED_BYTES {
            return None;
        }
        let bytes = self.constant_bytes.get_or_init(|| self.bytes_at(address, size)).as_ref()?;
        address.checked_add(memmem::find(bytes, text)? as u64)
    }

    /// Up to `length` of the bytes that are loaded at an address.
    pub fn bytes_at(&self, address: u64, length: u64) -> Option<Arc<[u8]>> {
        let segment = self.segments.iter().find(|segment| segment.addresses.contains(&address))?;
        self.file.read_at(segment.offset_of(address)?, length.min(segment.addresses.end - address))
    }
}
