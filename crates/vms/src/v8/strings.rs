//! Reading V8's strings. One has its characters in itself or outside the heap, or is made of other strings. A character is
//! a byte of Latin-1, or a UTF-16 unit.

use tickscope_reader::{Fields, Text};

use super::heap::{Heap, Object};

const FIRST_OTHER_TYPE: u64 = 128;

/// Characters that lie side by side in memory.
#[derive(Clone, Copy)]
pub struct Run {
    pub address: u64,
    pub length: u32,
    pub is_one_byte: bool,
}

#[derive(Clone, Copy)]
pub struct JsString {
    object: Object,
    pub length: u32,
}

impl JsString {
    pub fn new(heap: &Heap<'_>, object: Object) -> Option<Self> {
        const LENGTH: u64 = 12;
        if object.instance_type >= FIRST_OTHER_TYPE {
            return None;
        }
        Some(Self { object, length: heap.thread.u32_at(object.address, LENGTH)? })
    }

    /// The string that a field points to, unless it is empty.
    pub fn in_field(heap: &Heap<'_>, base: u64, offset: u64) -> Option<Self> {
        Self::new(heap, heap.field(base, offset)?).filter(|string| string.length > 0)
    }

    pub fn address(self) -> u64 {
        self.object.address
    }

    /// The run that begins at the character with this index.
    pub fn run_from(self, heap: &Heap<'_>, mut index: u32) -> Option<Run> {
        const SEQUENTIAL: u64 = 0;
        const CONCATENATED: u64 = 1;
        const EXTERNAL: u64 = 2;
        const SLICED: u64 = 3;
        const THIN: u64 = 5;
        const ONE_BYTE: u64 = 8;
        const UNCACHED: u64 = 16;
        const MAX_DEPTH: usize = 64;

        let mut string = self;
        let mut length = u32::MAX;
        for _ in 0..MAX_DEPTH {
            length = length.min(string.length.checked_sub(index).filter(|&left| left > 0)?);
            let Object { address, instance_type } = string.object;
            let run = |characters: u64| {
                let is_one_byte = instance_type & ONE_BYTE != 0;
                let address = characters.wrapping_add(u64::from(index) << u32::from(!is_one_byte));
                Some(Run { address, length, is_one_byte })
            };
            let part = |offset| Self::new(heap, heap.field(address, offset)?);
            match instance_type & 7 {
                SEQUENTIAL => return run(address.wrapping_add(16)),
                EXTERNAL if instance_type & UNCACHED == 0 => return run(heap.thread.u64_at(address, 24)?),
                // The string has no room for the address of its characters, so its resource holds that.
                EXTERNAL => return run(heap.thread.u64_at(heap.thread.pointer_at(address, 16)?, 8)?),
                CONCATENATED => {
                    string = part(16)?;
                    if let Some(rest) = index.checked_sub(string.length) {
                        (string, index) = (part(24)?, rest);
                    }
                }
                SLICED => {
                    string = part(16)?;
                    index = index.checked_add(heap.integer_field(address, 24)?.try_into().ok()?)?;
                }
                THIN => string = part(16)?,
                _ => return None,
            }
        }
        None
    }

    /// Appends the string as UTF-8, or as much of it as fits.
    pub fn push_to<const N: usize>(self, heap: &Heap<'_>, text: &mut Text<N>) -> Option<()> {
        let length = self.length.min(N as u32);
        let mut index = 0;
        let mut run = Run { address: 0, length: 0, is_one_byte: true };
        let units = core::iter::from_fn(|| {
            if index == length {
                return None;
            }
            if run.length == 0 {
                run = self.run_from(heap, index)?;
            }
            let (unit, width) = if run.is_one_byte {
                (heap.thread.u8_at(run.address, 0)?.into(), 1)
            } else {
                (heap.thread.u16_at(run.address, 0)?, 2)
            };
            run.address = run.address.wrapping_add(width);
            run.length = run.length.wrapping_sub(1);
            index = index.wrapping_add(1);
            Some(unit)
        });
        for character in char::decode_utf16(units) {
            let character = character.unwrap_or(char::REPLACEMENT_CHARACTER);
            if text.as_bytes().len().saturating_add(character.len_utf8()) > N {
                return Some(());
            }
            text.push(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
        if index == length { Some(()) } else { None }
    }
}
