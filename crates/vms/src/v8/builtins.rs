//! Where the builtins are: in the module, and in the second mapping that an isolate makes near its own code, so that short
//! calls reach them.

use core::ops::Range;

use tickscope_reader::{Fields, Target};

use super::heap::Heap;
use super::isolate;
use super::layout::V8Layout;

// Places in `Target::tables`.
const START: usize = 0;
const END: usize = 1;
const DATA: usize = 2;
/// The offset of `Isolate::embedded_blob_code_`.
const ISOLATE_FIELD: usize = 3;
/// For how many more frames the search for that field is put off, since it failed.
const WAIT: usize = 4;

/// The builtins' addresses in the module. V8 notes them when it makes its first isolate.
#[inline]
pub fn in_module(target: &mut Target<'_>) -> Range<u64> {
    if target.tables[END] == 0 {
        find_in_module(target);
    }
    target.tables[START]..target.tables[END]
}

#[cold]
fn find_in_module(target: &mut Target<'_>) -> Option<()> {
    let layout: V8Layout = target.layout();
    let blob = |address, size| {
        let start = target.thread.read_u64(address).filter(|&start| start != 0)?;
        let size = target.thread.u32_at(size, 0).filter(|&size| size != 0)?;
        Some(start..start.checked_add(size.into())?)
    };
    let first = blob(layout.first_blob, layout.first_blob_size)?;
    let second = blob(layout.second_blob, layout.second_blob_size)?;
    // The data can be in the same segment as the code, but is a fraction of its size.
    let size = |blob: &Range<u64>| blob.end.wrapping_sub(blob.start);
    let (code, data) = if size(&first) > size(&second) { (first, second) } else { (second, first) };
    target.tables[START] = code.start;
    target.tables[END] = code.end;
    target.tables[DATA] = data.start;
    Some(())
}

/// The address in the module that has the same code as `pc`, if that is in this thread's second mapping.
pub fn original(target: &mut Target<'_>, heap: &Heap<'_>, pc: u64) -> Option<u64> {
    let builtins = in_module(target);
    let size = builtins.end.wrapping_sub(builtins.start);
    let isolate = isolate::current(heap.thread, &heap.layout)?;
    if target.tables[ISOLATE_FIELD] == 0 {
        const FRAMES_BETWEEN_SEARCHES: u64 = 1000;
        let wait = target.tables[WAIT];
        target.tables[WAIT] = wait.checked_sub(1).unwrap_or(FRAMES_BETWEEN_SEARCHES);
        if wait > 0 {
            return None;
        }
        target.tables[ISOLATE_FIELD] = find_field(heap, isolate, size, target.tables[DATA])?;
    }
    let offset = pc.wrapping_sub(heap.thread.u64_at(isolate, target.tables[ISOLATE_FIELD])?);
    if offset < size { Some(builtins.start.wrapping_add(offset)) } else { None }
}

/// The isolate's field for the code is followed by the code's size, and then by the address of the data.
#[cold]
fn find_field(heap: &Heap<'_>, isolate: u64, size: u64, data: u64) -> Option<u64> {
    let is_field = |&field: &u64| {
        let address = isolate.wrapping_add(field);
        heap.thread.u64_at(address, 16) == Some(data) && heap.thread.u32_at(address, 8) == Some(size as u32)
    };
    let usual = heap.known.usual_blob_field;
    let either_way = |distance: u64| [usual.wrapping_sub(distance), usual.wrapping_add(distance)];
    (0..usual).step_by(8).flat_map(either_way).find(is_field)
}
