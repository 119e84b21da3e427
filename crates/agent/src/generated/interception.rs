//! Standing between a library and the C++ unwinder's functions that register tables.
//!
//! The agent exports none of their names. A program may test for them by a weak reference, and a process may have several
//! unwinders, of which each library must go on calling its own. So a library's own reference is changed, to a stand-in for
//! the very function that it led to.

use core::ffi::CStr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use tickscope_probe::{self as probe, sys};

use super::registered::{self, Change};
use crate::sandbox::withdrawal;

/// Each takes a table's address first, and up to three more words.
pub const FUNCTIONS: [(&CStr, Change); 10] = [
    (c"__register_frame", Change::Register),
    (c"__register_frame_info", Change::Register),
    (c"__register_frame_info_bases", Change::Register),
    (c"__unw_add_dynamic_fde", Change::Register),
    (c"__unw_add_dynamic_eh_frame_section", Change::Register),
    (c"__deregister_frame", Change::Deregister),
    (c"__deregister_frame_info", Change::Deregister),
    (c"__deregister_frame_info_bases", Change::Deregister),
    (c"__unw_remove_dynamic_fde", Change::Deregister),
    (c"__unw_remove_dynamic_eh_frame_section", Change::Deregister),
];

type Function = unsafe extern "C" fn(u64, usize, usize, usize) -> usize;

const STAND_INS: usize = 32;

/// The function behind each stand-in, or zero. The even ones register, and the odd ones deregister.
static REAL: [AtomicUsize; STAND_INS] = [const { AtomicUsize::new(0) }; STAND_INS];
static LAST_TABLE: AtomicU64 = AtomicU64::new(0);

fn change_of(number: usize) -> Change {
    if number.is_multiple_of(2) { Change::Register } else { Change::Deregister }
}

/// A function that does what `real` does, and notes the change. `None` if all stand-ins are in use.
pub fn stand_in_for(real: usize, change: Change) -> Option<usize> {
    macro_rules! stand_ins {
        ($($number:literal)*) => { [$(stand_in::<$number> as Function),*] };
    }
    const ALL: [Function; STAND_INS] =
        stand_ins!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    for (number, (slot, function)) in REAL.iter().zip(ALL).enumerate() {
        if change_of(number) == change
            && slot.compare_exchange(0, real, AcqRel, Acquire).err().is_none_or(|other| other == real)
        {
            return Some(function as usize);
        }
    }
    None
}

unsafe extern "C" fn stand_in<const NUMBER: usize>(table: u64, b: usize, c: usize, d: usize) -> usize {
    // SAFETY: a stand-in is handed out only once its function is set, and the arguments are the program's for that.
    unsafe { call_and_note(table, b, c, d, NUMBER) }
}

/// # Safety
///
/// The stand-in of that number has a function, which takes these arguments.
#[inline(never)]
unsafe extern "C" fn call_and_note(table: u64, b: usize, c: usize, d: usize, number: usize) -> usize {
    let Some(real) = REAL.get(number) else { return 0 };
    let before_ns = registered::changed_ns();
    // SAFETY: passed on to the caller. A function that takes fewer arguments ignores the other registers.
    let result = unsafe { core::mem::transmute::<usize, Function>(real.load(Acquire))(table, b, c, d) };
    // libgcc's functions call each other, in some builds through references that we have changed too.
    let is_noted = registered::changed_ns() != before_ns && LAST_TABLE.load(Relaxed) == table;
    if !is_noted && probe::is_sampling() && withdrawal::begin_work() {
        LAST_TABLE.store(table, Relaxed);
        // The program cannot free a table that it deregisters until we return.
        sys::keeping_errno(|| registered::apply(change_of(number), table));
        withdrawal::end_work();
    }
    result
}
