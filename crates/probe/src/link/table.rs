//! The table of functions through which one copy of the probe calls another, and the table that this copy has chosen.

use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::heap::store::Store;

/// The two copies can be of different releases, so fields are only ever added.
#[repr(C)]
pub struct Table {
    pub size: usize,
    /// The distance from the thread pointer to the thread's `Context`.
    pub context_offset: extern "C" fn() -> usize,
    /// Ids of what lasts for good fit in 31 bits. Others are above 32 bits, and never come round again.
    pub next_id: extern "C" fn(lasts: bool) -> u64,
    pub mark_frameless: extern "C" fn(start: u64, end: u64, frameless: bool),
    pub is_frameless: extern "C" fn(pc: u64) -> bool,
    /// Hands a notice to a collector in another process.
    pub publish: unsafe extern "C" fn(bytes: *const u8, length: usize),
    /// Returns false if the thread is not yet known to the probe.
    pub switch_isolate: extern "C" fn(isolate: u64, entered: bool) -> bool,
    pub heap: &'static Store,
    /// A pool has an object at this address. An older agent's table ends before this field.
    pub(crate) withdraw_chunk: extern "C" fn(address: u64),
    /// A layout is the word of a `FrameLayout`, or zero for none. An older agent's table ends before this field.
    pub set_frame_layout: extern "C" fn(start: u64, end: u64, layout: u64),
    pub(crate) frame_layout: extern "C" fn(address: u64) -> u64,
    /// Records a span, an instant or a counter's value. Returns false if the thread is not yet known to the probe.
    pub mark: extern "C" fn(name: u32, kind: u8, time_ns: u64, value: i64) -> bool,
}

impl Table {
    /// An older copy's table ends before `set_frame_layout`.
    pub(crate) fn has_every_field(&self) -> bool {
        self.size > core::mem::offset_of!(Self, mark)
    }
}

/// What the other copy relies on. A table may grow, and the rest may not change.
#[cfg(target_pointer_width = "64")]
const _: () = {
    use core::mem::offset_of;

    use crate::context::{Context, InterpreterFrame, Walker};
    assert!(offset_of!(Table, switch_isolate) == 48 && offset_of!(Table, heap) == 56);
    assert!(size_of::<Context>() == 96);
    assert!(offset_of!(Context, shadow) == 32 && offset_of!(Context, simulator) == 48);
    assert!(size_of::<Walker>() == 24 && size_of::<InterpreterFrame>() == 16);
};

static CHOSEN: AtomicPtr<Table> = AtomicPtr::new(core::ptr::null_mut());

/// Chooses `table` unless there has been a choice, and returns the one that stands.
pub(super) fn choose_once(table: &'static Table) -> &'static Table {
    let _ = CHOSEN.compare_exchange(
        core::ptr::null_mut(),
        core::ptr::from_ref(table).cast_mut(),
        Release,
        Relaxed,
    );
    chosen().unwrap_or(table)
}

/// The table in use. There is always one once the probe has been prepared.
#[inline]
pub(crate) fn chosen() -> Option<&'static Table> {
    // SAFETY: it holds null or a static table.
    unsafe { CHOSEN.load(Acquire).as_ref() }
}
