//! An ELF file's headers. The `object` crate's own type for a file reads every symbol table as it opens one, which is most
//! of the work for a large program.

use std::ffi::CStr;
use std::ops::Range;

use object::elf::{
    ELF_NOTE_GNU, EM_AARCH64, EM_X86_64, FileHeader64, NT_GNU_BUILD_ID, PF_W, PF_X, PT_GNU_EH_FRAME, PT_LOAD,
    ProgramHeader64, SectionHeader64, SectionType,
};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian, ReadCache, ReadRef};

use crate::machine_code::Architecture;

pub(crate) type SegmentHeader = ProgramHeader64<LittleEndian>;
pub(crate) type Header = SectionHeader64<LittleEndian>;

pub(crate) struct Elf {
    pub architecture: Option<Architecture>,
    pub build_id: Option<Vec<u8>>,
    pub entry_point: u64,
    pub segments: Vec<SegmentHeader>,
    pub sections: Vec<Header>,
    section_names: Vec<u8>,
}

impl Elf {
    pub fn parse(file: impl std::io::Read + std::io::Seek) -> Option<Self> {
        let data = &ReadCache::new(file);
        let header = FileHeader64::<LittleEndian>::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, data).ok()?;
        // A program runs whatever has become of these.
        let sections = header.section_headers(endian, data).unwrap_or_default();
        let names = header.shstrndx(endian, data).ok().and_then(|index| sections.get(index as usize));
        let names =
            names.and_then(|names| data.read_bytes_at(names.sh_offset(endian), names.sh_size(endian)).ok());
        let in_segments = segments.iter().filter_map(|segment| segment.notes(endian, data).ok()?);
        // Go's linker, from 1.24, leaves the build id out of the segment of notes.
        let in_sections = sections.iter().filter_map(|section| section.notes(endian, data).ok()?);
        let mut notes = in_sections.chain(in_segments).flat_map(|notes| notes.map_while(Result::ok));
        let build_id =
            notes.find(|note| note.name() == ELF_NOTE_GNU && note.n_type(endian) == NT_GNU_BUILD_ID);
        Some(Self {
            architecture: match header.e_machine(endian) {
                EM_X86_64 => Some(Architecture::X86_64),
                EM_AARCH64 => Some(Architecture::Aarch64),
                _ => None,
            },
            build_id: build_id.map(|note| note.desc().to_vec()),
            entry_point: header.e_entry(endian),
            segments: segments.to_vec(),
            sections: sections.to_vec(),
            section_names: names.unwrap_or_default().to_vec(),
        })
    }

    pub fn name_of(&self, section: &Header) -> &[u8] {
        let rest = self.section_names.get(section.sh_name(LittleEndian) as usize..).unwrap_or_default();
        CStr::from_bytes_until_nul(rest).map_or(&[], CStr::to_bytes)
    }

    /// For `.debug_x` this also finds `.zdebug_x`, which is how old linkers compress it.
    pub fn section(&self, name: &str) -> Option<&Header> {
        let named =
            |name: &str| self.sections.iter().find(|section| self.name_of(section) == name.as_bytes());
        named(name).or_else(|| named(&format!(".zdebug_{}", name.strip_prefix(".debug_")?)))
    }

    pub fn section_of_type(&self, wanted: SectionType) -> Option<&Header> {
        self.sections.iter().find(|section| section.sh_type(LittleEndian) == wanted)
    }

    pub fn loaded(&self) -> impl DoubleEndedIterator<Item = &SegmentHeader> {
        self.segments.iter().filter(|header| header.p_type(LittleEndian) == PT_LOAD)
    }

    /// The segment that holds `.eh_frame_hdr`.
    pub fn unwind_index(&self) -> Option<&SegmentHeader> {
        self.segments.iter().find(|header| header.p_type(LittleEndian) == PT_GNU_EH_FRAME)
    }

    pub fn code(&self) -> impl DoubleEndedIterator<Item = &SegmentHeader> {
        self.segments.iter().filter(|header| is_code(header))
    }

    /// The part of the last writable segment that comes from the file.
    pub fn variables(&self) -> Range<u64> {
        let last = self.loaded().rfind(|header| header.p_flags(LittleEndian).contains(PF_W));
        last.map_or(0..0, |last| Segment::of(last).addresses)
    }
}

pub(crate) fn is_code(header: &SegmentHeader) -> bool {
    header.p_type(LittleEndian) == PT_LOAD && header.p_flags(LittleEndian).contains(PF_X)
}

pub(crate) fn addresses_of(section: &Header) -> Range<u64> {
    let start = section.sh_addr(LittleEndian);
    start..start.saturating_add(section.sh_size(LittleEndian))
}

/// A range of addresses that is loaded from the file.
pub(crate) struct Segment {
    pub addresses: Range<u64>,
    pub file_offset: u64,
}

impl Segment {
    pub fn of(header: &SegmentHeader) -> Self {
        let start = header.p_vaddr(LittleEndian);
        let addresses = start..start.saturating_add(header.p_filesz(LittleEndian));
        Self { addresses, file_offset: header.p_offset(LittleEndian) }
    }

    pub fn all_of(elf: &Elf) -> Vec<Self> {
        elf.loaded().map(Self::of).collect()
    }

    /// Where in the file the byte at `address` is, if it is in this segment.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        if !self.addresses.contains(&address) {
            return None;
        }
        self.file_offset.checked_add(address - self.addresses.start)
    }
}
