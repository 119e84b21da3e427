//! Reading objects on V8's heap, also while the collector moves them.
//!
//! A *tagged* word is either a small integer in its upper half, or an object's address with the lowest bit set. An object
//! begins with a pointer to its map, which has its type. When the collector has copied an object, it puts the copy's address
//! there instead, untagged. The old place is not reused until every pointer to it has been updated.

use tickscope_reader::{Fields, Target, Thread, could_be_pointer};

use super::bytes::Bytes;
use super::layout::V8Layout;
use super::versions::{KNOWN, Known};

/// Where the length of any array is, and where its elements begin.
const ARRAY_LENGTH: u64 = 8;
pub const ARRAY_DATA: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Object {
    /// It has no tag.
    pub address: u64,
    pub instance_type: u64,
}

pub struct Heap<'a> {
    pub thread: &'a dyn Thread,
    pub layout: V8Layout,
    pub known: &'static Known,
}

#[inline]
pub fn is_object(tagged: u64) -> bool {
    tagged & 1 == 1
}

#[inline]
pub fn small_integer(tagged: u64) -> Option<i32> {
    if tagged as u32 == 0 { Some((tagged >> 32) as i32) } else { None }
}

impl<'a> Heap<'a> {
    #[inline]
    pub fn of(target: &Target<'a>) -> Self {
        let layout: V8Layout = target.layout();
        let known = KNOWN.get(layout.version as usize).unwrap_or(&KNOWN[0]);
        Self { thread: target.thread, layout, known }
    }

    /// The object that a tagged word points to, strongly or weakly.
    #[inline]
    pub fn object(&self, tagged: u64) -> Option<Object> {
        if is_object(tagged) { self.object_at(tagged & !3) } else { None }
    }

    /// The object that is at this address, or was until the collection that is under way.
    pub fn object_at(&self, mut address: u64) -> Option<Object> {
        if !could_be_pointer(address) {
            return None;
        }
        let mut map = self.thread.read_u64(address)?;
        if could_be_pointer(map) {
            address = map;
            map = self.thread.read_u64(address)?;
        }
        Some(Object { address, instance_type: self.type_in_map(map)? })
    }

    /// A map that has been copied still has its type at the old place.
    #[inline]
    pub fn type_in_map(&self, tagged: u64) -> Option<u64> {
        const INSTANCE_TYPE: u64 = 12;
        let map = tagged.wrapping_sub(1);
        if could_be_pointer(map) { self.thread.u16_at(map, INSTANCE_TYPE).map(u64::from) } else { None }
    }

    /// The object that a field points to.
    #[inline]
    pub fn field(&self, base: u64, offset: u64) -> Option<Object> {
        self.object(self.thread.u64_at(base, offset)?)
    }

    /// The address of the object that a field points to, if it has this type.
    #[inline]
    pub fn typed_field(&self, base: u64, offset: u64, instance_type: u64) -> Option<u64> {
        let object = self.field(base, offset)?;
        if object.instance_type == instance_type { Some(object.address) } else { None }
    }

    #[inline]
    pub fn integer_field(&self, base: u64, offset: u64) -> Option<i32> {
        small_integer(self.thread.u64_at(base, offset)?)
    }

    /// The number of bytes or words in an array. It is `None` for `undefined` and its like.
    pub fn length(&self, array: Object) -> Option<u64> {
        const ODDBALL_TYPE: u64 = 131;
        if array.instance_type <= ODDBALL_TYPE {
            return None;
        }
        self.integer_field(array.address, ARRAY_LENGTH)?.try_into().ok()
    }

    /// The tagged word at an index that is known to be in the array.
    #[inline]
    pub fn element(&self, array: Object, index: u64) -> Option<u64> {
        self.thread.u64_at(array.address, index.wrapping_mul(8).wrapping_add(ARRAY_DATA))
    }

    /// The contents of an array of bytes.
    pub fn bytes(&self, array: Object) -> Option<Bytes<'a>> {
        Some(Bytes::of_table(self.thread, array.address.wrapping_add(ARRAY_DATA), self.length(array)?))
    }
}
