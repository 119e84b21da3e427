//! A copy of a module's segments, taken from a process and laid out as they were in the file.

use std::hash::Hasher;
use std::ops::Range;

use object::LittleEndian;
use object::elf::{FileHeader64, PF_W, PT_LOAD, ProgramHeader64, ProgramType};
use object::read::elf::{FileHeader, ProgramHeader};
use rustc_hash::FxHasher;
use tickscope_os::mappings::Mapped;
use tickscope_os::process::ProcessMemory;

use crate::elf::is_code;

pub(super) type Header = ProgramHeader64<LittleEndian>;

/// The copy is held in memory, so a size that lies must be refused.
const MAX_BYTES: u64 = 1 << 30;
const PAGE_BYTES: u64 = 4096;

pub(super) struct Loaded {
    /// Every loaded segment lies within these. What was between the segments is zero.
    pub bytes: Vec<u8>,
    headers: Vec<Header>,
    /// An address in the process less the same address in the file's own terms.
    bias: u64,
}

impl Loaded {
    /// `None` unless `start` has the ELF header of the module whose code is mapped at `code`.
    pub fn copy(memory: &impl ProcessMemory, start: u64, code: &Mapped) -> Option<Self> {
        let headers = read_headers(memory, start)?;
        let mut loaded = Self { bytes: Vec::new(), headers, bias: 0 };
        let bias = start.wrapping_sub(address_less_offset(loaded.segments(PT_LOAD).next()?));
        loaded.bias = bias;
        let is_mapped = |header| {
            bias.wrapping_add(address_less_offset(header)) == code.addresses.start.wrapping_sub(code.offset)
        };
        if !loaded.code().any(is_mapped) {
            return None;
        }
        let length = loaded.segments(PT_LOAD).map(|header| offsets(header).end).max()?;
        if length > MAX_BYTES {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        for header in loaded.segments(PT_LOAD) {
            let Range { start, end } = offsets(header);
            let address = bias.wrapping_add(header.p_vaddr(LittleEndian));
            read_sparsely(memory, address, &mut bytes[start as usize..end as usize]);
        }
        Some(Self { bytes, ..loaded })
    }

    pub fn segments(&self, kind: ProgramType) -> impl Iterator<Item = &Header> {
        self.headers.iter().filter(move |header| header.p_type(LittleEndian) == kind)
    }

    pub fn code(&self) -> impl Iterator<Item = &Header> {
        self.headers.iter().filter(|header| is_code(header))
    }

    /// The segments that the program cannot change.
    pub fn constant(&self) -> impl Iterator<Item = &Header> {
        self.segments(PT_LOAD).filter(|header| !header.p_flags(LittleEndian).contains(PF_W))
    }

    pub fn segment_at(&self, address: u64) -> Option<&Header> {
        self.segments(PT_LOAD).find(|header| addresses(header).contains(&address))
    }

    /// Where in the file these addresses are, as far as they lie in one segment.
    pub fn offsets_of(&self, range: &Range<u64>) -> Option<Range<usize>> {
        let segment = self.segment_at(range.start)?;
        let end = range.end.clamp(range.start, addresses(segment).end);
        let offset = |address: u64| address.wrapping_sub(address_less_offset(segment)) as usize;
        Some(offset(range.start)..offset(end))
    }

    /// The bytes at these addresses, as far as they lie in one segment.
    pub fn bytes_at(&self, range: &Range<u64>) -> &[u8] {
        self.offsets_of(range).map_or(&[], |offsets| &self.bytes[offsets])
    }

    /// Puts the word at `address` back into the file's own terms, if it points into the module. Returns its value.
    pub fn restore_pointer(&mut self, address: u64) -> Option<u64> {
        let offsets = self.offsets_of(&(address..address.checked_add(8)?))?;
        let value = u64::from_le_bytes(self.bytes[offsets.clone()].try_into().ok()?);
        let restored = value.wrapping_sub(self.bias);
        let points_inside = self.segments(PT_LOAD).any(|header| {
            restored.wrapping_sub(header.p_vaddr(LittleEndian)) <= header.p_memsz(LittleEndian)
        });
        if !points_inside {
            return Some(value);
        }
        self.bytes[offsets].copy_from_slice(&restored.to_le_bytes());
        Some(restored)
    }

    /// It is the same in every process that has loaded the file.
    pub fn hash_of_constants(&self) -> u64 {
        let mut hasher = FxHasher::default();
        for header in self.constant() {
            hasher.write(self.bytes_at(&addresses(header)));
        }
        hasher.finish()
    }
}

/// The addresses of the part of a segment that comes from the file.
pub(super) fn addresses(header: &Header) -> Range<u64> {
    let start = header.p_vaddr(LittleEndian);
    start..start.saturating_add(header.p_filesz(LittleEndian))
}

fn offsets(header: &Header) -> Range<u64> {
    let start = header.p_offset(LittleEndian);
    start..start.saturating_add(header.p_filesz(LittleEndian))
}

fn address_less_offset(header: &Header) -> u64 {
    header.p_vaddr(LittleEndian).wrapping_sub(header.p_offset(LittleEndian))
}

fn read_headers(memory: &impl ProcessMemory, start: u64) -> Option<Vec<Header>> {
    let read = |offset: u64, length: usize| {
        let mut bytes = vec![0; length];
        (memory.read(start.checked_add(offset)?, &mut bytes) == length).then_some(bytes)
    };
    let bytes = read(0, size_of::<FileHeader64<LittleEndian>>())?;
    let header = FileHeader64::<LittleEndian>::parse(&bytes[..]).ok()?;
    let length = usize::from(header.e_phnum(LittleEndian)) * size_of::<Header>();
    Some(object::pod::slice_from_all_bytes(&read(header.e_phoff(LittleEndian), length)?).ok()?.to_vec())
}

/// Skips the pages that cannot be read, such as those that the program has unmapped.
fn read_sparsely(memory: &impl ProcessMemory, address: u64, buffer: &mut [u8]) {
    let mut done = 0;
    while done < buffer.len() {
        let next = address.wrapping_add(done as u64);
        done += match memory.read(next, &mut buffer[done..]) {
            0 => (PAGE_BYTES - next % PAGE_BYTES) as usize,
            count => count,
        };
    }
}
