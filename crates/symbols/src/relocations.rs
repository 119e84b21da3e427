//! The words that the loader fills in, and the symbols that it fills them with.

use object::LittleEndian;
use object::elf::{Rela64, SHF_ALLOC, SHT_DYNSYM, SHT_RELA, Sym64};
use object::read::elf::{Rela, SectionHeader, Sym};

use crate::file::ModuleFile;
use crate::section::Bytes;

pub(crate) struct Relocation {
    pub address: u64,
    /// An index in the table of dynamic symbols, or 0 for none.
    pub symbol: u32,
    pub addend: i64,
}

pub(crate) fn for_each(file: &ModuleFile, mut visit: impl FnMut(Relocation)) -> Option<()> {
    let elf = file.elf()?;
    for section in elf.sections.iter().filter(|section| section.sh_type(LittleEndian) == SHT_RELA) {
        let symbols = elf.sections.get(section.sh_link(LittleEndian) as usize);
        if section.sh_flags(LittleEndian).contains(SHF_ALLOC)
            || symbols.is_some_and(|symbols| symbols.sh_type(LittleEndian) == SHT_DYNSYM)
        {
            file.for_each_row(section, |row: &Rela64<LittleEndian>| {
                let (address, addend) = (row.r_offset(LittleEndian), row.r_addend(LittleEndian));
                visit(Relocation { address, symbol: row.r_sym(LittleEndian, false), addend });
            })?;
        }
    }
    Some(())
}

pub(crate) struct DynamicSymbols {
    rows: Bytes,
    names: Bytes,
}

impl DynamicSymbols {
    pub fn of(file: &ModuleFile) -> Option<Self> {
        let elf = file.elf()?;
        let table = elf.section_of_type(SHT_DYNSYM)?;
        let names = elf.sections.get(table.sh_link(LittleEndian) as usize)?;
        Some(Self { rows: Bytes::of_section(file, table)?, names: Bytes::of_section(file, names)? })
    }

    fn row(&self, index: u32) -> Option<Sym64<LittleEndian>> {
        let mut row = Sym64::default();
        let mut bytes = self.rows.after(index as usize * size_of_val(&row))?;
        gimli::Reader::read_slice(&mut bytes, object::bytes_of_mut(&mut row)).ok()?;
        Some(row)
    }

    pub fn address(&self, index: u32) -> Option<u64> {
        Some(self.row(index)?.st_value(LittleEndian))
    }

    pub fn name(&self, index: u32) -> Option<String> {
        String::from_utf8(self.names.c_string_at(self.row(index)?.st_name(LittleEndian) as usize)?).ok()
    }
}
