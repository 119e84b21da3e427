//! Makes section headers for a module that was copied from memory, from what its segments and its tables say.
//!
//! The sections have the usual names, but some are wider than the linker's were: `.text` is a whole segment, for example.

use std::ops::Range;

use object::elf::{self, FileHeader64, SectionHeader64, SectionType, Sym64, SymbolSection};
use object::read::elf::{FileHeader, ProgramHeader, Sym};
use object::{LittleEndian, U32, U64};
use rustc_hash::FxHashSet;

use super::dynamic::{Dynamic, slots_of};
use super::frames;
use super::loaded::{Loaded, addresses};
use crate::machine_code::Architecture;

type Section = SectionHeader64<LittleEndian>;

const STUB_ALIGNMENT: u64 = 16;

struct Sections {
    headers: Vec<Section>,
    names: Vec<u8>,
}

/// The bytes of the whole file.
pub(super) fn with_section_headers(mut loaded: Loaded, dynamic: &Dynamic) -> Option<Vec<u8>> {
    let mut sections = Sections { headers: vec![blank_section()], names: vec![0] };
    for notes in loaded.segments(elf::PT_NOTE) {
        if let Some(section) = sections.add(&loaded, ".note", elf::SHT_NOTE, &addresses(notes)) {
            section.sh_addralign.set(LittleEndian, notes.p_align(LittleEndian));
        }
    }
    let mut code = Vec::new();
    for addresses in loaded.code().map(addresses) {
        if let Some(section) = sections.add(&loaded, ".text", elf::SHT_PROGBITS, &addresses) {
            section.sh_flags.set(LittleEndian, elf::SHF_ALLOC | elf::SHF_EXECINSTR);
            code.push((addresses, sections.last_index()));
        }
    }
    // The global offset table is among what the loader makes read-only after it has filled it in.
    let protected = loaded.segments(elf::PT_GNU_RELRO).next().map(addresses);
    let index = loaded.segments(elf::PT_GNU_EH_FRAME).next().map(addresses);
    let unindexed = if index.is_none() { frames::search(&loaded) } else { None };
    let unwind_tables = index.as_ref().or(unindexed.as_ref());
    for (name, addresses) in [
        (".rodata", unwind_tables.and_then(|tables| constants(&loaded, dynamic, tables.start))),
        (".eh_frame", unindexed),
        (".plt", stubs(&loaded, dynamic)),
        (".got", protected),
    ] {
        sections.add(&loaded, name, elf::SHT_PROGBITS, &addresses.unwrap_or_default());
    }
    sections.add_dynamic_tables(&loaded, dynamic);
    renumber_symbols(&mut loaded, dynamic, &code);
    sections.append_to(loaded.bytes)
}

impl Sections {
    /// Adds nothing if the addresses are empty or not loaded.
    fn add(
        &mut self,
        loaded: &Loaded,
        name: &str,
        kind: SectionType,
        addresses: &Range<u64>,
    ) -> Option<&mut Section> {
        let offsets = loaded.offsets_of(addresses).filter(|offsets| !offsets.is_empty())?;
        let mut section = self.describe(name, kind, offsets);
        section.sh_flags.set(LittleEndian, elf::SHF_ALLOC);
        section.sh_addr.set(LittleEndian, addresses.start);
        self.headers.push(section);
        self.headers.last_mut()
    }

    fn describe(&mut self, name: &str, kind: SectionType, offsets: Range<usize>) -> Section {
        let sh_name = U32::new(LittleEndian, self.names.len() as u32);
        self.names.extend(name.bytes().chain([0]));
        Section {
            sh_name,
            sh_type: U32::new(LittleEndian, kind),
            sh_offset: U64::new(LittleEndian, offsets.start as u64),
            sh_size: U64::new(LittleEndian, offsets.len() as u64),
            ..blank_section()
        }
    }

    fn last_index(&self) -> u32 {
        self.headers.len() as u32 - 1
    }

    fn add_dynamic_tables(&mut self, loaded: &Loaded, dynamic: &Dynamic) -> Option<()> {
        self.add(loaded, ".dynstr", elf::SHT_STRTAB, &dynamic.names)?;
        let names = self.last_index();
        self.add(loaded, ".dynsym", elf::SHT_DYNSYM, &dynamic.symbols)?.sh_link.set(LittleEndian, names);
        let symbols = self.last_index();
        for (name, table) in [(".rela.dyn", &dynamic.relocations), (".rela.plt", &dynamic.stub_relocations)] {
            if let Some(section) = self.add(loaded, name, elf::SHT_RELA, table) {
                section.sh_link.set(LittleEndian, symbols);
            }
        }
        Some(())
    }

    fn append_to(mut self, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        let mut names = self.describe(".shstrtab", elf::SHT_STRTAB, bytes.len()..bytes.len());
        names.sh_size.set(LittleEndian, self.names.len() as u64);
        self.headers.push(names);
        let table_offset = (bytes.len() + self.names.len()).next_multiple_of(8);
        let (header, _) = object::pod::from_bytes_mut::<FileHeader64<LittleEndian>>(&mut bytes).ok()?;
        header.e_shoff.set(LittleEndian, table_offset as u64);
        header.e_shentsize.set(LittleEndian, size_of::<Section>() as u16);
        header.e_shnum.set(LittleEndian, self.headers.len().try_into().ok()?);
        header.e_shstrndx.set(LittleEndian, SymbolSection::new(self.last_index()));
        bytes.extend(self.names);
        bytes.resize(table_offset, 0);
        bytes.extend(object::bytes_of_slice(&self.headers));
        Some(bytes)
    }
}

fn blank_section() -> Section {
    *object::pod::from_bytes(&[0; size_of::<Section>()]).expect("as many bytes as it has").0
}

/// Linkers put the read-only data into the segment of the unwind tables, after any code and dynamic tables that are there.
fn constants(loaded: &Loaded, dynamic: &Dynamic, unwind_tables: u64) -> Option<Range<u64>> {
    let segment = addresses(loaded.segment_at(unwind_tables)?);
    let tables = [&dynamic.symbols, &dynamic.names, &dynamic.relocations, &dynamic.stub_relocations];
    let ends = tables.map(|table| table.end).into_iter().chain([dynamic.finalizer]);
    Some(ends.filter(|end| segment.contains(end)).max().unwrap_or(segment.start)..segment.end)
}

/// The stretch of code whose jumps go through the words that are kept for the procedure linkage table.
fn stubs(loaded: &Loaded, dynamic: &Dynamic) -> Option<Range<u64>> {
    let machine = FileHeader64::<LittleEndian>::parse(&loaded.bytes[..]).ok()?.e_machine(LittleEndian);
    let architecture =
        [Architecture::X86_64, Architecture::Aarch64].into_iter().find(|it| it.elf_machine() == machine.0)?;
    let slots = FxHashSet::from_iter(slots_of(loaded, &dynamic.stub_relocations));
    loaded.code().map(addresses).find_map(|code| {
        let start = code.start.checked_next_multiple_of(STUB_ALIGNMENT)?;
        let jumps = architecture.stubs(loaded.bytes_at(&(start..code.end)), start, 0);
        let stubs = jumps.into_iter().filter(|(slot, _)| slots.contains(slot)).map(|(_, stub)| stub);
        stubs.reduce(|first, last| first.start..last.end)
    })
}

/// Symbols refer to the linker's sections by number. `code` has the addresses and the number of each new `.text`.
fn renumber_symbols(loaded: &mut Loaded, dynamic: &Dynamic, code: &[(Range<u64>, u32)]) {
    let table = loaded.offsets_of(&dynamic.symbols).unwrap_or_default();
    let symbols: &mut [Sym64<LittleEndian>] =
        object::pod::slice_from_all_bytes_mut(&mut loaded.bytes[table]).unwrap_or_default();
    for symbol in symbols.iter_mut().filter(|symbol| !symbol.st_shndx(LittleEndian).is_special()) {
        let section = code.iter().find(|(addresses, _)| addresses.contains(&symbol.st_value(LittleEndian)));
        let number = section.map_or(elf::SHN_ABS, |&(_, index)| SymbolSection::new(index));
        symbol.st_shndx.set(LittleEndian, number);
    }
}
