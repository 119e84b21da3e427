//! The events by which a lane defines the numbers in the frames and labels of unmodified runtimes.

use crate::frame::MAX_LANE_FUNCTIONS;
use crate::packing::{PackedBytes, pack, unpack};
use crate::ring::{Ring, Writer};

// The kinds of record, with those in `event.rs`.
pub(crate) const FUNCTION: u32 = 10;
pub(crate) const SITE: u32 = 13;
pub(crate) const CODE_BYTES: u32 = 14;
pub(crate) const LABEL_SET: u32 = 15;

const MAX_TEXT_BYTES: usize = 4096;
/// Stands for no code in a site's record.
const NO_CODE: u32 = u32::MAX;

/// The most calls that a site can have.
pub const MAX_SITE_CALLS: usize = 128;
/// The bytes of larger machine code are not copied.
pub const MAX_CODE_BYTES: u64 = 1 << 20;

fn valid_number(number: u32) -> Option<u32> {
    if number < MAX_LANE_FUNCTIONS { Some(number) } else { None }
}

/// From here on in this lane, this number is this function, or this piece of machine code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Function<Bytes> {
    pub number: u32,
    /// It is the same in every lane.
    pub key: u64,
    pub language: u8,
    pub has_partial_name: bool,
    pub first_line: u32,
    pub first_column: u32,
    pub name: Bytes,
    pub file: Bytes,
    /// The address and the length of machine code. A function has zeros, and no tier.
    pub code: (u64, u32),
    pub tier: Bytes,
    /// The length of the function's script, in UTF-16 units.
    pub script_length: u32,
    /// The start of the script's `sourceMappingURL`, and the address and the length of all of it if it is longer.
    pub map_url: Bytes,
    pub map_url_at: (u64, u32),
}

impl Function<&[u8]> {
    /// The length of its record.
    pub fn words(&self) -> usize {
        let texts = [self.name, self.file, self.tier, self.map_url];
        texts.iter().fold(9, |words, text| words.saturating_add(text.len().div_ceil(8)))
    }

    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, FUNCTION, self.words())?;
        draft.put_all(&[
            pack(self.number, u32::from(self.language) | u32::from(self.has_partial_name) << 8),
            self.key,
            pack(self.first_line, self.first_column),
            self.code.0,
            self.map_url_at.0,
            pack(self.code.1, self.map_url_at.1),
            self.script_length.into(),
            pack(self.name.len() as u32, self.file.len() as u32),
            pack(self.tier.len() as u32, self.map_url.len() as u32),
        ]);
        for text in [self.name, self.file, self.tier, self.map_url] {
            draft.put_bytes(text);
        }
        draft.publish();
        Some(())
    }
}

impl<'a> Function<PackedBytes<'a>> {
    pub(crate) fn decode(words: &'a [u64]) -> Option<Self> {
        let (&[kind, key, place, code_start, url_start, extents, script_length, lengths, more_lengths], rest) =
            words.split_first_chunk()?;
        let (number, flags) = unpack(kind);
        let (first_line, first_column) = unpack(place);
        let (code_length, whole_url_length) = unpack(extents);
        let (name_length, file_length) = unpack(lengths);
        let (tier_length, url_length) = unpack(more_lengths);
        let (name, rest) = PackedBytes::split_from(rest, name_length, MAX_TEXT_BYTES)?;
        let (file, rest) = PackedBytes::split_from(rest, file_length, MAX_TEXT_BYTES)?;
        let (tier, rest) = PackedBytes::split_from(rest, tier_length, MAX_TEXT_BYTES)?;
        let (map_url, _) = PackedBytes::split_from(rest, url_length, MAX_TEXT_BYTES)?;
        Some(Self {
            number: valid_number(number)?,
            key,
            language: flags as u8,
            has_partial_name: flags >> 8 != 0,
            first_line,
            first_column,
            name,
            file,
            code: (code_start, code_length),
            tier,
            script_length: script_length as u32,
            map_url,
            map_url_at: (url_start, whole_url_length),
        })
    }
}

/// From here on in this lane, a frame with this number is at this place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site<Calls> {
    pub number: u32,
    /// The number of the machine code that the place is in, if any, and its offset there.
    pub code: Option<u32>,
    pub offset: u32,
    /// Innermost first.
    pub calls: Calls,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SiteCall {
    /// Its number in the lane.
    pub function: u32,
    /// These count from 1, and are 0 where they are not known.
    pub line: u32,
    pub column: u32,
}

impl Site<&[SiteCall]> {
    /// The length of its record.
    pub fn words(&self) -> usize {
        self.calls.len().saturating_add(1).saturating_mul(2)
    }

    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, SITE, self.words())?;
        draft.put_all(&[pack(self.number, self.code.unwrap_or(NO_CODE)), self.offset.into()]);
        for call in self.calls {
            draft.put_all(&[call.function.into(), pack(call.line, call.column)]);
        }
        draft.publish();
        Some(())
    }
}

impl<'a> Site<PackedCalls<'a>> {
    pub(crate) fn decode(words: &'a [u64]) -> Option<Self> {
        let (&[numbers, offset], calls) = words.as_chunks().0.split_first()?;
        let (number, code) = unpack(numbers);
        if calls.len() > MAX_SITE_CALLS {
            return None;
        }
        Some(Self {
            number: valid_number(number)?,
            code: if code == NO_CODE { None } else { Some(code) },
            offset: offset as u32,
            calls: PackedCalls(calls),
        })
    }
}

/// A site's calls as they lie in a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackedCalls<'a>(&'a [[u64; 2]]);

impl<'a> PackedCalls<'a> {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = SiteCall> + 'a {
        self.0.iter().map(|&[function, place]| {
            let (line, column) = unpack(place);
            SiteCall { function: function as u32, line, column }
        })
    }
}

/// The next bytes of the machine code that has this number in this lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeBytes<Bytes> {
    pub number: u32,
    pub bytes: Bytes,
}

impl CodeBytes<&[u8]> {
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, CODE_BYTES, self.bytes.len().div_ceil(8).checked_add(1)?)?;
        draft.put(pack(self.number, self.bytes.len() as u32));
        draft.put_bytes(self.bytes);
        draft.publish();
        Some(())
    }
}

impl<'a> CodeBytes<PackedBytes<'a>> {
    pub(crate) fn decode(words: &'a [u64]) -> Option<Self> {
        let (&first, rest) = words.split_first()?;
        let (number, length) = unpack(first);
        Some(Self { number, bytes: PackedBytes::split_from(rest, length, MAX_CODE_BYTES as usize)?.0 })
    }
}

/// From here on in this lane, a sample whose labels are [`Self::tag`] of this number has these keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LabelSet<Bytes> {
    pub number: u8,
    pub bytes: Bytes,
}

/// The ids of a runtime's own definitions count up from 1, and never come near these.
const FIRST_LABEL_TAG: u64 = u64::MAX - u8::MAX as u64;

impl LabelSet<&[u8]> {
    pub fn tag(&self) -> u64 {
        FIRST_LABEL_TAG | u64::from(self.number)
    }

    /// The length of its record.
    pub fn words(&self) -> usize {
        self.bytes.len().div_ceil(8).saturating_add(1)
    }

    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, LABEL_SET, self.words())?;
        draft.put(pack(self.number.into(), self.bytes.len() as u32));
        draft.put_bytes(self.bytes);
        draft.publish();
        Some(())
    }
}

impl<'a> LabelSet<PackedBytes<'a>> {
    /// The number that a sample's labels stand for, if they are a lane's.
    pub fn number_in(tag: u64) -> Option<u8> {
        (tag >= FIRST_LABEL_TAG).then_some(tag as u8)
    }

    pub(crate) fn decode(words: &'a [u64]) -> Option<Self> {
        let (&first, rest) = words.split_first()?;
        let (number, length) = unpack(first);
        Some(Self {
            number: number.try_into().ok()?,
            bytes: PackedBytes::split_from(rest, length, MAX_TEXT_BYTES)?.0,
        })
    }
}
