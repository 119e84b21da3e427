//! The child of a `vfork` or a raw `clone` may share our memory, so it must leave the agent's state alone.
//!
//! It notes what it has changed in one word of its parent thread's record instead. The upper half of that word is the
//! child's process id, so that no other process takes the note for its own.

use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::{Thread, sys};

#[derive(Clone, Copy)]
pub enum Change {
    /// The child has changed its signal mask, so its real mask is the one that it believes in.
    Mask = 1,
    /// The child has installed a seccomp filter that could punish a call of ours.
    HarmfulFilter = 2,
}

/// This process's note, or zero. It costs a system call only if there is a note. Another process's is cleared.
fn own_note() -> u64 {
    let Some(thread) = Thread::current() else { return 0 };
    let note = thread.child_note.load(Relaxed);
    if note != 0 && note >> 32 != u64::from(sys::pid()) {
        thread.child_note.store(0, Relaxed);
        return 0;
    }
    note
}

pub fn note(change: Change) {
    let note = own_note() | u64::from(sys::pid()) << 32 | change as u64;
    if let Some(thread) = Thread::current() {
        thread.child_note.store(note, Relaxed);
    }
}

pub fn has(change: Change) -> bool {
    own_note() & change as u64 != 0
}
