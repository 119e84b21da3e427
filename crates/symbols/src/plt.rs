//! Naming the stubs through which a module calls others. No symbol covers them.

use std::ops::Range;

use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use super::file::{Elf, ModuleFile};
use crate::machine_code::Architecture;

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

pub(super) enum Target {
    Named(String),
    /// The function that this one, in the same module, chooses at load time.
    ChosenBy(u64),
}

pub(super) fn stubs(file: &ModuleFile, elf: &Elf<'_>) -> Vec<(Range<u64>, Target)> {
    let mut by_slot: FxHashMap<u64, Range<u64>> = FxHashMap::default();
    let Some(architecture) = Architecture::of_elf(elf.architecture()) else { return Vec::new() };
    for name in SECTIONS {
        let Some(((start, code), section)) = file.section(elf, name).zip(elf.section_by_name(name)) else {
            continue;
        };
        by_slot.extend(architecture.stubs(
            &code,
            start,
            section.elf_section_header().sh_entsize.get(LittleEndian),
        ));
    }
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    relocations
        .filter_map(|(slot, relocation)| Some((by_slot.remove(&slot)?, target_of(elf, &relocation)?)))
        .collect()
}

fn target_of(elf: &Elf<'_>, relocation: &object::Relocation) -> Option<Target> {
    match relocation.target() {
        RelocationTarget::Symbol(index) => Some(Target::Named(
            elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?.to_owned(),
        )),
        _ => Some(Target::ChosenBy(relocation.addend() as u64)),
    }
}

/// What the words of the global offset table point to, for calls that go through it with no stub.
pub(super) fn pointers(elf: &Elf<'_>) -> Option<FxHashMap<u64, Target>> {
    let table = elf.section_by_name(".got")?;
    let inside =
        elf.dynamic_relocations()?.filter(|(slot, _)| slot.wrapping_sub(table.address()) < table.size());
    Some(inside.filter_map(|(slot, relocation)| Some((slot, target_of(elf, &relocation)?))).collect())
}
