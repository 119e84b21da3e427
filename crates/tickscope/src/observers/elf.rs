//! Writes ELF files that hold only symbols, at their true addresses.

use std::io;
use std::ops::Range;

use tickscope_symbols::machine_code::Architecture;

use super::event::{CodeEvent, CodeObserver};
use super::output::{Out, name_with_tier, write_record};
use super::ranges::Ranges;

pub(super) const MACHINE: u16 = Architecture::HOST.elf_machine();
const SHARED_OBJECT: u16 = 3;
/// The size of the file's header, and also of each section's.
const HEADER_BYTES: u64 = 64;
const SYMBOL_BYTES: u64 = 24;
const SECTION_NAMES: &[u8] = b"\0.text\0.symtab\0.strtab\0.shstrtab\0";
const GLOBAL_FUNCTION: u8 = 0x12;

/// Builds a file with a symbol for each function. The functions must be in order of address.
pub(super) fn image(functions: &[(Range<u64>, String)]) -> Vec<u8> {
    // Both tables begin with a null item.
    let mut symbols = vec![0; SYMBOL_BYTES as usize];
    let mut names = vec![0];
    for (addresses, name) in functions {
        // The name's offset, the binding and type, the visibility, and the section, which is `.text`.
        symbols.extend((names.len() as u32).to_le_bytes().into_iter().chain([GLOBAL_FUNCTION, 0, 1, 0]));
        symbols
            .extend([addresses.start, addresses.end - addresses.start].map(u64::to_le_bytes).as_flattened());
        names.extend(name.bytes().chain([0]));
    }
    let start = functions.first().map_or(0, |(addresses, _)| addresses.start);
    let size = functions.last().map_or(0, |(addresses, _)| addresses.end - start);
    let [symbol_bytes, name_bytes] = [symbols.len(), names.len()].map(|length| length as u64);
    let symbols_at = 6 * HEADER_BYTES;
    let pair = |low: u64, high: u64| low | high << 32;
    // The rows are the null section and those of `SECTION_NAMES`. The columns are:
    // name and type, flags, address, offset, size, link and info, alignment, size of an entry.
    let sections: [[u64; 8]; 5] = [
        [0; 8],
        [pair(1, 8), 6, start, 0, size, 0, 1, 0],
        [pair(7, 2), 0, 0, symbols_at, symbol_bytes, pair(3, 1), 8, SYMBOL_BYTES],
        [pair(15, 3), 0, 0, symbols_at + symbol_bytes, name_bytes, 0, 1, 0],
        [pair(23, 3), 0, 0, symbols_at + symbol_bytes + name_bytes, SECTION_NAMES.len() as u64, 0, 1, 0],
    ];
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    // The type, machine and version; the entry point and the tables' offsets; the flags, sizes and counts.
    file.extend([SHARED_OBJECT, MACHINE, 1, 0].map(u16::to_le_bytes).as_flattened());
    file.extend([0, 0, HEADER_BYTES].map(u64::to_le_bytes).as_flattened());
    file.extend([0, 0, HEADER_BYTES as u16, 0, 0, 64, 5, 4].map(u16::to_le_bytes).as_flattened());
    file.extend(sections.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
    [&file[..], &symbols, &names, SECTION_NAMES].concat()
}

/// The observer that collects names, and writes one ELF file when it finishes.
pub(super) struct SymbolFile {
    out: Out,
    names: Ranges<String>,
}

impl SymbolFile {
    pub fn new(out: Out) -> Self {
        Self { out, names: Ranges::new() }
    }
}

impl CodeObserver for SymbolFile {
    fn created(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        self.names.insert(code.addresses(), name_with_tier(code));
        Ok(())
    }

    fn moved(&mut self, code: CodeEvent<'_>, _: u64) -> io::Result<()> {
        self.created(code)
    }

    fn finish(&mut self) -> io::Result<()> {
        let mut functions = Vec::new();
        let mut all = self.names.iter().peekable();
        while let Some((addresses, name)) = all.next() {
            functions.push((addresses.clone(), name.clone()));
            // Old pprof takes a function to reach up to the next symbol, so a gap needs a symbol of its own.
            if all.peek().is_none_or(|(next, _)| next.start > addresses.end) {
                functions.push((addresses.end..addresses.end, format!("{name}_end")));
            }
        }
        write_record(&mut self.out, &[&image(&functions)])
    }
}
