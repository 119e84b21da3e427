//! What the child of a `vfork` or a raw `clone` has done. It may share our memory, so its note has its id on it.

use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::{Thread, sys};

#[derive(Clone, Copy)]
pub enum Deed {
    /// Its real mask is what it believes.
    ChangedMask = 1,
    InstalledHarmfulFilter = 2,
}

/// Only a note costs a system call.
fn deeds() -> u64 {
    let Some(place) = Thread::current().map(|thread| &thread.child_note) else { return 0 };
    match place.load(Relaxed) {
        0 => 0,
        note if note >> 32 == u64::from(sys::pid()) => note,
        _ => (place.store(0, Relaxed), 0).1,
    }
}

pub fn note(deed: Deed) {
    let note = deeds() | u64::from(sys::pid()) << 32 | deed as u64;
    Thread::current().iter().for_each(|thread| thread.child_note.store(note, Relaxed));
}

pub fn has(deed: Deed) -> bool {
    deeds() & deed as u64 != 0
}
