//! Reads the functions of an ELF image that a compiler has made for gdb's JIT interface.
//!
//! Its section headers say where the code is. LLVM's images are otherwise plain object files, whose symbols are offsets into
//! their sections, and whose DWARF has yet to be relocated.

use std::ops::Range;
use std::panic::catch_unwind;

use object::elf::{SHF_ALLOC, STT_FUNC};
use object::read::elf::{ElfFile64, ElfSymbol64, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget};

use crate::demangle;
use crate::dwarf::Dwarf;
use crate::dwarf_sections::Sections;
use crate::lines::SourceLine;
use crate::section::Bytes;

type Image<'a> = ElfFile64<'a, LittleEndian>;

/// Reading the lines of more code than this at once would hold up the draining of samples.
const MAX_BYTES_WITH_LINES: u64 = 4 << 20;

pub struct JitFunction {
    pub name: String,
    pub addresses: Range<u64>,
    /// From each address on, the function and those inlined there, outermost first. In rising order.
    pub rows: Vec<(u64, Vec<SourceLine>)>,
}

/// The functions that begin in `code`, in order. They do not overlap. `None` if the bytes are no ELF image.
pub fn jit_functions(bytes: &[u8], code: &Range<u64>) -> Option<Vec<JitFunction>> {
    // The image is untrusted, and a panic in the crates that parse it must not end the recording.
    catch_unwind(|| read_functions(bytes, code)).ok()?
}

fn read_functions(bytes: &[u8], code: &Range<u64>) -> Option<Vec<JitFunction>> {
    let image = Image::parse(bytes).ok()?;
    let mut symbols = Vec::new();
    for symbol in image.symbols().filter(|symbol| symbol.elf_symbol().st_type() == STT_FUNC) {
        if let Some(start) = address_of(&image, &symbol).filter(|start| code.contains(start))
            && let Ok(name) = symbol.name_bytes()
        {
            symbols.push((start, symbol.is_local(), symbol.size(), name));
        }
    }
    // Of several names for one function, a global one wins.
    symbols.sort_by_key(|&(start, is_local, ..)| (start, is_local));
    symbols.dedup_by_key(|&mut (start, ..)| start);
    let dwarf = if code.end - code.start <= MAX_BYTES_WITH_LINES { read_dwarf(&image) } else { None };
    let mut functions = Vec::new();
    for (number, &(start, _, size, name)) in symbols.iter().enumerate() {
        let limit = symbols.get(number + 1).map_or(code.end, |&(next, ..)| next);
        let addresses = start..if size == 0 { limit } else { start.saturating_add(size).min(limit) };
        let rows = dwarf.as_ref().map(|dwarf| rows_of(dwarf, &addresses)).unwrap_or_default();
        functions.push(JitFunction {
            name: demangle::readable(&String::from_utf8_lossy(name)),
            addresses,
            rows,
        });
    }
    Some(functions)
}

fn rows_of(dwarf: &Dwarf, addresses: &Range<u64>) -> Vec<(u64, Vec<SourceLine>)> {
    let mut starts =
        Vec::from_iter(dwarf.all_row_starts(addresses).filter(|start| addresses.contains(start)));
    starts.sort_unstable();
    starts.dedup();
    let mut rows = Vec::from_iter(starts.into_iter().map(|start| (start, dwarf.calls_at(start))));
    rows.dedup_by(|(_, later), (_, earlier)| later == earlier);
    rows
}

/// For a symbol in a section of DWARF this is an offset, even if the compiler has loaded that section somewhere.
fn address_of(image: &Image<'_>, symbol: &ElfSymbol64<'_, '_, LittleEndian>) -> Option<u64> {
    let section = image.section_by_index(symbol.section_index()?).ok()?;
    let is_loaded = section.elf_section_header().sh_flags(LittleEndian).contains(SHF_ALLOC);
    // The type of the image should tell whether a value is an address, but compilers do not keep to that.
    let is_address = symbol.address().wrapping_sub(section.address()) <= section.size();
    if is_address || !is_loaded {
        Some(symbol.address())
    } else {
        section.address().checked_add(symbol.address())
    }
}

fn read_dwarf(image: &Image<'_>) -> Option<Dwarf> {
    image.section_by_name(".debug_info")?;
    Some(Dwarf::new(Sections::new(|id| relocated_section(image, id.name())), 0))
}

fn relocated_section(image: &Image<'_>, name: &str) -> Option<Bytes> {
    let section = image.section_by_name(name)?;
    let mut bytes = section.data().ok()?.to_vec();
    for (offset, relocation) in section.relocations() {
        if let (RelocationKind::Absolute, RelocationTarget::Symbol(number)) =
            (relocation.kind(), relocation.target())
            && let Ok(symbol) = image.symbol_by_index(number)
            && let Some(address) = address_of(image, &symbol)
            && let Some(place) = bytes.get_mut(offset as usize..)
        {
            let value = address.wrapping_add_signed(relocation.addend()).to_le_bytes();
            for (byte, value) in place.iter_mut().zip(value).take(usize::from(relocation.size() / 8)) {
                *byte = value;
            }
        }
    }
    Some(Bytes::copied(&bytes))
}
