//! Finding the `PyThreadState` of the sampled thread.
//!
//! No symbol names the pthread key or the thread-local variable that holds it, also while the thread has released the
//! GIL. So they are searched for a pointer to a state that has this thread's id, and the place is noted.

use tickscope_reader::{Architecture, Fields, Target, Thread, could_be_pointer};

use super::layout::PythonLayout;

/// The notes: the last key or module that had the state, and where in that module's block.
const SOURCE: usize = 0;
const OFFSET: usize = 1;

/// `interp`, in every version's state.
pub const INTERPRETER: u64 = 16;

/// glibc's `PTHREAD_KEYS_MAX`.
const KEYS: u32 = 1024;
const MAX_MODULES: u64 = 256;
/// CPython has only a few thread-local variables, but a host that links it statically may have its own before them.
const MAX_BLOCK_BYTES: u64 = 512;

pub fn find(target: &mut Target<'_>, layout: &PythonLayout) -> Option<u64> {
    let thread = target.thread;
    let own = |state: Option<u64>| state.filter(|&state| is_own(thread, layout, state));
    if layout.minor >= 15 {
        let in_block = |module: u64, offset: u64| {
            own(thread.u64_at(thread.tls_block(module).filter(|&block| block != 0)?, offset))
        };
        if let Some(state) = in_block(target.notes[SOURCE], target.notes[OFFSET]) {
            return Some(state);
        }
        let modules = (1..MAX_MODULES).take_while(|&module| thread.tls_block(module).is_some());
        let modules = modules.filter(|&module| thread.tls_block(module) != Some(0));
        for module in [target.notes[SOURCE]].into_iter().chain(modules) {
            for offset in (0..MAX_BLOCK_BYTES).step_by(8) {
                if let Some(state) = in_block(module, offset) {
                    target.notes[SOURCE] = module;
                    target.notes[OFFSET] = offset;
                    return Some(state);
                }
            }
        }
        return None;
    }
    // Up to 3.11 the key keeps the thread's first state, even while the thread runs another interpreter.
    if layout.gil_holder != 0
        && let Some(state) = own(thread.u64_at(layout.gil_holder, 0))
    {
        return Some(state);
    }
    for key in [target.notes[SOURCE] as u32].into_iter().chain(0..KEYS) {
        if let Some(state) = own(thread.specific(key)) {
            target.notes[SOURCE] = key.into();
            return Some(state);
        }
    }
    None
}

fn is_own(thread: &dyn Thread, layout: &PythonLayout, state: u64) -> bool {
    /// On aarch64 a `pthread_t` points to a descriptor that lies just below the thread pointer.
    const MAX_DESCRIPTOR_BYTES: u64 = 4096;
    if !could_be_pointer(state) {
        return false;
    }
    let Some(id) = thread.u64_at(state, layout.state_thread) else { return false };
    let most_below = if thread.architecture() == Architecture::Aarch64 { MAX_DESCRIPTOR_BYTES } else { 0 };
    thread.thread_pointer().wrapping_sub(id) <= most_below && thread.pointer_at(state, INTERPRETER).is_some()
}
