//! Telling whether the library at an address is still the one that was there before.

use tickscope_unwind::TableSource;
use tickscope_wire::event::MAX_PATH;
use tickscope_wire::fingerprint;

use super::image::{Image, Span};
use super::loader::Lookup;
use crate::address_space::PAGE;
use crate::os::memory::Reader;

const ELF_HEADER_BYTES: u64 = size_of::<libc::Elf64_Ehdr>() as u64;

/// A number that changes if another module has taken the place of `image`.
/// It reads only the first page, which every module has.
#[inline]
pub(super) fn identify(image: &Image, lookup: Lookup, reader: &Reader) -> Option<u64> {
    let extent = lookup.extent();
    let in_first_page =
        |span: Span| span.start.wrapping_sub(extent.start).saturating_add(span.length) <= PAGE;
    let contents = if image.build_id.length >= 8 && in_first_page(image.build_id) {
        reader.word(image.build_id.start)?
    } else {
        // Tools such as BOLT move the program headers. The ELF header says where to, and where the file ends.
        let headers = if in_first_page(image.headers) {
            image.headers
        } else {
            Span { start: extent.start, length: ELF_HEADER_BYTES }
        };
        identify_by_name(lookup.read(reader)?.name, headers, reader)?
    };
    Some(contents ^ extent.end)
}

/// Identifies a module that has no build id in reach. Every walk through one comes here, so the buffers are small.
#[inline(never)]
fn identify_by_name(name: u64, Span { start, length }: Span, reader: &Reader) -> Option<u64> {
    let mut buffer = [0; 1024];
    let name = reader.path(name, &mut buffer).map(digest).or_else(|| digest_of_long_path(name, reader))?;
    let headers = buffer.get_mut(..length.min(1024) as usize)?;
    reader.copy(start, headers).map(|()| name.rotate_left(1) ^ digest(headers))
}

#[cold]
#[inline(never)]
fn digest_of_long_path(address: u64, reader: &Reader) -> Option<u64> {
    reader.path(address, &mut [0; MAX_PATH]).map(digest)
}

fn digest(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let mix = |hash: u64, &word| {
        (hash.rotate_left(29) ^ u64::from_le_bytes(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    words.iter().fold(fingerprint(rest), mix)
}
