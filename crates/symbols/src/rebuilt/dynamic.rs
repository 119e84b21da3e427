//! Finds a loaded module's tables by its dynamic segment, and takes the load address out of its pointers.

use std::ops::Range;

use object::elf::{self, Dyn64, DynamicTag, FileHeader64, Rela64, Sym64};
use object::read::elf::{GnuHashTable, HashTable, RelrIterator};
use object::{LittleEndian, Pod};
use rustc_hash::FxHashMap;

use super::loaded::{Loaded, addresses};

type Class = FileHeader64<LittleEndian>;

/// glibc adds the load address to some of these, on some processors. musl leaves them all alone.
const POINTERS: [DynamicTag; 9] = [
    elf::DT_HASH,
    elf::DT_GNU_HASH,
    elf::DT_PLTGOT,
    elf::DT_STRTAB,
    elf::DT_SYMTAB,
    elf::DT_RELA,
    elf::DT_RELR,
    elf::DT_JMPREL,
    elf::DT_VERSYM,
];

/// The addresses of each table. Those of a table that the module lacks are empty.
#[derive(Default)]
pub(super) struct Dynamic {
    pub symbols: Range<u64>,
    pub names: Range<u64>,
    pub relocations: Range<u64>,
    pub stub_relocations: Range<u64>,
    /// The address of `_fini`, which GNU's linkers put last in the code.
    pub finalizer: u64,
}

impl Dynamic {
    pub fn restore(loaded: &mut Loaded) -> Self {
        let Some(segment) = loaded.segments(elf::PT_DYNAMIC).next().map(addresses) else {
            return Self::default();
        };
        let entries = items::<Dyn64<LittleEndian>>(loaded, &segment).to_vec();
        let mut values = FxHashMap::default();
        for (entry, address) in entries.iter().zip(segment.step_by(size_of::<Dyn64<LittleEndian>>())) {
            let value = match entry.d_tag.get(LittleEndian) {
                elf::DT_NULL => break,
                tag if POINTERS.contains(&tag) => loaded.restore_pointer(address + 8).unwrap_or(0),
                _ => entry.d_val.get(LittleEndian),
            };
            values.insert(entry.d_tag.get(LittleEndian), value);
        }
        let value = |tag| values.get(&tag).copied().unwrap_or(0);
        let table = |tag, bytes| values.get(&tag).map_or(0..0, |&start| start..start.saturating_add(bytes));
        let count = symbol_count(loaded, &table(elf::DT_HASH, u64::MAX), &table(elf::DT_GNU_HASH, u64::MAX));
        let dynamic = Self {
            symbols: table(elf::DT_SYMTAB, u64::from(count) * size_of::<Sym64<LittleEndian>>() as u64),
            names: table(elf::DT_STRTAB, value(elf::DT_STRSZ)),
            relocations: table(elf::DT_RELA, value(elf::DT_RELASZ)),
            stub_relocations: table(elf::DT_JMPREL, value(elf::DT_PLTRELSZ)),
            finalizer: value(elf::DT_FINI),
        };
        let packed = items(loaded, &table(elf::DT_RELR, value(elf::DT_RELRSZ)));
        let mut slots = Vec::from_iter(RelrIterator::<Class>::new(LittleEndian, packed));
        slots.extend(slots_of(loaded, &dynamic.relocations));
        for slot in slots {
            loaded.restore_pointer(slot);
        }
        dynamic
    }
}

/// The addresses of the words that a table of relocations fills.
pub(super) fn slots_of(loaded: &Loaded, table: &Range<u64>) -> impl Iterator<Item = u64> {
    let relocations = items::<Rela64<LittleEndian>>(loaded, table);
    relocations.iter().map(|relocation| relocation.r_offset.get(LittleEndian))
}

fn items<'a, T: Pod>(loaded: &'a Loaded, table: &Range<u64>) -> &'a [T] {
    object::pod::slice_from_all_bytes(loaded.bytes_at(table)).unwrap_or_default()
}

/// Only the hash tables say how long the symbol table is.
fn symbol_count(loaded: &Loaded, hash: &Range<u64>, gnu_hash: &Range<u64>) -> u32 {
    if let Ok(table) = HashTable::<Class>::parse(LittleEndian, loaded.bytes_at(hash)) {
        return table.symbol_table_length();
    }
    GnuHashTable::<Class>::parse(LittleEndian, loaded.bytes_at(gnu_hash))
        .map_or(0, |table| table.symbol_table_length(LittleEndian).unwrap_or(table.symbol_base()))
}
