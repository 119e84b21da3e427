//! The labels that `runtime/pprof` has given the running goroutine.
//!
//! `g.labels` points to a map to Go 1.23, and then to a slice of pairs. A set is never changed once a goroutine has it. But
//! the collector soon gives its memory to another, so it is read anew at each sample.

use tickscope_reader::{Fields, Labels, Target, Thread};

use super::detect::GoLayout;
use super::machine::Machine;

/// A string is a pointer and a length.
const STRING_BYTES: u64 = 16;
/// The most labels, or buckets, that are looked at.
const MAX_COUNT: u64 = 64;

pub(super) fn read(target: &Target<'_>, labels: &mut Labels) -> Option<()> {
    let thread = target.thread;
    let goroutine = thread.suspended_task().or_else(|| Machine::of(target)?.goroutine())?;
    let set = thread.pointer_at(goroutine, target.layout::<GoLayout>().labels)?;
    let contents = thread.pointer_at(set, 0)?;
    if !target.version.is_at_least(1, 24) {
        return read_map(thread, contents, labels);
    }
    for index in 0..thread.u64_at(set, 8)?.min(MAX_COUNT) {
        let key = contents.wrapping_add(index.wrapping_mul(2 * STRING_BYTES));
        push(thread, key, key.wrapping_add(STRING_BYTES), labels)?;
    }
    Some(())
}

fn push(thread: &dyn Thread, key: u64, value: u64, labels: &mut Labels) -> Option<()> {
    let text = |string| Some((thread.read_u64(string)?, thread.u64_at(string, 8)?));
    labels.push_from(thread, text(key)?, text(value)?)
}

/// A map that has grown moves its entries a few at a time, so some can still be in its old buckets.
fn read_map(thread: &dyn Thread, map: u64, labels: &mut Labels) -> Option<()> {
    // The fields of `hmap`, and its flag for growth that only tidies up.
    const FLAGS: u64 = 8;
    const LOG_OF_BUCKETS: u64 = 9;
    const BUCKETS: u64 = 16;
    const OLD_BUCKETS: u64 = 24;
    const SAME_SIZE: u8 = 8;
    // A bucket has eight bytes of hashes, as many keys, as many values, and a pointer to its overflow.
    const KEYS: u64 = 8;
    const VALUES_AFTER_KEYS: u64 = 8 * STRING_BYTES;
    const OVERFLOW: u64 = KEYS + 2 * VALUES_AFTER_KEYS;
    /// A lower byte marks a slot that is empty, or whose entry has moved.
    const MIN_HASH: u8 = 5;

    let count = 1_u64.checked_shl(thread.u8_at(map, LOG_OF_BUCKETS)?.into())?;
    let old_count = if thread.u8_at(map, FLAGS)? & SAME_SIZE == 0 { count / 2 } else { count };
    let mut budget = 0..MAX_COUNT;
    for (field, count) in [(BUCKETS, count), (OLD_BUCKETS, old_count)] {
        let Some(buckets) = thread.pointer_at(map, field) else { continue };
        for index in 0..count.min(MAX_COUNT) {
            let mut next = Some(buckets.wrapping_add(index.wrapping_mul(OVERFLOW + 8)));
            while let Some(bucket) = next
                && budget.next().is_some()
            {
                for (slot, hash) in (0_u64..8).zip(thread.bytes_at::<8>(bucket, 0)?) {
                    if hash >= MIN_HASH {
                        let key = bucket.wrapping_add(KEYS).wrapping_add(slot.wrapping_mul(STRING_BYTES));
                        push(thread, key, key.wrapping_add(VALUES_AFTER_KEYS), labels)?;
                    }
                }
                next = thread.pointer_at(bucket, OVERFLOW);
            }
        }
    }
    Some(())
}
