//! Reading the section headers of an ELF image from one of gdb's lists. They say where its code and its unwind table are.

use core::ops::Range;

use tickscope_probe::OwnMemory;
use tickscope_unwind::{EhSection, FunctionEntries, FunctionEntry, ProcessMemory, TableSource};
use tickscope_wire::gdb_jit::Image;

/// The start of a 64-bit, little-endian ELF file.
const MAGIC: &[u8] = b"\x7fELF\x02\x01";
const HEADER_BYTES: usize = 64;
const HEADERS_IN_COPY: usize = 32;
/// These bound the time that a sample spends on one image.
const MAX_SECTIONS: u32 = 4096;
const MAX_SEARCHED_FUNCTIONS: usize = 8192;

// The kinds of section, and the flag of those that hold code.
const SYMBOLS: u32 = 2;
const RELOCATIONS: u32 = 4;
const IS_CODE: u64 = 4;

struct Section {
    /// An offset into the section of names.
    name: u32,
    kind: u32,
    flags: u64,
    address: u64,
    offset: u64,
    size: u64,
    /// For symbols, the section of their names.
    link: u32,
    /// For relocations, the section that they change.
    info: u32,
}

impl Section {
    fn code(&self) -> Option<Range<u64>> {
        if self.flags & IS_CODE == 0 || self.address == 0 || self.size == 0 {
            return None;
        }
        Some(self.address..self.address.checked_add(self.size)?)
    }
}

pub struct Sections {
    image_address: u64,
    image_length: u64,
    first_header: u64,
    count: u32,
    /// The section that holds the names of all.
    names: u32,
    copy: [[u8; HEADER_BYTES]; HEADERS_IN_COPY],
    /// The sections whose headers are in `copy`.
    copied: Range<u32>,
}

impl Sections {
    /// `None` if there is no ELF image at the address.
    pub fn of(image_address: u64, image_length: u64) -> Option<Self> {
        let mut header = [0; HEADER_BYTES];
        (&OwnMemory).copy(image_address, &mut header)?;
        let [.., offset, _, counts] = words(&header)?;
        let (count, names) = (u32::from((counts >> 32) as u16), (counts >> 48) as u32);
        let end = offset.checked_add(u64::from(count).wrapping_mul(HEADER_BYTES as u64))?;
        if !header.starts_with(MAGIC) || end > image_length {
            return None;
        }
        Some(Self {
            image_address,
            image_length,
            first_header: image_address.checked_add(offset)?,
            count: count.min(MAX_SECTIONS),
            names,
            copy: [[0; HEADER_BYTES]; HEADERS_IN_COPY],
            copied: 0..0,
        })
    }

    fn get(&mut self, number: u32) -> Option<Section> {
        if !self.copied.contains(&number) {
            let count = (self.count.checked_sub(number)? as usize).min(HEADERS_IN_COPY);
            let address =
                self.first_header.checked_add(u64::from(number).wrapping_mul(HEADER_BYTES as u64))?;
            let read = OwnMemory.read(address, self.copy.get_mut(..count)?.as_flattened_mut());
            self.copied = number..number.wrapping_add((read / HEADER_BYTES) as u32);
            if self.copied.is_empty() {
                return None;
            }
        }
        let header = self.copy.get(number.wrapping_sub(self.copied.start) as usize)?;
        let [name_and_kind, flags, address, offset, size, link_and_info, ..] = words(header)?;
        Some(Section {
            name: name_and_kind as u32,
            kind: (name_and_kind >> 32) as u32,
            flags,
            address,
            offset,
            size,
            link: link_and_info as u32,
            info: (link_and_info >> 32) as u32,
        })
    }

    fn all(&mut self) -> impl Iterator<Item = Section> {
        (0..self.count).map_while(|number| self.get(number))
    }

    /// The addresses of each section of code.
    pub fn code(&mut self) -> impl Iterator<Item = Range<u64>> {
        self.all().filter_map(|section| section.code())
    }

    pub fn image(&mut self) -> Image {
        let symbols = self.all().find(|section| section.kind == SYMBOLS);
        let names = symbols.and_then(|symbols| self.get(symbols.link));
        let names_end = names.map_or(self.image_length, |names| names.offset.saturating_add(names.size));
        Image { address: self.image_address, length: self.image_length, names_end }
    }

    fn eh_frame(&mut self) -> Option<EhSection> {
        const NAME: [u8; 10] = *b".eh_frame\0";
        let names = self.image_address.checked_add(self.get(self.names)?.offset)?;
        let number = self.all().position(|section| {
            let mut name = [0; NAME.len()];
            section.flags & IS_CODE == 0
                && section.kind != RELOCATIONS
                && OwnMemory.read(names.wrapping_add(section.name.into()), &mut name) == name.len()
                && name == NAME
        })? as u32;
        let table = self.get(number)?;
        // LLVM's image is an object file. Its relocations have been applied only to the copy of the section that was loaded.
        let needs_relocation =
            self.all().any(|section| section.kind == RELOCATIONS && section.info == number);
        let start =
            if needs_relocation { table.address } else { self.image_address.checked_add(table.offset)? };
        Some(EhSection {
            bytes: start..start.checked_add(table.size)?,
            bias: if table.address == 0 { 0 } else { table.address.wrapping_sub(start) },
            text: self.code().next()?.start,
        })
    }
}

fn words(header: &[u8; HEADER_BYTES]) -> Option<[u64; 8]> {
    Some(header.as_chunks().0.first_chunk()?.map(u64::from_le_bytes))
}

/// Searches the image's own unwind table.
pub fn entry_for(image: Image, address: u64) -> Option<FunctionEntry> {
    let table = Sections::of(image.address, image.length)?.eh_frame()?;
    FunctionEntries::new(&OwnMemory, table)
        .take(MAX_SEARCHED_FUNCTIONS)
        .find(|entry| entry.code.contains(&address))
}

pub fn check_word(image: Image) -> Option<u64> {
    image.check_word(|offset, buffer| (&OwnMemory).copy(image.address.checked_add(offset)?, buffer))
}
