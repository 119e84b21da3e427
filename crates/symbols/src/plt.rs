//! Names the stubs of the procedure linkage table, through which a module calls others. No symbol covers them.

use std::ops::Range;

use object::LittleEndian;
use object::read::elf::SectionHeader;
use rustc_hash::FxHashMap;

use crate::elf::{Elf, addresses_of};
use crate::file::ModuleFile;
use crate::relocations::{self, Relocation};
use crate::section::Bytes;

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// The function that a stub or a pointer leads to.
pub(super) enum Callee {
    #[cfg(windows)]
    Named(String),
    /// An index in the table of dynamic symbols.
    Symbol(u32),
    /// An ifunc: the resolver at this address, in the same module, chooses the function at load time.
    ChosenBy(u64),
}

pub(super) struct Stub {
    pub addresses: Range<u64>,
    pub callee: Callee,
}

pub(super) fn extents(elf: &Elf) -> Vec<Range<u64>> {
    SECTIONS.iter().filter_map(|name| elf.section(name)).map(addresses_of).collect()
}

/// The stubs in order of address. Each is named by the relocation of the word that it jumps through.
pub(super) fn stubs(file: &ModuleFile) -> Option<Vec<Stub>> {
    let elf = file.elf()?;
    let mut by_slot: FxHashMap<u64, Range<u64>> = FxHashMap::default();
    for section in SECTIONS.iter().filter_map(|name| elf.section(name)) {
        if let Some(code) = Bytes::of_section(file, section) {
            let (start, entry_bytes) = (section.sh_addr(LittleEndian), section.sh_entsize(LittleEndian));
            by_slot.extend(elf.architecture?.stubs(&code.whole()?, start, entry_bytes));
        }
    }
    let mut stubs = Vec::new();
    relocations::for_each(file, |relocation| {
        if let Some(addresses) = by_slot.remove(&relocation.address) {
            stubs.push(Stub { addresses, callee: callee_of(&relocation) });
        }
    })?;
    stubs.sort_unstable_by_key(|stub| stub.addresses.start);
    Some(stubs)
}

fn callee_of(relocation: &Relocation) -> Callee {
    match relocation.symbol {
        0 => Callee::ChosenBy(relocation.addend as u64),
        index => Callee::Symbol(index),
    }
}

/// What the words of the global offset table point to, for calls that go through it with no stub.
pub(super) fn pointers(file: &ModuleFile) -> Option<FxHashMap<u64, Callee>> {
    let (table, mut pointers) = (addresses_of(file.elf()?.section(".got")?), FxHashMap::default());
    relocations::for_each(file, |relocation| {
        if table.contains(&relocation.address) {
            pointers.insert(relocation.address, callee_of(&relocation));
        }
    })?;
    Some(pointers)
}
