//! Naming the stubs through which a module calls others. No symbol covers them.

use std::ops::Range;

use object::{
    Architecture, LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
};
use rustc_hash::FxHashMap;

use super::file::{Elf, ModuleFile};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

pub(super) enum Target {
    Named(String),
    /// The function that this one, in the same module, chooses at load time.
    ChosenBy(u64),
}

pub(super) fn stubs(file: &ModuleFile, elf: &Elf<'_>) -> Vec<(Range<u64>, Target)> {
    let mut by_slot: FxHashMap<u64, Range<u64>> = FxHashMap::default();
    for name in SECTIONS.into_iter().filter(|_| elf.architecture() == Architecture::X86_64) {
        let Some(((start, code), section)) = file.section(elf, name).zip(elf.section_by_name(name)) else {
            continue;
        };
        let size = if section.elf_section_header().sh_entsize.get(LittleEndian) == 8 { 8 } else { 16 };
        for (index, stub) in code.chunks_exact(size).enumerate() {
            let address = start.wrapping_add((index * size) as u64);
            by_slot.extend(
                slot_of(stub, address).map(|slot| (slot, address..address.saturating_add(size as u64))),
            );
        }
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

/// The word that a stub's `jmp [rip + n]` goes through.
fn slot_of(stub: &[u8], address: u64) -> Option<u64> {
    // It comes first, or after `bnd`, `endbr64`, both, or a `mov` to r11.
    [0, 1, 4, 5, 6, 10].into_iter().find_map(|at| {
        let &[0xff, 0x25, a, b, c, d] = stub.get(at..at + 6)? else { return None };
        Some(address.wrapping_add(at as u64 + 6).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
    })
}
