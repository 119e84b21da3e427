//! Objects on Ruby's heap: their types, strings and arrays.

use tickscope_reader::{Text, could_be_pointer, digest};

use super::vm::Vm;

const TYPE_MASK: u64 = 0x1f;
const T_CLASS: u64 = 0x02;
const T_MODULE: u64 = 0x03;
const T_STRING: u64 = 0x05;
const T_ARRAY: u64 = 0x07;
const T_IMEMO: u64 = 0x1a;
const T_MOVED: u64 = 0x1e;
/// Set in a string whose bytes are elsewhere, but in an array whose elements are not.
const EMBEDDING_FLAG: u64 = 1 << 13;

/// The kinds of the interpreter's internal objects, from `enum imemo_type`.
#[derive(Clone, Copy)]
pub enum Internal {
    Environment = 0,
    SpecialVariables = 2,
    MethodEntry = 6,
    Iseq = 7,
}

/// An object with its first five words, which every slot has.
#[derive(Clone, Copy)]
pub struct Object {
    pub address: u64,
    pub words: [u64; 5],
}

impl Object {
    /// Compaction moves objects before it updates the references to them, so this follows a forwarding address.
    #[inline]
    pub fn read(vm: &Vm<'_>, address: u64) -> Option<Self> {
        if !could_be_pointer(address) {
            return None;
        }
        let words @ [flags, _, destination, _, _] = vm.words(address)?;
        if flags & TYPE_MASK == T_MOVED {
            return Some(Self { address: destination, words: vm.words(destination)? });
        }
        Some(Self { address, words })
    }

    pub fn flags(&self) -> u64 {
        self.words[0]
    }

    pub fn is_class(&self) -> bool {
        self.flags() & TYPE_MASK == T_CLASS
    }

    pub fn is_class_or_module(&self) -> bool {
        matches!(self.flags() & TYPE_MASK, T_CLASS | T_MODULE)
    }

    pub fn is(&self, kind: Internal) -> bool {
        self.flags() & TYPE_MASK == T_IMEMO && (self.flags() >> 12) & 0xf == kind as u64
    }

    /// `None` if this is no string.
    pub fn string(&self, vm: &Vm<'_>) -> Option<Bytes> {
        let [flags, _, length, pointer, _] = self.words;
        if flags & TYPE_MASK != T_STRING {
            None
        } else if flags & EMBEDDING_FLAG != 0 {
            Some(Bytes { address: pointer, length })
        } else if vm.offsets.has_fixed_slots {
            Some(Bytes { address: self.address.checked_add(16)?, length: (flags >> 14) & 0x1f })
        } else {
            Some(Bytes { address: self.address.checked_add(24)?, length })
        }
    }

    /// `None` if this is no array, or too short.
    pub fn element(&self, vm: &Vm<'_>, index: u64) -> Option<u64> {
        let [flags, _, mut length, _, mut elements] = self.words;
        if flags & EMBEDDING_FLAG != 0 {
            length = (flags >> 15) & if vm.offsets.has_fixed_slots { 0x3 } else { 0x7f };
            elements = self.address.checked_add(16)?;
        }
        if flags & TYPE_MASK == T_ARRAY && index < length { vm.word(elements, index) } else { None }
    }
}

/// Where a string's bytes are.
#[derive(Clone, Copy)]
pub struct Bytes {
    pub address: u64,
    pub length: u64,
}

impl Bytes {
    pub fn of_string(vm: &Vm<'_>, string: u64) -> Option<Self> {
        Object::read(vm, string)?.string(vm)
    }

    pub fn push_to<const N: usize>(self, vm: &Vm<'_>, text: &mut Text<N>) -> Option<()> {
        text.push_from(vm.thread, self.address, self.length)
    }

    /// It compares 16 bytes at most.
    pub fn starts_with(self, vm: &Vm<'_>, prefix: &[u8]) -> Option<bool> {
        let mut start = Text::<16>::default();
        self.push_to(vm, &mut start)?;
        Some(start.as_bytes().starts_with(prefix))
    }

    pub fn equals(self, vm: &Vm<'_>, text: &[u8]) -> Option<bool> {
        Some(self.length == text.len() as u64 && self.starts_with(vm, text)?)
    }

    /// A digest of the length and the last bytes, which is where paths differ.
    pub fn digest(self, vm: &Vm<'_>) -> Option<u64> {
        let mut words = [[0; 8]; 32];
        let length = self.length.min(size_of_val(&words) as u64);
        let start = self.address.checked_add(self.length)?.checked_sub(length)?;
        let bytes = words.as_flattened_mut().get_mut(..length as usize)?;
        if vm.thread.read(start, bytes) < bytes.len() {
            return None;
        }
        let mut state = self.length;
        for &word in words.get(..length.div_ceil(8) as usize)? {
            state = digest(&[state, u64::from_le_bytes(word)]);
        }
        Some(state)
    }
}
