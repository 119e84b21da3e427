//! What sampling from outside needs of a file: what identifies it, where its code goes, and its unwind tables.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use object::LittleEndian;
use object::elf::PF_W;
use object::read::elf::ProgramHeader;
use tickscope_unwind::{EhTables, Rule, TableSource};
use tickscope_wire::{fingerprint, rule_lists};

use crate::elf::Segment;
use crate::file::ModuleFile;
use crate::{debug_frame, eh_frame};

/// Addresses are in the file's own terms.
pub struct Image {
    pub file: ModuleFile,
    pub build_id: Vec<u8>,
    /// The [`fingerprint`] of its program headers.
    pub headers: u64,
    /// The extent of its code, and where in the file that begins.
    pub code: Range<u64>,
    pub code_offset: u64,
    pub entry_point: u64,
    /// The segments that the program cannot change.
    constant: Vec<Segment>,
    debug_frame: OnceLock<Vec<u64>>,
}

/// `.eh_frame` and an index of it, each with its address.
pub struct UnwindSections {
    pub frames: (u64, Arc<[u8]>),
    pub index: (u64, Arc<[u8]>),
}

/// The sections as a walk reads them, at the addresses that they have in one process.
#[derive(Clone, Copy)]
pub struct LoadedSections<'a> {
    sections: &'a UnwindSections,
    bias: u64,
}

impl UnwindSections {
    pub fn tables(&self, bias: u64) -> EhTables<LoadedSections<'_>> {
        let extent = |(address, bytes): &(u64, Arc<[u8]>)| {
            let start = address.wrapping_add(bias);
            start..start.saturating_add(bytes.len() as u64)
        };
        let source = LoadedSections { sections: self, bias };
        EhTables { source, index: extent(&self.index), frames: extent(&self.frames) }
    }
}

impl TableSource for LoadedSections<'_> {
    fn copy(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        for (start, bytes) in [&self.sections.index, &self.sections.frames] {
            let offset = address.wrapping_sub(self.bias).wrapping_sub(*start) as usize;
            if let Some(part) = bytes.get(offset..).and_then(|rest| rest.get(..buffer.len())) {
                buffer.copy_from_slice(part);
                return Some(());
            }
        }
        None
    }
}

impl Image {
    /// `None` if it is no 64-bit ELF file with code.
    pub fn read(file: ModuleFile) -> Option<Self> {
        let elf = file.elf()?;
        let mut code = elf.code().map(Segment::of);
        let first = code.next()?;
        let end = code.next_back().map_or(first.addresses.end, |last| last.addresses.end);
        let constant = elf.loaded().filter(|header| !header.p_flags(LittleEndian).contains(PF_W));
        Some(Self {
            file: file.clone(),
            build_id: elf.build_id.clone().unwrap_or_default(),
            headers: fingerprint(object::bytes_of_slice(&elf.segments)),
            code: first.addresses.start..end,
            code_offset: first.file_offset,
            entry_point: elf.entry_point,
            constant: constant.map(Segment::of).collect(),
            debug_frame: OnceLock::new(),
        })
    }

    pub fn vdso() -> Option<Self> {
        Self::read(crate::locate::own_vdso()?)
    }

    /// Up to `length` of the bytes at an address, if the program cannot change them.
    pub fn constant_bytes(&self, address: u64, length: u64) -> Option<Arc<[u8]>> {
        let segment = self.constant.iter().find(|segment| segment.addresses.contains(&address))?;
        self.file.read_at(segment.offset_of(address)?, length.min(segment.addresses.end - address))
    }

    pub fn unwind_sections(&self) -> Option<UnwindSections> {
        let frames = eh_frame::section(&self.file)?;
        let own_index = self.file.elf().and_then(|elf| {
            let header = elf.unwind_index()?;
            let bytes = self.file.read_at(header.p_offset(LittleEndian), header.p_filesz(LittleEndian))?;
            Some((header.p_vaddr(LittleEndian), bytes))
        });
        let index = own_index.unwrap_or_else(|| {
            let (address, relative) = (
                frames.0.wrapping_add(frames.1.len() as u64),
                gimli::DW_EH_PE_datarel.0 | gimli::DW_EH_PE_sdata8.0,
            );
            (address, make_index(frames.0, &frames.1, relative, address).into())
        });
        Some(UnwindSections { frames, index })
    }

    /// The addresses of `.eh_frame` in a process that has loaded the file with this bias, and an index of it that can be
    /// at any address.
    pub fn index_in_memory(&self, bias: u64) -> Option<(Range<u64>, Vec<u8>)> {
        let (address, frames) = eh_frame::section(&self.file)?;
        let is_loaded = |segment: &Segment| {
            segment.offset_of(address).is_some() && address + frames.len() as u64 <= segment.addresses.end
        };
        let start = address.wrapping_add(bias);
        Segment::all_of(self.file.elf()?).iter().any(is_loaded).then(|| {
            (start..start + frames.len() as u64, make_index(start, &frames, gimli::DW_EH_PE_udata8.0, 0))
        })
    }

    /// The rules of its `.debug_frame`, as the rows of a [list](rule_lists).
    pub fn debug_frame_rows(&self) -> &[u64] {
        self.debug_frame.get_or_init(|| debug_frame::rows(&self.file, &self.code))
    }

    pub fn debug_frame_rule(&self, address: u64) -> Option<Rule> {
        Rule::from_bits(rule_lists::rule_at(
            self.debug_frame_rows(),
            address.checked_sub(self.code.start)?,
            |&row| row,
        ))
    }

    /// The extents of the functions that its tables cover, in order.
    pub fn functions(&self) -> Vec<Range<u64>> {
        eh_frame::unwind_ranges(&self.file)
    }
}

/// An `.eh_frame_hdr` for a file that has none, as a static program mostly has not. Its addresses count from `origin`,
/// and `encoding` says so.
fn make_index(frames_address: u64, frames: &[u8], encoding: u8, origin: u64) -> Vec<u8> {
    let mut entries = eh_frame::entries(frames_address, frames);
    entries.sort_unstable_by_key(|(function, _)| function.start);
    let mut bytes = vec![1, encoding, gimli::DW_EH_PE_udata8.0, encoding];
    bytes.extend(frames_address.wrapping_sub(origin).to_le_bytes());
    bytes.extend((entries.len() as u64).to_le_bytes());
    for (function, offset) in entries {
        for place in [function.start, frames_address.wrapping_add(offset as u64)] {
            bytes.extend(place.wrapping_sub(origin).to_le_bytes());
        }
    }
    bytes
}
