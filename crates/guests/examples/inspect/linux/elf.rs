//! A 64-bit ELF file, by the addresses at which it is loaded.

use std::collections::HashMap;
use std::ffi::CStr;
use std::ops::Range;

use tickscope_guests::{Fields, Symbol};
use tickscope_unwind::{ProcessMemory, Region, Snapshot, eh_frame_address};

const SHT_SYMTAB: u32 = 2;
const SHT_DYNSYM: u32 = 11;
const SHN_ABS: u16 = 0xfff1;
const STT_OBJECT: u8 = 1;
const STT_FUNC: u8 = 2;
const STT_TLS: u8 = 6;
const SYMBOL_BYTES: usize = 24;

struct Segment {
    addresses: Range<u64>,
    /// Its bytes in the file, which may be fewer than its addresses.
    offsets: Range<usize>,
    flags: u32,
}

#[derive(Clone, Copy)]
pub struct ElfSymbol {
    pub symbol: Symbol,
    pub is_exported: bool,
    pub is_data: bool,
}

#[derive(Default)]
pub struct Elf {
    bytes: Vec<u8>,
    segments: Vec<Segment>,
    /// What loading has added to the file's addresses.
    pub bias: u64,
    pub eh_frame_hdr: Range<u64>,
    pub symbols: HashMap<String, ElfSymbol>,
    /// Sorted by address.
    functions: Vec<(Range<u64>, String)>,
}

impl Elf {
    /// `start` is where the file's first page is mapped.
    pub fn parse(bytes: Vec<u8>, start: u64) -> Option<Self> {
        if !bytes.starts_with(b"\x7fELF\x02") {
            return None;
        }
        let mut elf = Self::default();
        elf.parse_segments(&bytes, start)?;
        for kind in [SHT_DYNSYM, SHT_SYMTAB] {
            elf.parse_symbols(&bytes, kind)?;
        }
        elf.functions.sort_by_key(|(addresses, _)| addresses.start);
        Some(Self { bytes, ..elf })
    }

    fn parse_segments(&mut self, bytes: &[u8], start: u64) -> Option<()> {
        let file = Snapshot(&[Region { address: 0, bytes }]);
        for index in 0..file.u16_at(0, 56)? {
            let header = file.u64_at(0, 32)? + u64::from(index) * 56;
            let (kind, offset) = (file.u32_at(header, 0)?, file.u64_at(header, 8)?);
            if kind == libc::PT_LOAD && self.segments.is_empty() {
                self.bias = (start + offset).wrapping_sub(file.u64_at(header, 16)?);
            }
            let address = self.bias.wrapping_add(file.u64_at(header, 16)?);
            let addresses = address..address + file.u64_at(header, 40)?;
            if kind == libc::PT_LOAD {
                let offsets = offset as usize..(offset + file.u64_at(header, 32)?) as usize;
                bytes.get(offsets.clone())?;
                self.segments.push(Segment { addresses, offsets, flags: file.u32_at(header, 4)? });
            } else if kind == libc::PT_GNU_EH_FRAME {
                self.eh_frame_hdr = addresses;
            }
        }
        (!self.segments.is_empty()).then_some(())
    }

    fn parse_symbols(&mut self, bytes: &[u8], section_kind: u32) -> Option<()> {
        let file = Snapshot(&[Region { address: 0, bytes }]);
        let section = |index: u32| Some(file.u64_at(0, 40)? + u64::from(index) * 64);
        for index in 0..file.u16_at(0, 60)? {
            let header = section(index.into())?;
            if file.u32_at(header, 4)? != section_kind {
                continue;
            }
            let names = file.u64_at(section(file.u32_at(header, 40)?)?, 24)? as usize;
            let table = file.u64_at(header, 24)?;
            for entry in (table..table + file.u64_at(header, 32)?).step_by(SYMBOL_BYTES) {
                if [0, SHN_ABS].contains(&file.u16_at(entry, 6)?) {
                    continue;
                }
                let name = bytes.get(names + file.u32_at(entry, 0)? as usize..)?;
                let name = CStr::from_bytes_until_nul(name).ok()?.to_string_lossy().into_owned();
                let kind = file.u8_at(entry, 4)? & 15;
                let address =
                    file.u64_at(entry, 8)?.wrapping_add(if kind == STT_TLS { 0 } else { self.bias });
                let symbol = Symbol { address, size: file.u64_at(entry, 16)? };
                if kind == STT_FUNC && symbol.size > 0 {
                    self.functions.push((symbol.addresses(), name.clone()));
                }
                let is_exported = section_kind == SHT_DYNSYM;
                self.symbols.entry(name).or_insert(ElfSymbol {
                    symbol,
                    is_exported,
                    is_data: kind == STT_OBJECT,
                });
            }
        }
        Some(())
    }

    /// The extent of the segments that have all these flags.
    pub fn extent(&self, flags: u32) -> Range<u64> {
        let mut segments = self.segments.iter().filter(|segment| segment.flags & flags == flags);
        let Some(first) = segments.next() else { return 0..0 };
        first.addresses.start..segments.next_back().unwrap_or(first).addresses.end
    }

    /// The part of the last writable segment that comes from the file.
    pub fn variables(&self) -> Range<u64> {
        let last = self.segments.iter().rfind(|segment| segment.flags & libc::PF_W != 0);
        last.map_or(0..0, |last| last.addresses.start..last.addresses.start + last.offsets.len() as u64)
    }

    /// From the start of `.eh_frame` to the end of its segment.
    pub fn eh_frame(&self) -> Option<Range<u64>> {
        let start = eh_frame_address(self.eh_frame_hdr.start, self.bytes_at(self.eh_frame_hdr.start, 0)?)?;
        Some(start..self.segment_at(start)?.addresses.end)
    }

    fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.addresses.contains(&address))
    }

    /// The start and the name of the function that holds an address.
    pub fn function_at(&self, address: u64) -> Option<(u64, &str)> {
        let after = self.functions.partition_point(|(addresses, _)| addresses.start <= address);
        let (addresses, name) = self.functions[..after].last()?;
        addresses.contains(&address).then_some((addresses.start, name))
    }

    /// Where these bytes first occur in a segment that cannot be written.
    pub fn find_text(&self, text: &[u8]) -> Option<u64> {
        self.segments.iter().filter(|segment| segment.flags & libc::PF_W == 0).find_map(|segment| {
            let bytes = &self.bytes[segment.offsets.clone()];
            // SAFETY: Each pointer comes with the length of its slice.
            let found =
                unsafe { libc::memmem(bytes.as_ptr().cast(), bytes.len(), text.as_ptr().cast(), text.len()) };
            (!found.is_null())
                .then(|| segment.addresses.start + (found.addr() - bytes.as_ptr().addr()) as u64)
        })
    }
}

impl ProcessMemory for Elf {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some(segment) = self.segment_at(address) else { return 0 };
        let region = Region { address: segment.addresses.start, bytes: &self.bytes[segment.offsets.clone()] };
        Snapshot(&[region]).read(address, buffer)
    }
}
