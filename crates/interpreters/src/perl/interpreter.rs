//! Finding the interpreter that a thread runs.
//!
//! The pthread key mostly has it. But the key points to another interpreter while `threads` clones or destroys one, and
//! while `threads::shared` reaches a shared variable. The key itself is out of reach if a program that embeds Perl has
//! its own copy of `PL_thr_key`, by a copy relocation. So the interpreter is checked against the native stack, and is
//! looked for there if it fails.

use tickscope_reader::{Fields, NativeStack, Notes, could_be_pointer};

use super::entries::{Role, outermost, runs_perl};
use super::values::Heap;

/// A JMPENV further than this from the last known frame is on another thread's stack.
const MAX_UNSEEN_BYTES: u64 = 1 << 20;

pub struct Interpreter {
    /// It is zero in a build without threads, whose layout has addresses.
    pub address: u64,
    pub top_env: u64,
    /// Its outermost JMPENV on the native stack, or zero.
    outermost_env: u64,
    /// The native walk ended before the frame of one of its JMPENVs.
    pub is_partly_seen: bool,
}

/// It is `None` if the thread is not in Perl, or if its interpreter cannot be found.
pub fn find(heap: &Heap<'_>, native: NativeStack<'_>, notes: &mut Notes) -> Option<Interpreter> {
    let layout = &heap.layout;
    let current = if layout.has_threads() {
        heap.memory.u32_at(layout.thread_key, 0).and_then(|key| heap.memory.specific(key))
    } else {
        Some(0)
    };
    let current = current.and_then(|address| check(heap, native, address));

    // Each of these functions calls `setjmp`, and so keeps the interpreter's address in its frame.
    let Some(holder) = outermost(layout, native, &[Role::Run, Role::Parse, Role::Call, Role::Eval]) else {
        return current.filter(|current| current.is_partly_seen || runs_perl(layout, native));
    };
    let holder_sp = native.0.get(holder)?.sp;
    if !layout.has_threads() || current.as_ref().is_some_and(|current| current.outermost_env >= holder_sp) {
        return current;
    }
    search(heap, native, holder, notes).or(current)
}

/// Whether there is an interpreter at an address, and no other thread is running it. Its chain of JMPENVs has to lead up
/// this thread's stack, and end in the interpreter itself.
fn check(heap: &Heap<'_>, native: NativeStack<'_>, address: u64) -> Option<Interpreter> {
    const MAX_ENVS: usize = 1024;
    let (leaf, root) = (native.0.first()?.sp, native.0.last()?.sp);
    let start_env = address.checked_add(heap.layout.start_env)?;
    let top_env = heap.memory.pointer_at(address, heap.layout.top_env)?;
    let mut interpreter = Interpreter { address, top_env, outermost_env: 0, is_partly_seen: false };
    let mut env = top_env;
    for _ in 0..MAX_ENVS {
        if env == start_env {
            return Some(interpreter);
        }
        if env < leaf || env <= interpreter.outermost_env || env > root.saturating_add(MAX_UNSEEN_BYTES) {
            return None;
        }
        interpreter.outermost_env = env;
        if env >= root {
            // What lies further out can be very long, and no frame there is placed.
            interpreter.is_partly_seen = true;
            return Some(interpreter);
        }
        env = heap.memory.pointer_at(env, 0)?;
    }
    None
}

/// Looks for an interpreter among the words of a native frame. The one that was found last is tried first.
fn search(heap: &Heap<'_>, native: NativeStack<'_>, index: usize, notes: &mut Notes) -> Option<Interpreter> {
    const MAX_WORDS: usize = 128;
    let extent = native.extent(index)?;
    let stack = native.0.first()?.sp..native.0.last()?.sp.saturating_add(MAX_UNSEEN_BYTES);
    let words = extent.clone().step_by(8).take(MAX_WORDS).filter_map(|address| heap.memory.read_u64(address));
    let pointers = words.filter(|&word| could_be_pointer(word) && !stack.contains(&word));
    let [last_found, ..] = notes;
    let noted = pointers.clone().find(|word| word == last_found);

    // The frame can also hold stale pointers to other interpreters. One with a JMPENV here or further out is preferred.
    let mut found = None;
    for address in noted.into_iter().chain(pointers) {
        // A stray pointer passes the check if the chain is followed only part of the way.
        let Some(candidate) = check(heap, native, address).filter(|candidate| !candidate.is_partly_seen)
        else {
            continue;
        };
        if candidate.outermost_env >= extent.start {
            found = Some(candidate);
            break;
        }
        let is_noted = noted == Some(address);
        found = found.or(Some(candidate));
        if is_noted {
            break;
        }
    }
    *last_found = found.as_ref()?.address;
    found
}
