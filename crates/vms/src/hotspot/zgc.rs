//! Where the object of one of ZGC's references is now (`zAddress.hpp`, `zBarrier.inline.hpp`, `zForwarding.inline.hpp`).
//!
//! A reference has a *colour*, which tells whether objects may have moved since it was last used. If so, a table has a
//! *forwarding* for each page that is being emptied. An object that is not listed there yet is still in its old place.

use tickscope_reader::{Fields, digest};

use super::jvm::Jvm;
use super::tables::Row;

/// A table is its length, and then the address of a pointer for each granule of the heap.
const TABLE_ENTRIES: u64 = 8;
const GRANULE_SHIFT: u32 = 21;
/// The fields of a forwarding, after the offset of its page. Its entries follow it.
const ALIGNMENT_SHIFT: u64 = 16;
const ENTRY_COUNT: u64 = 24;
const MAX_PROBES: u64 = 256;

/// The ids of the generations, and the bit of each in the number of a colour.
const YOUNG: u8 = 0;
const OLD: u8 = 1;
const MEMO_KIND: u64 = u64::from_le_bytes(*b"jvm zgen");

/// The colour is above the offset, and the heap is mapped once for each colour. From Java 21 to 23 these names begin
/// with X.
pub fn without_generations(jvm: &Jvm<'_>, java_heap: u64, reference: u64) -> Option<u64> {
    let row = |with_x, with_z| jvm.get(with_x).or(jvm.get(with_z));
    let globals = jvm.thread.pointer_at(row(Row::XGlobals, Row::ZGlobals)?, 0)?;
    let [good, stale] =
        [Row::ZGoodMask, Row::ZStaleMask].map(|mask| jvm.thread.read_u64(jvm.pointer(globals, mask)?));
    let (good, stale) = (good?, stale?);
    if reference & stale == 0 {
        return Some(reference);
    }
    // Before that, forwardings had other layouts.
    if jvm.release < 17 {
        return None;
    }
    let offset = reference & 1_u64.checked_shl((good | stale).trailing_zeros())?.wrapping_sub(1);
    let table = jvm.address(java_heap.checked_add(row(Row::XHeap, Row::ZHeap)?)?, Row::ZForwardingTable)?;
    let forwarding = forwarding_at(jvm, table, offset)?;
    Some(good | new_offset(jvm, forwarding, row(Row::XForwardingSize, Row::ZForwardingSize)?, offset)?)
}

/// The colour is one of four bits, and the address lies directly above that bit.
pub fn with_generations(jvm: &mut Jvm<'_>, java_heap: u64, reference: u64) -> Option<u64> {
    const COLOUR_SHIFT: u32 = 12;
    // Only a reference from one old object to another has both of these.
    const REMEMBERED: u64 = 0x30;
    if reference >> 16 == 0 {
        return Some(0);
    }
    let colour = |bits: u64| Some((bits >> COLOUR_SHIFT).trailing_zeros()).filter(|&colour| colour < 4);
    let good = jvm.thread.read_u64(jvm.pointer(jvm.pointer(0, Row::ZGlobals)?, Row::ZLoadGoodMask)?)?;
    let address = (reference >> COLOUR_SHIFT >> 1).checked_shr(colour(reference)?)?;
    let stale = colour(reference)? ^ colour(good)?;
    let [may_be_young, may_be_old] = [YOUNG, OLD].map(|generation| stale >> generation & 1 == 1);

    let base = 1_u64.checked_shl(address.checked_ilog2()?)?;
    let offset = address ^ base;
    let mut forwarding = 0;
    if may_be_young && !(may_be_old && reference & REMEMBERED == REMEMBERED) {
        let table = table_of(jvm, java_heap, YOUNG)?;
        forwarding = forwarding_at(jvm, table, offset)?;
    }
    if may_be_old && forwarding == 0 {
        let table = table_of(jvm, java_heap, OLD)?;
        forwarding = forwarding_at(jvm, table, offset)?;
    }
    Some(base | new_offset(jvm, forwarding, jvm.get(Row::ZForwardingSize)?, offset)?)
}

/// The JVM's tables leave out the generations, which are parts of the `ZHeap`. Each begins with its id, two pointers to
/// other parts, and its table of forwardings.
fn table_of(jvm: &mut Jvm<'_>, java_heap: u64, generation: u8) -> Option<u64> {
    const MAX_HEAP_BYTES: u64 = 1 << 16;
    let table = jvm.remembered(digest(&[MEMO_KIND, generation.into()]), |jvm| {
        let heap = jvm.address(java_heap, Row::ZHeap)?;
        let parts = [jvm.address(heap, Row::ZPageAllocator)?, jvm.address(heap, Row::ZPageTable)?].map(Some);
        let start = (heap..heap.checked_add(MAX_HEAP_BYTES)?).step_by(8).find(|&start| {
            jvm.thread.u8_at(start, 0) == Some(generation)
                && [8, 16].map(|offset| jvm.thread.u64_at(start, offset)) == parts
        });
        // The search is slow, so a failure is remembered too.
        Some(start.map_or(0, |start| start.wrapping_add(24)))
    })?;
    if table == 0 { None } else { Some(table) }
}

/// Zero if the page stays.
fn forwarding_at(jvm: &Jvm<'_>, table: u64, offset: u64) -> Option<u64> {
    jvm.thread.u64_at(jvm.thread.pointer_at(table, TABLE_ENTRIES)?, (offset >> GRANULE_SHIFT).wrapping_mul(8))
}

/// The entries are a hash table. From the lowest bit, each has a bit for being in use, the new offset in 45, and the
/// object's index in its old page.
fn new_offset(jvm: &Jvm<'_>, forwarding: u64, forwarding_bytes: u64, offset: u64) -> Option<u64> {
    if forwarding == 0 {
        return Some(offset);
    }
    let in_page = offset.checked_sub(jvm.thread.read_u64(forwarding)?)?;
    let index = in_page.checked_shr(jvm.thread.u32_at(forwarding, ALIGNMENT_SHIFT)?)?;
    let mask = jvm.thread.u64_at(forwarding, ENTRY_COUNT)?.wrapping_sub(1);
    let entries = forwarding.checked_add(forwarding_bytes)?;
    for probe in 0..MAX_PROBES {
        let slot = u64::from(hash(index as u32)).wrapping_add(probe) & mask;
        let entry = jvm.thread.u64_at(entries, slot.wrapping_mul(8))?;
        if entry & 1 == 0 {
            return Some(offset);
        }
        if entry >> 46 == index {
            return Some(entry << 18 >> 19);
        }
    }
    None
}

/// Thomas Wang's hash of 32 bits, which is the one that ZGC uses.
fn hash(mut key: u32) -> u32 {
    key = (!key).wrapping_add(key << 15);
    key = (key ^ key >> 12).wrapping_mul(5);
    key = (key ^ key >> 4).wrapping_mul(2057);
    key ^ key >> 16
}
