//! Finding the isolate that a thread has entered, which V8 keeps in thread-local storage.

use tickscope_reader::{Fields, Thread};

use super::layout::V8Layout;

/// What the layout's `isolate_word` is.
#[derive(Clone, Copy)]
pub enum Access {
    /// The address of a key for `pthread_getspecific`.
    Key = 1,
    /// The variable's offset from the thread pointer.
    Offset = 2,
    /// The address of that offset.
    OffsetAt = 3,
    /// The address of the module's number, which the offset in the module's block follows.
    IndexAt = 4,
}

pub fn current(thread: &dyn Thread, layout: &V8Layout) -> Option<u64> {
    const KEY: u64 = Access::Key as u64;
    const OFFSET: u64 = Access::Offset as u64;
    const OFFSET_AT: u64 = Access::OffsetAt as u64;
    let word = layout.isolate_word;
    let variable = match layout.isolate_access {
        KEY => return thread.specific(thread.u32_at(word, 0)?),
        OFFSET => thread.thread_pointer().wrapping_add(word),
        OFFSET_AT => thread.thread_pointer().wrapping_add(thread.read_u64(word)?),
        _ => {
            let block = thread.tls_block(thread.read_u64(word)?).filter(|&block| block != 0)?;
            block.wrapping_add(thread.u64_at(word, 8)?)
        }
    };
    thread.pointer_at(variable, 0)
}
