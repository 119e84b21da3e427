//! Names the stubs of the procedure linkage table, through which a module calls others. No symbol covers them.

use std::ops::Range;

use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use crate::file::{Elf, ModuleFile};
use crate::machine_code::Architecture;

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// The function that a stub or a pointer leads to.
pub(super) enum Callee {
    Named(String),
    /// An ifunc: the resolver at this address, in the same module, chooses the function at load time.
    ChosenBy(u64),
}

pub(super) struct Stub {
    pub addresses: Range<u64>,
    pub callee: Callee,
}

/// The stubs in order of address. Each is named by the relocation of the word that it jumps through.
pub(super) fn stubs(file: &ModuleFile, elf: &Elf<'_>) -> Option<Vec<Stub>> {
    let architecture = Architecture::of_elf(elf.architecture())?;
    let mut by_slot: FxHashMap<u64, Range<u64>> = FxHashMap::default();
    for name in SECTIONS {
        if let Some((start, code)) = file.section(elf, name)
            && let Some(section) = elf.section_by_name(name)
        {
            let entry_bytes = section.elf_section_header().sh_entsize.get(LittleEndian);
            by_slot.extend(architecture.stubs(&code, start, entry_bytes));
        }
    }
    let mut stubs = Vec::new();
    for (slot, relocation) in elf.dynamic_relocations()? {
        if let Some(addresses) = by_slot.remove(&slot)
            && let Some(callee) = callee_of(elf, &relocation)
        {
            stubs.push(Stub { addresses, callee });
        }
    }
    stubs.sort_unstable_by_key(|stub| stub.addresses.start);
    Some(stubs)
}

fn callee_of(elf: &Elf<'_>, relocation: &object::Relocation) -> Option<Callee> {
    match relocation.target() {
        RelocationTarget::Symbol(index) => Some(Callee::Named(
            elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?.to_owned(),
        )),
        _ => Some(Callee::ChosenBy(relocation.addend() as u64)),
    }
}

/// What the words of the global offset table point to, for calls that go through it with no stub.
pub(super) fn pointers(elf: &Elf<'_>) -> Option<FxHashMap<u64, Callee>> {
    let table = elf.section_by_name(".got")?;
    let inside =
        elf.dynamic_relocations()?.filter(|(slot, _)| slot.wrapping_sub(table.address()) < table.size());
    Some(inside.filter_map(|(slot, relocation)| Some((slot, callee_of(elf, &relocation)?))).collect())
}
