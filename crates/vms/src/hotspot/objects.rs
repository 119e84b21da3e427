//! Following references between Java objects, which the collector may be moving (`compressedOops.hpp`, `markWord.hpp`).
//!
//! Most collectors move objects only in a pause, which waits for every thread that runs Java code. ZGC and Shenandoah move
//! them at any time, and leave old references to be forwarded when they are next used.

use tickscope_reader::Fields;

use super::classes::Field;
use super::jvm::{Jvm, Known};
use super::tables::Row;
use super::{flags, zgc};

/// The options that shape objects. Each is the bit of its place in the list.
const OPTIONS: [&[u8]; 6] = [
    b"UseCompressedOops",
    b"UseCompressedClassPointers",
    b"UseCompactObjectHeaders",
    b"UseShenandoahGC",
    b"UseZGC",
    b"ZGenerational",
];
const COMPRESSED_REFERENCES: u64 = 1;
const COMPRESSED_CLASSES: u64 = 2;
const COMPACT_HEADERS: u64 = 4;
const SHENANDOAH: u64 = 8;
const ZGC: u64 = 16;
const Z_GENERATIONAL: u64 = 32;

/// `_thread_in_Java`.
const RUNS_JAVA: u32 = 8;

/// The heap, as one thread sees it during one sample.
pub struct Objects {
    thread: u64,
    options: u64,
    heap: u64,
    collections: u32,
}

impl Objects {
    /// `None` during a pause of the collector.
    pub fn new(jvm: &mut Jvm<'_>, thread: u64) -> Option<Self> {
        let heap = jvm.pointer(0, Row::JavaHeap)?;
        let collections = jvm.u32(heap, Row::Collections)?;
        if jvm.u8(heap, Row::IsCollecting)? != 0 {
            return None;
        }
        if jvm.known(Known::ObjectOptions) == 0 {
            let flags = flags::find(jvm.thread, |row| jvm.get(row), OPTIONS)?;
            let are_on = flags.map(|flag| flag.is_some_and(|flag| flag.is_on));
            // The bit above the options' own keeps the word from being zero.
            let options = are_on.iter().rev().fold(1, |bits, &is_on| bits << 1 | u64::from(is_on));
            jvm.learn(Known::ObjectOptions, options);
        }
        let options = jvm.known(Known::ObjectOptions);
        Some(Self { thread, options, heap, collections })
    }

    fn has(&self, option: u64) -> bool {
        self.options & option != 0
    }

    pub fn may_move_at_any_time(&self) -> bool {
        self.has(ZGC | SHENANDOAH)
    }

    /// Whether a pause has begun since [`Self::new`], so that whatever was read meanwhile may be garbage.
    pub fn has_paused(&self, jvm: &Jvm<'_>) -> Option<bool> {
        if jvm.u32(self.thread, Row::ThreadState)? == RUNS_JAVA {
            return Some(false);
        }
        let is_collecting = jvm.thread.read_anew(jvm.address(self.heap, Row::IsCollecting)?)? as u8;
        let collections = jvm.thread.read_anew(jvm.address(self.heap, Row::Collections)?)?;
        Some(is_collecting != 0 || collections != self.collections)
    }

    /// The thread's `java.lang.Thread`. That of a carrier is its own, whichever virtual thread it runs.
    pub fn thread_object(&self, jvm: &mut Jvm<'_>) -> Option<u64> {
        // Since Java 16 it is behind a handle. Neither is ever compressed.
        let mut reference = jvm.u64(self.thread, Row::ThreadObject)?;
        if jvm.release >= 16 {
            reference = jvm.thread.read_u64(reference)?;
        }
        let object = self.forwarded(jvm, reference)?;
        let back = Field::ThreadInJvm.of(jvm, object)?;
        (jvm.thread.read_u64(back)? == self.thread).then_some(object)
    }

    /// The object that a field refers to, or zero.
    pub fn get(&self, jvm: &mut Jvm<'_>, object: u64, field: Field) -> Option<u64> {
        let slot = field.of(jvm, object)?;
        self.reference_at(jvm, slot)
    }

    /// Like [`Self::get`], for a class whose only field is a reference.
    pub fn first_reference(&self, jvm: &mut Jvm<'_>, object: u64) -> Option<u64> {
        let offset = if self.has(COMPACT_HEADERS) {
            8
        } else if self.has(COMPRESSED_CLASSES) && self.has(COMPRESSED_REFERENCES) {
            12
        } else {
            16
        };
        self.reference_at(jvm, object.checked_add(offset)?)
    }

    fn reference_at(&self, jvm: &mut Jvm<'_>, slot: u64) -> Option<u64> {
        let reference = if self.has(COMPRESSED_REFERENCES) {
            match u64::from(jvm.thread.u32_at(slot, 0)?) {
                0 => 0,
                narrow => jvm
                    .u64(0, Row::ReferenceBase)?
                    .checked_add(narrow.checked_shl(jvm.u32(0, Row::ReferenceShift)?)?)?,
            }
        } else {
            jvm.thread.read_u64(slot)?
        };
        self.forwarded(jvm, reference)
    }

    fn forwarded(&self, jvm: &mut Jvm<'_>, reference: u64) -> Option<u64> {
        const IS_FORWARDED: u64 = 3;
        if reference == 0 {
            Some(0)
        } else if self.has(ZGC) && (self.has(Z_GENERATIONAL) || jvm.release >= 24) {
            zgc::with_generations(jvm, self.heap, reference)
        } else if self.has(ZGC) {
            zgc::without_generations(jvm, self.heap, reference)
        } else if self.has(SHENANDOAH) {
            let mark = jvm.thread.read_u64(reference)?;
            Some(if mark & IS_FORWARDED == IS_FORWARDED { mark & !IS_FORWARDED } else { reference })
        } else {
            Some(reference)
        }
    }

    /// The address and number of the elements of an array of bytes or characters.
    pub fn elements(&self, jvm: &Jvm<'_>, array: u64) -> Option<(u64, u32)> {
        let (length, start) = if self.has(COMPACT_HEADERS) {
            (8, 12)
        } else if self.has(COMPRESSED_CLASSES) {
            (12, 16)
        } else {
            (16, if jvm.release >= 23 { 20 } else { 24 })
        };
        Some((array.checked_add(start)?, jvm.thread.u32_at(array, length)?))
    }
}
