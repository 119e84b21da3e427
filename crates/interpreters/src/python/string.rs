//! Reading `str` and `bytes` objects.

use tickscope_reader::{Fields, Text, Thread, digest};

use super::layout::PythonLayout;

/// After the header, both kinds of object have their length, and then their hash.
const HASH: u64 = 8;
/// Then a string has its `state`, and a `bytes` its contents.
const STATE: u64 = 16;
const BYTES_DATA: u64 = 16;
/// A fingerprint covers this much at each end of the contents.
const END_BYTES: usize = 128;

/// The characters of a string.
struct Characters {
    address: u64,
    count: u64,
    /// How many bytes each takes.
    width: u64,
    is_ascii: bool,
}

fn characters(thread: &dyn Thread, layout: &PythonLayout, string: u64) -> Option<Characters> {
    const KIND: u32 = 7;
    const COMPACT: u32 = 8;
    const ASCII: u32 = 16;
    let fields = string.checked_add(layout.object_header)?;
    let state = thread.u32_at(fields, STATE)?.checked_shr(layout.string_kind_bit as u32)?;
    let (width, is_ascii) = (u64::from(state & KIND), state & ASCII != 0);
    let address = if state & COMPACT == 0 {
        // An instance of a subclass keeps its characters apart.
        thread.u64_at(string, layout.unicode_data)?
    } else if thread.u64_at(string, layout.object_header.wrapping_sub(8))? == layout.string_type {
        string.checked_add(if is_ascii { layout.ascii_data } else { layout.unicode_data })?
    } else {
        return None;
    };
    [1, 2, 4].contains(&width).then_some(Characters {
        address,
        count: thread.u64_at(fields, 0)?,
        width,
        is_ascii,
    })
}

/// Appends a string as UTF-8.
pub fn push<const N: usize>(
    thread: &dyn Thread,
    layout: &PythonLayout,
    string: u64,
    text: &mut Text<N>,
) -> Option<()> {
    /// A byte of a file's name that was not UTF-8 is kept as one of these.
    const ESCAPED_BYTES: core::ops::RangeInclusive<u32> = 0xdc80..=0xdcff;
    let Characters { address, count, width, is_ascii } = characters(thread, layout, string)?;
    if is_ascii {
        return text.push_from(thread, address, count);
    }
    for index in 0..count.min(N as u64) {
        let offset = index.wrapping_mul(width);
        let point = match width {
            1 => thread.u8_at(address, offset)?.into(),
            2 => thread.u16_at(address, offset)?.into(),
            _ => thread.u32_at(address, offset)?,
        };
        if ESCAPED_BYTES.contains(&point) {
            text.push(&[point as u8]);
        } else {
            let character = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
            text.push(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
    Some(())
}

/// `ascii` is at most 32 bytes long.
pub fn equals(thread: &dyn Thread, layout: &PythonLayout, string: u64, ascii: &[u8]) -> bool {
    let mut text = Text::<32>::default();
    thread.u64_at(string, layout.object_header) == Some(ascii.len() as u64)
        && push(thread, layout, string, &mut text).is_some()
        && text.as_bytes() == ascii
}

/// A word that differs between strings that a program is likely to put at one address. The hash is that of the whole,
/// but it is set only once something has asked for it.
pub fn fingerprint(thread: &dyn Thread, layout: &PythonLayout, string: u64) -> Option<u64> {
    let Characters { address, count, width, .. } = characters(thread, layout, string)?;
    let hash = thread.u64_at(string, layout.object_header.wrapping_add(HASH))?;
    Some(hash ^ digest_of_ends(thread, address, count.checked_mul(width)?)?)
}

/// The address and the length of the contents of a `bytes`.
pub fn bytes(thread: &dyn Thread, layout: &PythonLayout, object: u64) -> Option<(u64, u64)> {
    let fields = object.checked_add(layout.object_header)?;
    Some((fields.checked_add(BYTES_DATA)?, thread.u64_at(fields, 0)?))
}

pub fn fingerprint_of_bytes(thread: &dyn Thread, layout: &PythonLayout, object: u64) -> Option<u64> {
    let (address, length) = bytes(thread, layout, object)?;
    digest_of_ends(thread, address, length)
}

fn digest_of_ends(thread: &dyn Thread, address: u64, length: u64) -> Option<u64> {
    let mut state = length;
    let first_end = length.min(END_BYTES as u64);
    for part in [0..first_end, length.saturating_sub(END_BYTES as u64).max(first_end)..length] {
        let count = part.end.wrapping_sub(part.start) as usize;
        let mut buffer = [[0; 8]; END_BYTES / 8];
        if count > 0
            && thread.read(address.checked_add(part.start)?, buffer.as_flattened_mut().get_mut(..count)?)
                < count
        {
            return None;
        }
        for &word in buffer.get(..count.div_ceil(8))? {
            state = digest(&[state ^ u64::from_le_bytes(word)]);
        }
    }
    Some(state)
}
