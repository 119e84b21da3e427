//! Finding a thread's `executor_globals`.
//!
//! In a thread-safe build they lie inside the thread's `tsrm_tls_entry`, which is its value for a pthread key. That key
//! is in a hidden variable, so it is found by trial: the right entry's table of resources points back into the entry.

use tickscope_reader::{Fields, Target, could_be_pointer};

use super::structures::PhpLayout;

/// glibc hands out the lowest free key, and PHP takes its own as it starts.
const MAX_KEYS: u32 = 128;

/// `None` for a thread that PHP does not know.
pub fn executor_globals(target: &mut Target<'_>, layout: &PhpLayout) -> Option<u64> {
    if layout.executor_globals != 0 {
        return Some(layout.executor_globals);
    }
    let thread = target.thread;
    let offset = thread.u64_at(layout.executor_globals_offset, 0)?;
    let resource = u64::from(thread.u32_at(layout.executor_globals_id, 0)?.checked_sub(1)?);
    let [last_key, ..] = target.notes;
    for key in core::iter::once(*last_key as u32).chain(0..MAX_KEYS) {
        if let Some(entry) = thread.specific(key)
            && could_be_pointer(entry)
            && let Some(storage) = thread.pointer_at(entry, 0)
            && let Some(globals) = thread.pointer_at(storage, resource.checked_mul(8)?)
            && globals == entry.wrapping_add(offset)
        {
            *last_key = key.into();
            return Some(globals);
        }
    }
    None
}
