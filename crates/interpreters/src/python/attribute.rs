//! Reading an attribute of an instance of an ordinary class, and the entries of a `dict`.
//!
//! The instances of a class share one table of keys, and each has only an array of values, until something needs its
//! `__dict__`. Every version from 3.11 to 3.13 moved that array. See `pycore_dict.h` and `pycore_object.h`.

use tickscope_reader::{Fields, Thread};

use super::layout::PythonLayout;
use super::string;

// Offsets after an object's header.
const TYPE_BASIC_SIZE: u64 = 16;
const TYPE_DICT_OFFSET: u64 = 272;
const DICT_KEYS: u64 = 16;
const DICT_VALUES: u64 = 24;

/// The attributes that we look for are set early, by the constructor of a base class.
const MAX_ENTRIES: u64 = 64;
const MAX_DICT_ENTRIES: u64 = 16_384;

/// A table of keys, and the array of values unless they are in that table.
struct Attributes {
    keys: u64,
    values: Option<u64>,
}

pub fn find(thread: &dyn Thread, layout: &PythonLayout, object: u64, name: &[u8]) -> Option<u64> {
    value_named(thread, layout, attributes(thread, layout, object)?, name, MAX_ENTRIES)
}

/// The value of a key that is a string.
pub fn in_dict(thread: &dyn Thread, layout: &PythonLayout, dict: u64, name: &[u8]) -> Option<u64> {
    value_named(thread, layout, of_dict(thread, layout, dict)?, name, MAX_DICT_ENTRIES)
}

/// The keys and values of a `dict` that is no instance's, oldest first. Those that were deleted are zeros.
pub fn items(
    thread: &dyn Thread,
    layout: &PythonLayout,
    dict: u64,
) -> Option<impl ExactSizeIterator<Item = [u64; 2]>> {
    let Entries { first_key, stride, count } = entries(thread, layout, of_dict(thread, layout, dict)?.keys)?;
    Some((0..count.min(MAX_DICT_ENTRIES) as usize).map(move |index| {
        let entry = first_key.wrapping_add((index as u64).wrapping_mul(stride));
        [0, 8].map(|offset| thread.pointer_at(entry, offset).unwrap_or(0))
    }))
}

fn value_named(
    thread: &dyn Thread,
    layout: &PythonLayout,
    Attributes { keys, values }: Attributes,
    name: &[u8],
    most: u64,
) -> Option<u64> {
    let Entries { first_key, stride, count } = entries(thread, layout, keys)?;
    for index in 0..count.min(most) {
        let entry = first_key.checked_add(index.wrapping_mul(stride))?;
        if !thread.pointer_at(entry, 0).is_some_and(|key| string::equals(thread, layout, key, name)) {
            continue;
        }
        // From 3.13 the array begins with a word of counts.
        let slot = index.wrapping_add((layout.minor >= 13).into());
        return match values {
            Some(values) => thread.pointer_at(values, slot.wrapping_mul(8)),
            None => thread.pointer_at(entry, 8),
        };
    }
    None
}

fn of_dict(thread: &dyn Thread, layout: &PythonLayout, dict: u64) -> Option<Attributes> {
    let fields = dict.checked_add(layout.object_header)?;
    Some(Attributes {
        keys: thread.pointer_at(fields, DICT_KEYS)?,
        values: thread.pointer_at(fields, DICT_VALUES),
    })
}

fn attributes(thread: &dyn Thread, layout: &PythonLayout, object: u64) -> Option<Attributes> {
    let class = thread.pointer_at(object, layout.object_header.wrapping_sub(8))?;
    let class_fields = class.checked_add(layout.object_header)?;
    let before_object = |bytes: u64| thread.u64_at(object.checked_sub(bytes)?, 0);
    // From 3.11 only a class that derives from one in C has its `dict` at an offset.
    let dict_offset = thread.u64_at(class_fields, TYPE_DICT_OFFSET);
    if layout.minor <= 10 || dict_offset.is_some_and(|offset| offset as i64 > 0) {
        return of_dict(thread, layout, thread.pointer_at(object, dict_offset?)?);
    }
    let dict = before_object(if layout.is_free_threaded != 0 { 8 } else { 24 })?;
    let values = match (layout.minor, dict) {
        (11, 0) => before_object(32)?,
        (12, tagged) if tagged & 1 == 1 => tagged.checked_add(1)?,
        (13.., 0) => object.checked_add(thread.u64_at(class_fields, TYPE_BASIC_SIZE)?)?,
        _ => return of_dict(thread, layout, dict),
    };
    Some(Attributes { keys: thread.pointer_at(class, layout.type_shared_keys)?, values: Some(values) })
}

/// The entries of a table of keys, in the order of their insertion. In each, the value follows the key.
struct Entries {
    first_key: u64,
    stride: u64,
    count: u64,
}

/// The entries come after a hash table of indexes. They begin with a hash, unless from 3.11 all keys are strings.
fn entries(thread: &dyn Thread, layout: &PythonLayout, keys: u64) -> Option<Entries> {
    const GENERAL_KEYS: u8 = 0;
    let (indexes, index_bytes, count, has_hashes);
    if layout.minor <= 10 {
        let size = thread.u64_at(keys, 8)?;
        indexes = 40;
        index_bytes = size.checked_mul(if size <= 0xff { 1 } else { 2 })?;
        count = thread.u64_at(keys, 32)?;
        has_hashes = true;
    } else {
        indexes = 32;
        index_bytes = 1_u64.checked_shl(thread.u8_at(keys, 9)?.into())?;
        count = thread.u64_at(keys, 24)?;
        has_hashes = thread.u8_at(keys, 10)? == GENERAL_KEYS;
    }
    let (hash_bytes, stride) = if has_hashes { (8, 24) } else { (0, 16) };
    let first_key = keys.checked_add(indexes)?.checked_add(index_bytes)?.checked_add(hash_bytes)?;
    Some(Entries { first_key, stride, count })
}
