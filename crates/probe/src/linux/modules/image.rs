//! Reading the program headers of a loaded executable or library.

use tickscope_unwind::{EhTables, TableSource, eh_frame_address};
use tickscope_wire::event::{Load, MAX_BUILD_ID, MAX_PATH};
use tickscope_wire::{fingerprint, rule_lists};

use crate::address_space::PAGE;
use crate::os::memory::Reader;

/// Linkers write about a dozen.
const MAX_HEADERS: usize = 64;
const HEADER_BYTES: usize = size_of::<libc::Elf64_Phdr>();
const NT_GNU_BUILD_ID: u32 = 3;

/// A run of bytes in memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub start: u64,
    pub length: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Image {
    /// The extent of its code.
    pub start: u64,
    pub end: u64,
    pub bias: u64,
    pub headers: Span,
    pub build_id: Span,
    /// `.eh_frame_hdr`.
    pub index: Span,
    /// From `.eh_frame` to the end of its segment.
    pub frames: Span,
}

impl Image {
    /// Reads the module whose ELF header is at `base`.
    pub fn at(base: u64, bias: u64, reader: &Reader) -> Option<Self> {
        let header: [u8; 64] = reader.array(base)?;
        let &[0x7f, b'E', b'L', b'F', 2, .., count_low, count_high, _, _, _, _, _, _] = &header else {
            return None;
        };
        let offset = u64::from_le_bytes(*header.get(32..)?.first_chunk()?);
        // Headers beyond the first page may not be mapped at their offset, so only the kernel may try them.
        let count = u16::from_le_bytes([count_low, count_high]);
        let in_first_page =
            offset.saturating_add(u64::from(count).saturating_mul(HEADER_BYTES as u64)) <= PAGE;
        let reader = if in_first_page { reader } else { &Reader::BY_KERNEL };
        Self::from_headers(base.wrapping_add(offset), count, bias, reader)
    }

    pub fn from_headers(address: u64, count: u16, bias: u64, reader: &Reader) -> Option<Self> {
        let mut buffer = [0; MAX_HEADERS * HEADER_BYTES];
        let bytes = buffer.get_mut(..usize::from(count).checked_mul(HEADER_BYTES)?)?;
        reader.copy(address, bytes)?;
        let of_type = |wanted: u32| {
            // SAFETY: each chunk is as long as a header, and any bytes are a valid one.
            let parse = |chunk: &[u8]| unsafe { chunk.as_ptr().cast::<libc::Elf64_Phdr>().read_unaligned() };
            bytes.chunks_exact(HEADER_BYTES).map(parse).filter(move |header| header.p_type == wanted)
        };
        let range = |header: libc::Elf64_Phdr| {
            let start = bias.wrapping_add(header.p_vaddr);
            start..start.saturating_add(header.p_filesz)
        };
        let loaded_with =
            |flag: u32| of_type(libc::PT_LOAD).filter(move |header| header.p_flags & flag != 0).map(range);
        let readable_from = |start: u64| {
            let load = loaded_with(libc::PF_R).find(|load| load.contains(&start))?;
            Some(Span { start, length: load.end.wrapping_sub(start) })
        };
        let readable = |header: libc::Elf64_Phdr| {
            let Span { start, length } = readable_from(range(header).start)?;
            Some(Span { start, length: length.min(header.p_filesz) })
        };

        let index = of_type(libc::PT_GNU_EH_FRAME).find_map(readable).unwrap_or_default();
        let index_head = if index.length >= 16 { reader.array::<16>(index.start) } else { None };
        let frames = index_head.and_then(|head| eh_frame_address(index.start, head));
        let mut notes = of_type(libc::PT_NOTE).filter_map(|note| Some((readable(note)?, note.p_align)));
        let build_id =
            notes.find_map(|(span, align)| find_note(span, align, (b"GNU\0", NT_GNU_BUILD_ID), reader));
        Some(Self {
            start: loaded_with(libc::PF_X).map(|code| code.start).min()?,
            end: loaded_with(libc::PF_X).map(|code| code.end).max()?,
            bias,
            headers: Span { start: address, length: bytes.len() as u64 },
            build_id: build_id.filter(|id| id.length <= MAX_BUILD_ID as u64).unwrap_or_default(),
            index,
            frames: frames.and_then(readable_from).unwrap_or_default(),
        })
    }

    /// Gives `accept` the event that announces this module. `path` is the address of its path.
    pub fn with_load<T>(
        &self,
        path: u64,
        time_ns: u64,
        reader: &Reader,
        accept: impl FnOnce(Load<&[u8]>) -> T,
    ) -> Option<T> {
        let (mut build_id, mut path_buffer) = ([0; MAX_BUILD_ID], [0; MAX_PATH]);
        Some(accept(Load {
            time_ns,
            start: self.start,
            end: self.end,
            bias: self.bias,
            headers: self.headers_fingerprint(reader)?,
            build_id: self.read_build_id(reader, &mut build_id)?,
            path: reader.path(path, &mut path_buffer).unwrap_or_default(),
        }))
    }

    /// What its list of rules goes by.
    pub fn key(&self, reader: &Reader) -> Option<u64> {
        Some(rule_lists::key(
            self.headers_fingerprint(reader)?,
            self.read_build_id(reader, &mut [0; MAX_BUILD_ID])?,
        ))
    }

    pub fn headers_fingerprint(&self, reader: &Reader) -> Option<u64> {
        let mut buffer = [0; MAX_HEADERS * HEADER_BYTES];
        let bytes = buffer.get_mut(..self.headers.length as usize)?;
        reader.copy(self.headers.start, bytes).map(|()| fingerprint(bytes))
    }

    fn read_build_id<'a>(&self, reader: &Reader, buffer: &'a mut [u8; MAX_BUILD_ID]) -> Option<&'a [u8]> {
        let bytes = buffer.get_mut(..self.build_id.length as usize)?;
        if !bytes.is_empty() {
            reader.copy(self.build_id.start, bytes)?;
        }
        Some(bytes)
    }

    pub fn tables(&self, source: Reader) -> EhTables<Reader> {
        let range = |Span { start, length }| start..start.saturating_add(length);
        EhTables { source, index: range(self.index), frames: range(self.frames) }
    }
}

/// The contents of the note that has this owner and type.
pub(super) fn find_note(notes: Span, align: u64, wanted: (&[u8; 4], u32), reader: &Reader) -> Option<Span> {
    let mut note = notes.start;
    let end = note.checked_add(notes.length)?;
    let aligned = |address: u64| address.checked_next_multiple_of(if align == 8 { 8 } else { 4 });
    while note.checked_add(16)? <= end {
        let header = u128::from_le_bytes(reader.array(note)?);
        let [name_size, size, kind, name] = [0, 32, 64, 96].map(|shift| header.wrapping_shr(shift) as u32);
        let contents = aligned(note.checked_add(12)?.checked_add(name_size.into())?)?;
        let contents_end = contents.checked_add(size.into())?;
        if (&name.to_le_bytes(), kind) == wanted {
            return (contents_end <= end).then_some(Span { start: contents, length: size.into() });
        }
        note = aligned(contents_end)?;
    }
    None
}
